"""The ops with which torch-mlir goes beyond linalg."""

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.parser import Parser

from refc.dialects.core.kinds import FLAG, FLOAT, INT, INTS
from refc.dialects.core.op import Body, Option, Property, Terminator, Value
from refc.dialects.core.types import BOOL, INDEX, element_of
from refc.dialects.core.working_types import working_type
from refc.dialects.linalg.bodies import Point, check_body
from refc.dialects.linalg.dimensional import softmax
from refc.dialects.linalg.loops import Destined, rank_of
from refc.dialects.linalg.machine import Machine
from refc.dialects.linalg.nest import Nest, accumulators, combiners, loops_over
from refc.dialects.linalg.sums import widened_steps
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Index,
    Scalar,
    apply,
    constant,
    maximum,
    read,
    select,
    substitute,
)

_LONGEST_FOLDED = 32  # up to here, each total of a scan is a reduction of its own
_SPACINGS = [2**p for p in range(48)]  # up to the most elements of a tensor


class Yield(Terminator):
    name = "tm_tensor.yield"


class WithSettings(Destined):
    """`name setting(value) ins(...) outs(...) {body} -> types`."""

    terminator = Yield
    settings: ClassVar[Sequence[str]]
    body = Body()

    def apply_body(self, m: Machine, *arguments: Scalar) -> Scalar:
        point = Point(m, [])
        [value] = point.run(self.body, arguments)
        if point.checks:
            raise self.error("does not support checks or reads of tensors in its body")
        return value

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        while setting := parser.parse_optional_keyword_in(cls.settings):
            with parser.in_parens():
                attributes[setting] = parser.parse_attribute()
        op = cls.parse_operands(parser, attributes)
        op.add_region(parser.parse_region())
        op.parse_results(parser)
        return op


class Scan(WithSettings):
    """The running totals along a dimension, and the last of them.

    An inclusive scan starts from the first element, and an exclusive one from its second out.
    """

    name = "tm_tensor.scan"
    settings = ("dimension", "inclusive")
    dimension = Property(INT)
    inclusive = Property(FLAG)

    def check_form(self) -> None:
        check_body(self, self.body, [self.element_type] * 2, [self.element_type])
        rank, element = self.type.rank, self.element_type
        kinds = [(rank_of(x), element_of(x)) for x in self.operands]
        fits = len(self.ins) == 1 and kinds == [(rank, element)] * 2 + [(rank - 1, element)]
        self.require(fits, "it takes an input, an output like it, and totals of one rank less")
        self.require(0 <= self.dimension < rank, "the dimension is in range")

    def formula(self, m: Machine) -> Sequence[Value]:
        source, output, totals = self.operands
        axis, sizes = self.dimension, list(map(m.equal, m.shape(source), m.shape(output)))
        narrow = accumulators([self.element_type] * 2)
        body = self.apply_body(m, *narrow)
        # Both sides may be running totals, so both count as accumulators.
        body = (widened_steps([body, narrow[1]]) or [body])[0]
        length, (held, other) = sizes[axis], accumulators([body.type] * 2)
        rows = list(map(m.equal, sizes[:axis] + sizes[axis + 1 :], m.shape(totals)))

        def merged(x: Scalar, y: Scalar) -> Scalar:
            return substitute([body], {held: x, other: y})[0]

        def at(index: Sequence[Index], i: Index) -> list[Index]:
            return [*index[:axis], i, *index[axis + 1 :]]

        def term(index: Sequence[Index], i: Index) -> Scalar:
            if self.inclusive:
                return read(source, at(index, i)).to(body.type)
            first = read(totals, [*index[:axis], *index[axis + 1 :]])
            return select(i.eq(0), first, read(source, at(index, i - 1))).to(body.type)

        def doubled(step: Index, values: Sequence[Value]) -> list[Value]:
            """Each total covers twice as many elements as it did."""
            spacing = ONE
            for p, candidate in enumerate(_SPACINGS):
                spacing = select(step.eq(p), candidate, spacing)
            spacing, index = m.leaf(spacing), loops_over(sizes)
            own, before = read(values[0], index), read(values[0], at(index, index[axis] - spacing))
            total = select(index[axis] < spacing, own, merged(before, own))
            return [m.tabulate(sizes, lambda *_: total)]

        is_short = length.known is not None and length.known <= _LONGEST_FOLDED
        probe = read(source, [ZERO] * len(sizes)).to(body.type)
        found = combiners([merged(held, probe)])
        if is_short or not found or found[0][1] is not probe:
            *index, k = loops_over([*sizes, length])
            step = select((k > 0) & (k <= index[axis]), merged(held, term(index, k)), held)
            [result] = m.fold([*sizes, length], len(sizes), [step], [term(index, ZERO)])
        else:
            count = m.leaf(sum(((length > spacing).to(INDEX) for spacing in _SPACINGS), ZERO))
            [result] = m.repeat(count, [m.tabulate(sizes, lambda *i: term(i, i[axis]))], doubled)
        result = m.convert(result, self.element_type)

        def last(*row: Index) -> Scalar:
            final = read(result, [*row[:axis], maximum(length - 1, 0), *row[axis:]])
            return select(length > 0, final, read(totals, row))

        return [result, m.tabulate(rows, last)]


