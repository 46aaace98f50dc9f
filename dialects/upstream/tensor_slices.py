"""The `tensor` ops that cut, join and pad. A slice that leaves its tensor is an error."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Self

from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.kinds import INT, INTS, read_int
from refc.dialects.core.op import Body, Operand, Operands, Property, Terminator, Value
from refc.dialects.core.types import INDEX, ElementType, element_of, type_of
from refc.dialects.linalg.bodies import Point, check_body
from refc.dialects.linalg.machine import Formulated, Machine
from refc.dialects.linalg.nest import Nest, loops_over
from refc.dialects.scalar.expression import (
    ZERO,
    Index,
    Scalar,
    all_of,
    constant,
    maximum,
    read,
    select,
)
from refc.dialects.scalar.ranges import within
from refc.dialects.upstream.mixed_lists import (
    DYNAMIC,
    check_indices,
    mixed,
    parse_mixed,
    parse_type_of,
)
from refc.dialects.upstream.scf import parse_block
from refc.dialects.upstream.tensor import parse_tensor_type

_MOST_SELECTED_INPUTS = 4


class Yield(Terminator):
    name = "tensor.yield"


def _placed(
    m: Machine, part: Value, sizes: Sequence[Index], at: Sequence[Index], into: Value
) -> Value:
    """`into`, with each element of `part` at the index that `at` computes from its own."""
    values = (read(part, loops_over(sizes)),)
    return m.run(Nest(tuple(sizes), len(sizes), values, (), tuple(at), (into,)))[0]


def _parse_slice(parser: Parser) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name in ("offsets", "sizes", "strides"):
        fields[f"static_{name}"], fields[name] = parse_mixed(parser)
    parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    return fields


class _Slicing(Formulated):
    static_offsets = Property(INTS)
    static_sizes = Property(INTS)
    static_strides = Property(INTS)

    def _kept(self, part: Value) -> list[int]:
        """The dimensions that the slice's type has: it may leave out those of size 1."""
        shape, kept = type_of(part).shape, list[int]()
        for d, size in enumerate(self.static_sizes):
            if shape[len(kept) :][:1] == (None if size == DYNAMIC else size,):
                kept.append(d)
            else:
                self.require(size == 1, "the slice's type has its sizes")
        self.require(len(kept) == len(shape), "the slice's type has its sizes")
        return kept

    def slice(self, m: Machine, part: Value, whole: Value) -> tuple[list[Index], list[Index]]:
        """The slice's sizes, and where in `whole` loops over those are."""
        self.require(element_of(part) is element_of(whole), "the element type is kept")
        rank, kept = type_of(whole).rank, self._kept(part)
        offsets = mixed(m, self.static_offsets, self.group("offsets"), rank)
        sizes = list(map(m.size, mixed(m, self.static_sizes, self.group("sizes"), rank)))
        strides = mixed(m, self.static_strides, self.group("strides"), rank)
        for first, size, stride, room in zip(offsets, sizes, strides, m.shape(whole), strict=True):
            steps = maximum(size - 1, 1)
            is_short = (stride <= room // steps) & (stride >= -(room // steps))  # or it could wrap
            ends = within(first, room) & within(first + (size - 1) * stride, room)
            fits = size.eq(0) | (ends & (size.eq(1) | (is_short & stride.ne(0))))
            complaint = "has {0} elements from {1} in steps of {2}, out of range in a size of {3}"
            m.require(fits, complaint, size, first, stride, room)
        shape = [sizes[d] for d in kept]
        at = dict(zip(kept, loops_over(shape), strict=True))
        return shape, [offsets[d] + at.get(d, ZERO) * strides[d] for d in range(rank)]


class ExtractSlice(_Slicing):
    name = "tensor.extract_slice"
    source = Operand()
    offsets = Operands(ElementType)
    sizes = Operands(ElementType)
    strides = Operands(ElementType)

    def formula(self, m: Machine) -> Sequence[Value]:
        sizes, at = self.slice(m, self.result, self.source)
        return [m.tabulate(sizes, lambda *_: read(self.source, at))]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand, fields = parser.parse_unresolved_operand(), _parse_slice(parser)
        source = parse_type_of(parser, operand)
        parser.parse_keyword("to")
        return cls.build(parser.parse_type(), source=source, **fields)


class InsertSlice(_Slicing):
    name = "tensor.insert_slice"
    source = Operand()
    dest = Operand()
    offsets = Operands(ElementType)
    sizes = Operands(ElementType)
    strides = Operands(ElementType)

    def check_form(self) -> None:
        self.require(self.dest.type == self.result.type, "it gives the type of its destination")

    def formula(self, m: Machine) -> Sequence[Value]:
        sizes, at = self.slice(m, self.source, self.dest)
        for pair in zip(sizes, m.shape(self.source), strict=True):
            m.equal(*pair)
        return [_placed(m, self.source, sizes, at, self.dest)]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        part = parser.parse_unresolved_operand()
        parser.parse_keyword("into")
        whole, fields = parser.parse_unresolved_operand(), _parse_slice(parser)
        source = parse_type_of(parser, part)
        parser.parse_keyword("into")
        dest = parse_type_of(parser, whole)
        return cls.build(dest.type, source=source, dest=dest, **fields)


class Insert(Formulated):
    name = "tensor.insert"
    scalar = Operand(ElementType)
    dest = Operand()
    indices = Operands(ElementType)

    def check_form(self) -> None:
        fits = self.dest.type == self.result.type and self.scalar.type is self.element_type
        self.require(fits, "it puts an element into a tensor, and gives that tensor's type")
        check_indices(self, self.indices, self.type.rank, "a position")

    def formula(self, m: Machine) -> Sequence[Value]:
        at = tuple(map(m.index, self.indices))
        for i, size in zip(at, m.shape(self.dest), strict=True):
            m.require(within(i, size), "has the index {0}, out of range in a size of {1}", i, size)
        return m.run(Nest((), 0, (m.scalar(self.scalar),), (), at, (self.dest,)))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        element = parser.parse_unresolved_operand()
        parser.parse_keyword("into")
        whole, (_, indices) = parser.parse_unresolved_operand(), parse_mixed(parser)
        parser.parse_punctuation(":")
        type = parse_tensor_type(parser)
        scalar, dest = parser.resolve_operands([element, whole], [type.element, type], parser.pos)
        return cls.build(type, scalar=scalar, dest=dest, indices=indices)


class Concat(Formulated):
    name = "tensor.concat"
    inputs = Operands()
    dim = Property(INT)

    def check_form(self) -> None:
        kinds = {(type_of(x).rank, element_of(x)) for x in (*self.inputs, self.result)}
        self.require(self.inputs and len(kinds) == 1, "all have one rank and element type")
        self.require(0 <= self.dim < self.type.rank, "the dimension is in range")

    def formula(self, m: Machine) -> Sequence[Value]:
        axis, shapes = self.dim, list(map(m.shape, self.inputs))
        *starts, total = accumulate((shape[axis] for shape in shapes), initial=ZERO)
        columns = enumerate(zip(*shapes, strict=True))
        sizes = [m.size(total) if d == axis else m.equal(*column) for d, column in columns]

        def shifted(index: Sequence[Index], by: Index) -> list[Index]:
            return [i + by if d == axis else i for d, i in enumerate(index)]

        def element(*index: Index) -> Scalar:
            chosen = read(self.inputs[0], index)
            for part, start in zip(self.inputs[1:], starts[1:], strict=True):
                chosen = select(index[axis] < start, chosen, read(part, shifted(index, -start)))
            return chosen

        if len(shapes) <= _MOST_SELECTED_INPUTS:
            return [m.tabulate(sizes, element)]
        result = m.tabulate(sizes, lambda *_: constant(0, self.element_type))
        for part, shape, start in zip(self.inputs, shapes, starts, strict=True):
            result = _placed(m, part, shape, shifted(loops_over(shape), start), result)
        return [result]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        parser.parse_keyword("dim")
        with parser.in_parens():
            attributes = {"dim": INT.encode(read_int(parser))}
        return syntax.parse_rest(cls, parser, syntax.parse_operands(parser), attributes)


class Pad(Formulated):
    """The body gives each new element from its index."""

    name = "tensor.pad"
    terminator = Yield
    source = Operand()
    low = Operands(ElementType)
    high = Operands(ElementType)
    static_low = Property(INTS)
    static_high = Property(INTS)
    body = Body()

    def check_form(self) -> None:
        fits = type_of(self.source).rank == self.type.rank
        self.require(fits and element_of(self.source) is self.element_type, "it keeps its kind")
        check_body(self, self.body, [INDEX] * self.type.rank, [self.element_type])

    def formula(self, m: Machine) -> Sequence[Value]:
        shape = m.shape(self.source)
        low = mixed(m, self.static_low, self.low, len(shape))
        high = mixed(m, self.static_high, self.high, len(shape))
        point = Point(m, [m.size(sum(row, ZERO)) for row in zip(low, shape, high, strict=True)])
        at = [i - before for i, before in zip(point.loops, low, strict=True)]
        is_inside = all_of(map(within, at, shape))
        [fill] = point.run(self.body, point.loops, ~is_inside)
        point.enforce()
        return [m.tabulate(point.sizes, lambda *_: select(is_inside, read(self.source, at), fill))]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand, fields = parser.parse_unresolved_operand(), dict[str, Any]()
        parser.parse_optional_keyword("nofold")
        for name in ("low", "high"):
            parser.parse_keyword(name)
            fields[f"static_{name}"], fields[name] = parse_mixed(parser)
        body = parse_block(parser)
        parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        source = parse_type_of(parser, operand)
        parser.parse_keyword("to")
        return cls.build(parser.parse_type(), source=source, body=body, **fields)
