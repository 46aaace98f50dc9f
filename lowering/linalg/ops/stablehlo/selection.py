"""This module lowers `select_and_scatter`.

Each element of the result looks at the few windows that cover it. So nothing is scattered, and
every element can be computed at once.
"""

import math

from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, I64, ElementType, element_of
from refc.dialects.scalar.expression import TRUE, Scalar, all_of, constant, select
from refc.dialects.scalar.indices import Indices, ravel
from refc.dialects.scalar.ranges import within
from refc.dialects.stablehlo.combiners import Combiner
from refc.dialects.stablehlo.selection import SelectAndScatter
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.windows import window_positions


@lowers(SelectAndScatter)
def select_and_scatter(op: SelectAndScatter, b: Builder) -> Value:
    """result[i] = scatter folded over source[w], for the windows w that select operand[i]."""
    sizes, extents, windows = b.shape(op.operand), op.window_dimensions, op.windows
    fitting = map(window_positions, windows, sizes, map(constant, extents))
    counts = list(map(b.equal, b.shape(op.source), fitting))
    chosen, combiner = _choices(op, b, counts), Combiner(op.scatter)
    covering = [-(-extent // w.stride) for extent, w in zip(extents, windows, strict=True)]

    def step(held: list[Scalar], index: Indices, k: Indices) -> list[Scalar]:
        window, offsets, is_covered = [], [], TRUE
        for d, w in enumerate(windows):
            padded, back = index[d] + w.low, covering[d] - 1 - k[d]
            window.append(padded // w.stride - back)
            offsets.append(padded % w.stride + back * w.stride)
            is_covered &= within(window[d], counts[d]) & within(offsets[d], constant(extents[d]))
        is_chosen = is_covered & b.extract(chosen, window).eq(_place(op, offsets))
        [updated] = b.combine(combiner, [held[0], b.extract(op.source, window)])
        return [select(is_chosen, updated, held[0])]

    initial = b.extract(op.init_value).to(combiner.held_as(op.element_type))
    return b.convert(b.fold(sizes, covering, [initial], step)[0], op.element_type)


def _choices(op: SelectAndScatter, b: Builder, counts: Indices) -> Value:
    """Finds, for each window, the place in it of the element that it selects, or else -1."""

    def step(held: list[Scalar], window: Indices, k: Indices) -> list[Scalar]:
        best, chosen = held
        rows = zip(op.windows, window, k, strict=True)
        index = [at * w.stride + offset - w.low for w, at, offset in rows]
        element = b.extract(op.operand, index)
        [keeps] = b.inline(op.select, [best, element])
        moves = all_of(map(within, index, b.shape(op.operand))) & ((chosen < 0) | ~keeps)
        return [select(moves, element, best), select(moves, _place(op, k), chosen)]

    initial = [constant(0, element_of(op.operand)), constant(-1, _place_type(op))]
    return b.fold(counts, op.window_dimensions, initial, step)[1]


def _place(op: SelectAndScatter, offsets: Indices) -> Scalar:
    """Returns the row-major position of an element in its window."""
    return ravel(offsets, op.window_dimensions).to(_place_type(op))


def _place_type(op: SelectAndScatter) -> ElementType:
    return I32 if math.prod(op.window_dimensions) <= I32.limits[1] else I64
