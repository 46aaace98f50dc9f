"""This module lowers prefix scans, which exporters print as a window as long as the axis.

Folding each window takes n^2 steps, and a `linalg_ext.scan` takes n. It regroups the steps, as
StableHLO allows, but keeps the elements in their order.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from refc.dialects import linalg
from refc.dialects.core.constraints import replaced
from refc.dialects.core.op import Value
from refc.dialects.core.types import INDEX, element_of
from refc.dialects.core.windows import Window
from refc.dialects.linalg.nest import Nest, accumulators, combiners, loops_over
from refc.dialects.scalar.evaluation import evaluate
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Apply,
    Captured,
    Constant,
    Index,
    Linear,
    Scalar,
    apply,
    as_scalar,
    constant,
    maximum,
    nodes,
    product,
    read,
    rewrite,
    select,
    substitute,
)
from refc.lowering.analysis.identities import identity
from refc.lowering.linalg.builder import Builder
from refc.lowering.linalg.builder.host import traced
from refc.lowering.linalg.builder.inlining import splat_value
from refc.lowering.linalg.builder.nests import emit_body
from refc.lowering.linalg.builder.windows import Combine

# Up to this length, folding each whole window is fast enough, and can fuse with more than a scan.
LONGEST_FOLDED = 32
# Among so many elements, only windows up to that length are folded.
_MANY_ELEMENTS, _LONGEST_FOLDED_OF_MANY = 4096, 8
_IDEMPOTENT = ("max", "min", "and", "or")  # These give x for (x, x), whatever x is.


class Scan(NamedTuple):
    axis: int
    is_reversed: bool = False
    period: int = 0


def is_long(sizes: Sequence[Index], axis: int) -> bool:
    is_few = (count := product(sizes).known) is not None and count < _MANY_ELEMENTS
    length = sizes[axis].known
    return length is None or length > (LONGEST_FOLDED if is_few else _LONGEST_FOLDED_OF_MANY)


def find_scan(
    b: Builder, sizes: Sequence[Index], windows: Sequence[Window], extents: Sequence[Index]
) -> Scan | None:
    """Matches windows that are all the prefixes, or all the suffixes, of one long axis."""
    axes = [d for d, extent in enumerate(extents) if extent is not ONE]
    if len(axes) != 1 or not is_long(sizes, axes[0]):
        return None
    [axis] = axes
    given, size = [extents[axis], *(as_scalar(n) for w in windows for n in w)], sizes[axis]
    # No window may be empty, so one that allows for an empty axis has at least one element.
    for is_reversed, extent in itertools.product((False, True), (size, maximum(size, 1))):
        along = Window(1, ZERO, extent - 1) if is_reversed else Window(1, extent - 1, ZERO)
        whole = replaced([Window()] * len(sizes), axis, along)
        wanted = [extent, *(as_scalar(n) for w in whole for n in w)]
        if list(map(_without_wrapping, given)) == list(map(_without_wrapping, wanted)):
            for pair in zip(given, wanted, strict=True):
                b.equal(*pair)
            return Scan(axis, is_reversed)
    return None


def scanned(b: Builder, scan: Scan, inputs: Sequence[Value], combine: Combine) -> Sequence[Value]:
    """Combines each element with those before it, or after it, and with no initial value."""
    sizes = b.common_shape(*inputs)
    ins, sides = [b.reshape(x, sizes) for x in inputs], accumulators([*map(element_of, inputs)] * 2)
    op = linalg.Scan.build(
        *(x.type for x in ins),
        ins=ins,
        dimension=scan.axis,
        is_reversed=scan.is_reversed,
        period=scan.period,
        body=emit_body(sides, combine(sides)),
    )
    return b.insert(op).results


def cumulative(
    b: Builder, scan: Scan, inputs: Sequence[Value], fills: list[Scalar], combine: Combine
) -> Sequence[Value]:
    """Folds each prefix or suffix as its window does: from `fills`, and padded with them."""
    held = [b.convert(x, fill.type) for x, fill in zip(inputs, fills, strict=True)]
    totals, sizes = scanned(b, scan, held, combine), tuple(b.common_shape(*inputs))
    index, length, fills = loops_over(sizes), sizes[scan.axis], known_values(fills)
    values, at = [read(x, index) for x in totals], index[scan.axis]
    if is_idempotent(fills, combine):
        names = primitives_of(fills, combine) or ()
        if [identity(name, x.type) for name, x in zip(names, fills, strict=False)] == fills:
            return totals
        values = list(combine(fills + values))
    else:
        # Each copy of the fills counts. Element k of `copies` combines k + 1 of them.
        copies = scanned(b, Scan(0), b.nest(Nest((length,), 1, tuple(fills))), combine)
        if scan.is_reversed:
            values = list(combine(fills + values))
            padded = combine(values + [read(x, [maximum(at - 1, 0)]) for x in copies])
            values = [select(at > 0, *pair) for pair in zip(padded, values, strict=True)]
        else:
            values = list(combine([read(x, [length - 1 - at]) for x in copies] + values))
    return b.nest(Nest(sizes, len(sizes), tuple(values)))


def known_values(roots: Sequence[Scalar]) -> list[Scalar]:
    """Returns the expressions with each read of a splat replaced by its constant."""
    return rewrite(roots, splat_value)


def primitives_of(fills: list[Scalar], combine: Combine) -> list[str] | None:
    """Returns the primitive that combines each input, if they are all just commutative ones."""
    found = combiners(combine(accumulators([x.type for x in fills]) + fills)) or ()
    return [name for name, _ in found] if [term for _, term in found] == fills else None


def is_idempotent(fills: list[Scalar], combine: Combine) -> bool:
    """Returns whether combining the initial values with themselves gives them again."""
    fills = known_values(fills)
    if (names := primitives_of(fills, combine)) and set(names).issubset(_IDEMPOTENT):
        return True
    twice = known_values(combine(fills + fills))
    if not all(isinstance(node, Apply | Constant) for node in nodes(twice)):
        return False
    return [constant(x, y.type) for x, y in zip(evaluate(twice, {}), twice, strict=True)] == fills


def _without_wrapping(index: Index) -> Index:
    """Returns `index` as if the i32 arithmetic that exporters do on sizes were exact."""
    leaves: dict[Scalar, Scalar] = {
        x: traced(x.value) for x in nodes([index]) if isinstance(x, Captured)
    }
    [root] = substitute([index], leaves)
    exact: dict[Scalar, Scalar] = {}
    for node in nodes([root]):
        args = tuple(exact[arg] for arg in node.args)
        primitive = node.primitive if isinstance(node, Apply) else None
        if node.type.kind != "i" or node.type.bits < 32:
            exact[node] = node
        elif primitive == "convert" and args[0].type is INDEX:
            exact[node] = args[0]
        elif primitive in ("add", "sub", "mul"):
            exact[node] = apply(primitive, *args)
        else:
            exact[node] = node.with_args(args) if isinstance(node, Linear) else node.to(INDEX)
    return exact[root]
