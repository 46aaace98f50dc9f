"""This pass turns each scan into a few passes of short reductions, which suit a GPU.

A scan's kernel runs along each row, so it would leave most of a GPU's threads idle. Here each of
log n passes folds a few elements, spaced by the length that each already covers, so that all
elements are computed at once:

    %y = scan %x : tensor<64xf32>    ->    %p[i] = sum over k < 8 of %x[i - k]
                                           %y[i] = sum over k < 8 of %p[i - 8 k]
"""

from collections.abc import Sequence

from refc.dialects import linalg
from refc.dialects.core.constraints import replaced
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import INDEX, element_of
from refc.dialects.linalg.nest import loops_over
from refc.dialects.scalar.expression import ONE, ZERO, Index, Scalar, constant, read, select
from refc.dialects.scalar.indices import Indices, switch
from refc.dialects.scalar.ranges import within
from refc.lowering.analysis.identities import identity
from refc.lowering.cleanup import op_pass
from refc.lowering.linalg.builder import Builder
from refc.lowering.linalg.builder.loops import repeat
from refc.lowering.linalg.builder.scans import LONGEST_FOLDED
from refc.lowering.rewriting import replace

_RADIX = 8  # Each pass folds this many elements.
_SPACINGS = [_RADIX**p for p in range(21)]  # These reach up to the largest index.


@op_pass
def expand_scans(op: Op) -> None:
    """Turns each scan into a few passes, each of which folds eight elements into every result."""
    if not isinstance(op, linalg.Scan):
        return
    b, values = Builder(op), list(op.ins)
    length = constant(op.period) if op.period else b.shape(values[0])[op.dimension]

    def nth_pass(n: Index, values: Sequence[Value]) -> Sequence[Value]:
        return _one_pass(b, op, values, _RADIX, b.leaf(switch(n, enumerate(_SPACINGS), ONE)))

    if length.known is None:
        # The last pass stays outside the loop, where its consumers can join it.
        last = b.leaf(sum(((length > spacing).to(INDEX) for spacing in _SPACINGS[1:]), ZERO))
        replace(op, nth_pass(last, repeat(b, last, values, nth_pass)))
        return
    if 1 < length.known <= LONGEST_FOLDED:  # A second launch would cost more than it saves.
        replace(op, _one_pass(b, op, values, length.known, ONE))
        return
    for spacing in _SPACINGS:
        if spacing < length.known:
            extent = min(_RADIX, -(-length.known // spacing))
            values = list(_one_pass(b, op, values, extent, constant(spacing)))
    replace(op, values)


def _one_pass(
    b: Builder, op: linalg.Scan, values: Sequence[Value], extent: int, spacing: Index
) -> Sequence[Value]:
    """Combines each element with the `extent - 1` before it that lie `spacing` apart."""
    sizes, axis = b.shape(values[0]), op.dimension

    def behind(i: Indices, steps: Index) -> tuple[list[Scalar], Scalar]:
        """Returns the elements so many steps back, and whether there are any."""
        shift = steps * spacing if op.is_reversed else -steps * spacing
        at = i[axis] + shift
        exists = at < sizes[axis] if op.is_reversed else at >= 0
        if op.period:
            exists &= within(i[axis] % op.period + shift, constant(op.period))
        return [read(x, replaced(i, axis, at)) for x in values], exists

    if names := op.primitives:
        # With identities for padding, the schedules know the nest as one that they may reorder.
        fills = list(map(identity, names, map(element_of, values)))

        def any_order(held: list[Scalar], i: Indices, k: Indices) -> list[Scalar]:
            terms, exists = behind(i, k[0] if op.is_reversed else extent - 1 - k[0])
            return op.combined(held, [select(exists, *x) for x in zip(terms, fills, strict=True)])

        return b.fold(sizes, [extent], fills, any_order)

    def in_order(held: list[Scalar], i: Indices, k: Indices) -> list[Scalar]:
        terms, exists = behind(i, k[0] + 1)
        return [select(exists, *x) for x in zip(op.combined(terms, held), held, strict=True)]

    return b.fold(sizes, [extent - 1], [read(x, loops_over(sizes)) for x in values], in_order)
