"""`linalg.pack` cuts some dimensions into tiles, which go innermost. `linalg.unpack` undoes it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.kinds import INTS, read_ints
from refc.dialects.core.op import Operand, Operands, Property, Value
from refc.dialects.core.types import ElementType, element_of, type_of
from refc.dialects.linalg.machine import Formulated, Machine
from refc.dialects.scalar.expression import ONE, ZERO, Index, Scalar, all_of, read, select
from refc.dialects.scalar.ranges import within
from refc.dialects.upstream.mixed_lists import mixed, parse_mixed, parse_type_of


class _Tiling(NamedTuple):
    order: Sequence[int]  # the plain dimension that each outer one counts the tiles of
    tiles: dict[int, Index]  # by plain dimension, in the order of the inner ones


class _Tiled(Formulated):
    source = Operand()
    dest = Operand()
    outer_dims_perm = Property(INTS, default=())
    inner_dims_pos = Property(INTS)
    static_inner_tiles = Property(INTS)

    def check_form(self) -> None:
        fits = self.dest.type == self.result.type and element_of(self.source) is self.element_type
        self.require(fits, "it gives the type of its destination, and keeps the element type")

    def tiling(self, m: Machine, plain: Value, packed: Value, is_exact: bool) -> _Tiling:
        dims, inner = list(range(type_of(plain).rank)), self.inner_dims_pos
        order = self.outer_dims_perm or dims
        self.require(sorted(order) == dims, "outer_dims_perm permutes the dimensions")
        self.require(len(set(inner) & set(dims)) == len(inner), "inner_dims_pos are dimensions")
        self.require(type_of(packed).rank == len(dims) + len(inner), "each tile adds a dimension")
        given = mixed(m, self.static_inner_tiles, self.group("inner_tiles"), len(inner))
        sizes, shape = m.shape(plain), m.shape(packed)
        tiles = dict(zip(inner, map(m.equal, given, shape[len(dims) :]), strict=True))
        for d, count in zip(order, shape, strict=False):
            tile = tiles.get(d, ONE)
            room = count * tile
            fits = room.eq(sizes[d]) if is_exact or d not in tiles else room >= sizes[d]
            complaint = "has {0} tiles of {1} for a size of {2}"
            m.require(fits & (tile > 0), complaint, count, tile, sizes[d])
        return _Tiling(order, tiles)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand, fields = parser.parse_unresolved_operand(), dict[str, Any]()
        if issubclass(cls, Pack) and parser.parse_optional_keyword("padding_value"):
            with parser.in_parens():
                fields["padding_value"] = syntax.parse_typed_operands(parser)
        while name := parser.parse_optional_keyword_in(("outer_dims_perm", "inner_dims_pos")):
            parser.parse_punctuation("=")
            fields[name] = read_ints(parser)
        parser.parse_keyword("inner_tiles")
        parser.parse_punctuation("=")
        fields["static_inner_tiles"], fields["inner_tiles"] = parse_mixed(parser)
        parser.parse_keyword("into")
        into = parser.parse_unresolved_operand()
        parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        source = parse_type_of(parser, operand)
        parser.parse_punctuation("->")
        dest = parse_type_of(parser, into)
        return cls.build(dest.type, source=source, dest=dest, **fields)


class Pack(_Tiled):
    name = "linalg.pack"
    padding_value = Operands(ElementType)
    inner_tiles = Operands(ElementType)

    def formula(self, m: Machine) -> Sequence[Value]:
        padding = self.padding_value
        fits = [x.type for x in padding] in ([], [self.element_type])
        self.require(fits, "the padding is one element")
        order, tiles = self.tiling(m, self.source, self.dest, is_exact=not padding)

        def element(*index: Index) -> Scalar:
            inner = dict(zip(tiles, index[len(order) :], strict=True))
            outer = sorted(zip(order, index, strict=False), key=lambda pair: pair[0])
            at = [i * tiles.get(d, ONE) + inner.get(d, ZERO) for d, i in outer]
            if not padding:
                return read(self.source, at)
            is_inside = all_of(map(within, at, m.shape(self.source)))
            return select(is_inside, read(self.source, at), m.scalar(padding[0]))

        return [m.tabulate(m.shape(self.dest), element)]


class Unpack(_Tiled):
    name = "linalg.unpack"
    inner_tiles = Operands(ElementType)

    def formula(self, m: Machine) -> Sequence[Value]:
        order, tiles = self.tiling(m, self.dest, self.source, is_exact=False)

        def element(*index: Index) -> Scalar:
            outer = [index[d] // tiles.get(d, ONE) for d in order]
            return read(self.source, outer + [index[d] % tile for d, tile in tiles.items()])

        return [m.tabulate(m.shape(self.dest), element)]


# Their names until 2025.
OLDER_OPS = [
    type(cls.__name__, (cls,), {"name": f"tensor.{cls.__name__.lower()}"}) for cls in (Pack, Unpack)
]