class Scatter(WithSettings):
    """Each row of the indices says where a slice of the updates starts. Rows apply in order."""

    name = "tm_tensor.scatter"
    settings = ("unique_indices",)
    dimension_map = Option(INTS)
    unique_indices = Property(FLAG, default=False)

    def check_form(self) -> None:
        check_body(self, self.body, [self.element_type] * 2, [self.element_type])
        self.require((len(self.ins), len(self.outs)) == (2, 1), "it has 2 ins and an out")
        updates, indices = self.ins
        fits = 0 < rank_of(updates) <= self.type.rank + 1
        self.require(fits and element_of(updates) is self.element_type, "it takes rows of slices")
        fits = rank_of(indices) == 2 and element_of(indices).is_integer
        self.require(fits, "its indices are a matrix of integers")

    def formula(self, m: Machine) -> Sequence[Value]:
        updates, indices, original = self.operands
        (count, *window), (rows, depth) = m.shape(updates), m.shape(indices)
        rank = self.type.rank
        self.require(
            depth.known is not None and depth.known <= rank, "an index has a static length"
        )
        dims = self.dimension_map or range(depth.known or 0)
        fits = len(set(dims) & set(range(rank))) == len(dims) == depth.known
        self.require(fits, "each part of an index has its own dimension")
        # Slices that start apart along one of their own dimensions may overlap.
        overlaps = any(d >= rank - len(window) and window[d - rank] is not ONE for d in dims)
        rows = m.equal(count, rows)
        point = Point(m, [rows, *window] if overlaps else [*window, rows])
        inside = list(point.loops)
        row = inside.pop(0 if overlaps else -1)
        target = [ZERO] * (rank - len(window)) + inside
        for part, d in enumerate(dims):
            target[d] += read(indices, [row, part]).to(INDEX)
        for i, size in zip(target, m.shape(original), strict=True):
            point.keep_within(i, size)
        elements = [read(updates, [row, *inside]), *accumulators([self.element_type])]
        values = tuple(point.run(self.body, elements))
        point.enforce()
        parallel = 0 if overlaps else len(window)
        nest = Nest(tuple(point.sizes), parallel, values, (), tuple(target), (original,))
        return m.scatter(nest, may_collide=not self.unique_indices)


class Attention(Destined):
    """softmax(scale query key^T + mask) value. A boolean mask keeps where it is true.

    A row that the mask leaves nothing of is zero, as in PyTorch.
    """

    name = "tm_tensor.attention"
    scale = Option(FLOAT)  # 1 / sqrt(depth) without it

    def check_form(self) -> None:
        fits = len(self.ins) in (3, 4) and len(self.outs) == 1
        self.require(fits, "it takes a query, a key, a value and perhaps a mask")
        self.require(self.type.rank >= 2, "it gives matrices")
        self.require({*map(rank_of, self.ins)} == {self.type.rank}, "all have one rank")
        kinds = "".join(element_of(x).kind for x in (*self.outs, *self.ins))
        self.require(kinds in ("ffff", "fffff", "ffffb"), "it takes floats")

    def formula(self, m: Machine) -> Sequence[Value]:
        query, key, value, *masks = self.ins
        q, k, v, out = map(m.shape, (query, key, value, self.outs[0]))
        batch = list(map(m.equal, q[:-2], k[:-2], v[:-2], out[:-2]))
        rows, depth = m.equal(q[-2], out[-2]), m.equal(q[-1], k[-1])
        keys, columns = m.equal(k[-2], v[-2]), m.equal(v[-1], out[-1])
        wide = working_type(self.element_type)
        shape, [held], zero = [*batch, rows, keys], accumulators([wide]), constant(0, wide)

        *b, i, j, d = loops_over([*shape, depth])
        term = read(query, [*b, i, d]).to(wide) * read(key, [*b, j, d]).to(wide)
        [products] = m.fold([*shape, depth], len(shape), [held + term], [zero])
        scale = 1 / apply("sqrt", depth.to(wide)) if self.scale is None else self.scale
        score, is_open = read(products, [*b, i, j]) * scale, None
        for mask in masks:
            for pair in zip(m.shape(mask), shape, strict=True):
                m.equal(*pair)
            x = read(mask, [*b, i, j])
            score = select(x, score, -float("inf")) if x.type is BOOL else score + x.to(wide)
            keeps = accumulators([BOOL])[0] | (x if x.type is BOOL else x.ne(-float("inf")))
            [is_open] = m.fold(shape, len(shape) - 1, [keeps], [constant(False, BOOL)])
        weights = softmax(m, m.tabulate(shape, lambda *_: score), shape, len(shape) - 1)

        shape = [*batch, rows, columns]
        *b, i, c, j = loops_over([*shape, keys])
        term = read(weights, [*b, i, j]) * read(value, [*b, j, c]).to(wide)
        [total] = m.fold([*shape, keys], len(shape), [held + term], [zero])

        def element(*index: Index) -> Scalar:
            x = read(total, index).to(self.element_type)
            return x if is_open is None else select(read(is_open, index[:-1]), x, 0)

        return [m.tabulate(shape, element)]
