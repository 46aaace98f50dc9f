"""This module defines `linalg.pack`, which tiles some dimensions, and `unpack`."""

import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, Self

import numpy as np
from xdsl.ir import Operation
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.constraints import equal_shape, rank_of, same_element, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INTS, read_ints
from refc.dialects.core.op import Op, Operand, Operands, Property, Value, define_op
from refc.dialects.core.types import ElementType, Shape
from refc.dialects.upstream.mixed_lists import check_mixed, mixed, parse_mixed, parse_type_of


class Tiled(Op):
    """Relates a plain tensor to a packed one, whose outer dimensions count tiles."""

    print = Operation.print
    source = Operand()
    dest = Operand()
    outer_dims_perm = Property(INTS, default=())
    inner_dims_pos = Property(INTS)
    static_inner_tiles = Property(INTS)

    @property
    def plain(self) -> Value:
        return self.source if isinstance(self, Pack) else self.dest

    @property
    def packed(self) -> Value:
        return self.dest if isinstance(self, Pack) else self.source

    @property
    def order(self) -> Sequence[int]:
        """Returns the plain dimension whose tiles each outer dimension counts."""
        return self.outer_dims_perm or range(rank_of(self.plain))

    def is_exact(self, d: int) -> bool:
        """Returns whether the tiles must cover the plain dimension `d` with nothing to spare."""
        return d not in self.inner_dims_pos or (isinstance(self, Pack) and not self.padding_value)

    def check(self) -> None:
        fits = self.dest.type == self.result.type and same_element(self.source, self.dest)
        self.require(fits, "it gives the type of its destination, and keeps the element type")
        dims, inner = list(range(rank_of(self.plain))), self.inner_dims_pos
        self.require(sorted(self.order) == dims, "outer_dims_perm permutes the dimensions")
        self.require(len(set(inner) & set(dims)) == len(inner), "inner_dims_pos are dimensions")
        self.require(rank_of(self.packed) == len(dims) + len(inner), "each tile adds a dimension")
        given = check_mixed(self, self.static_inner_tiles, self.group("inner_tiles"), len(inner))
        counts, tiles = shape_of(self.packed)[: len(dims)], shape_of(self.packed)[len(dims) :]
        self._check_tiles(
            self.error, shape_of(self.plain), counts + equal_shape(self, given, tiles)
        )

    def _check_tiles(self, error: Callable[[str], Exception], plain: Shape, packed: Shape) -> None:
        tiles = dict(zip(self.inner_dims_pos, packed[len(plain) :], strict=True))
        for d, count in zip(self.order, packed, strict=False):
            tile, size = tiles.get(d, 1), plain[d]
            if count is None or tile is None or size is None:
                continue
            if tile <= 0 or (count * tile != size if self.is_exact(d) else count * tile < size):
                raise error(f"has {count} tiles of {tile} for a size of {size}")

    def layout(self, env: Interpreter) -> tuple[list[int], list[int]]:
        """Returns the packed axes in the plain tensor's order, and the plain shape with padding."""
        plain, packed, inner = env[self.plain].shape, env[self.packed].shape, self.inner_dims_pos
        given = mixed(self.static_inner_tiles, env.ints(self.group("inner_tiles")))
        env.require_equal(self, tuple(given), packed[len(plain) :])
        self._check_tiles(self.runtime_error, plain, packed)
        dims = np.array([*self.order, *inner], int)
        padded = [math.prod(compress(packed, dims == d)) for d in range(len(plain))]
        return np.argsort(dims, kind="stable").tolist(), padded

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


class Pack(Tiled):
    name = "linalg.pack"
    padding_value = Operands(ElementType)
    inner_tiles = Operands(ElementType)

    def check(self) -> None:
        super().check()
        fits = [x.type for x in self.padding_value] in ([], [self.element_type])
        self.require(fits, "the padding is one element")

    def evaluate(self, env: Interpreter) -> Any:
        x, packed, (axes, padded) = env[self.source], env[self.dest].shape, self.layout(env)
        whole = np.full(padded, env[self.padding_value[0]] if self.padding_value else 0, x.dtype)
        whole[tuple(map(slice, x.shape))] = x
        return whole.reshape([packed[d] for d in axes]).transpose(np.argsort(axes))


class Unpack(Tiled):
    name = "linalg.unpack"
    inner_tiles = Operands(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        axes, padded = self.layout(env)
        whole = env[self.source].transpose(axes).reshape(padded)
        return whole[tuple(map(slice, env[self.dest].shape))]


# MLIR had both ops in the tensor dialect until 2025.


define_op("tensor.pack", Pack)
define_op("tensor.unpack", Unpack)
