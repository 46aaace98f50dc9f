"""This module lowers pooling and resizing."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, I64, working_type
from refc.dialects.scalar.expression import (
    Index,
    Scalar,
    apply,
    clamp,
    constant,
    maximum,
    minimum,
    product,
    select,
)
from refc.dialects.scalar.indices import Indices
from refc.dialects.tosa.image import AvgPool2D, MaxPool2D, Pool, Resize, Sampling
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.ops.tosa.common import centred, plus, single
from refc.lowering.linalg.ops.tosa.elementwise import scaled
from refc.lowering.linalg.ops.tosa.reductions import pixel, positions


def _pool(
    op: Pool, b: Builder, image: Value, start: Scalar, combine: Callable[[Scalar, Scalar], Scalar]
) -> Value:
    windows, extents = op.windows, list(map(constant, op.kernel))

    def step(held: list[Scalar], i: Indices, k: Indices) -> list[Scalar]:
        return [combine(held[0], pixel(b, image, windows, i, k, start))]

    sizes = [*positions(b, image, windows, extents), b.shape(image)[-1]]
    return b.fold(sizes, extents, [start], step)[0]


@lowers(MaxPool2D)
def max_pool(op: MaxPool2D, b: Builder) -> Value:
    """result[n, i, c] = the greatest element of window i."""
    start = constant(op.start(is_max=True), op.working_type)
    return b.convert(
        _pool(op, b, op.input, start, partial(op.extreme_formula, True)), op.element_type
    )


def _divided(total: Scalar, count: Scalar) -> Scalar:
    """Divides through a reciprocal of 31 bits, as the specification prescribes."""
    bits = (32 - apply("leading_zeros", count.to(I32) - 1)).to(I64)
    return scaled(total, (constant(2**30 + 1, I64) << bits) // count.to(I64), bits + 30)


@lowers(AvgPool2D)
def avg_pool(op: AvgPool2D, b: Builder) -> Value:
    """result[n, i, c] = the sum of window i, over how many of its elements are not padding."""
    type, zero_point = op.element_type, single(b, op.output_zp)
    zero = constant(0, working_type(type) if type.is_float else I32)
    totals = _pool(op, b, centred(b, op.input, op.input_zp, zero.type), zero, partial(apply, "add"))

    def covered(d: int, at: Index) -> Index | int:
        window, extent = op.windows[d], op.kernel[d]
        if not (window.low or window.high):
            return extent
        first = at * window.stride - window.low
        return minimum(first + extent, b.shape(op.input)[1 + d]) - maximum(first, 0)

    def element(*index: Index) -> Scalar:
        total, count = b.extract(totals, index), product(map(covered, (0, 1), index[1:3]))
        if type.is_float:
            return plus(total / count.to(total.type), zero_point).to(type)
        return clamp(plus(_divided(total, count), zero_point), *type.limits).to(type)

    return b.tabulate(b.shape(totals), element)


class _Between(NamedTuple):
    """Describes a place that is `past / unit` of the way from one pixel to the next."""

    first: Index
    second: Index
    past: Index
    unit: int

    @staticmethod
    def of(sampling: Sampling, at: Index, size: Index) -> "_Between":
        unit = sampling.unit
        # It is one pixel ahead, so it is never negative.
        ahead = at * sampling.step + sampling.offset + unit
        first, second = (clamp(ahead // unit - back, 0, size - 1) for back in (1, 0))
        return _Between(first, second, ahead % unit, unit)

    @property
    def nearest(self) -> Index:
        return select(2 * self.past >= self.unit, self.second, self.first)

    def mix(self, element: Callable[[Index], Scalar]) -> Scalar:
        first, second = element(self.first), element(self.second)
        weights = [x.to(first.type) for x in (self.unit - self.past, self.past)]
        if first.type.is_float:
            weights = [weight / self.unit for weight in weights]
        return first * weights[0] + second * weights[1]


@lowers(Resize)
def resize(op: Resize, b: Builder) -> Value:
    """result[n, i, j, c] = the nearest pixel, or a mix of the four around that place."""
    lists = ([n.known for n in b.integers_in(x)] for x in (op.scale, op.offset, op.border))
    samplings, type = op.samplings(*lists), op.working_type
    batch, *image, channels = b.shape(op.input)
    sizes = [b.size(sampling.count(size)) for sampling, size in zip(samplings, image, strict=True)]
    for size, count in zip(image, sizes, strict=True):
        b.require(size > 0, "has an empty image")
        b.require_sizes(count)

    def element(n: Index, i: Index, j: Index, c: Index) -> Scalar:
        row, column = map(_Between.of, samplings, (i, j), image)
        if not op.is_bilinear:
            return b.extract(op.input, [n, row.nearest, column.nearest, c])
        mixed = row.mix(lambda y: column.mix(lambda x: b.extract(op.input, [n, y, x, c]).to(type)))
        return mixed.to(op.element_type)

    return b.tabulate([batch, *sizes, channels], element)
