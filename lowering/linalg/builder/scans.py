"""This module lowers prefix scans, which exporters print as a window as long as the axis.

Folding each window takes n^2 steps. Here each of log n passes folds a few elements, spaced by the
length that each already covers, so all elements are still computed at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

from refc.dialects.core.op import Value
from refc.dialects.core.types import INDEX, element_of
from refc.dialects.core.windows import Window
from refc.dialects.linalg.nest import accumulators, combiners
from refc.dialects.scalar.expression import (
    ONE,
    Apply,
    Captured,
    Index,
    Linear,
    Scalar,
    apply,
    as_scalar,
    constant,
    nodes,
    read,
    substitute,
)
from refc.dialects.scalar.indices import switch
from refc.lowering.linalg.builder import Builder
from refc.lowering.linalg.builder.host import traced
from refc.lowering.linalg.builder.inlining import splat_value
from refc.lowering.linalg.builder.loops import repeat
from refc.lowering.linalg.builder.windows import Combine, fold_windows

_RADIX = 8  # Each pass folds this many elements.
_LONGEST_FOLDED = 32  # Up to this length, folding each whole window is fast enough.
_SPACINGS = [_RADIX**p for p in range(21)]  # These reach up to the largest index.
_IDENTITIES = {"add": 0, "xor": 0, "mul": 1}  # The other combiners give x for (x, x).


class Scan(NamedTuple):
    axis: int
    is_reversed: bool = False


def is_long(size: Index) -> bool:
    return size.known is None or size.known > _LONGEST_FOLDED


def find_scan(
    b: Builder, sizes: Sequence[Index], windows: Sequence[Window], extents: Sequence[Index]
) -> Scan | None:
    """Matches windows that are all the prefixes, or all the suffixes, of one long axis."""
    axes = [d for d, extent in enumerate(extents) if extent is not ONE]
    if len(axes) != 1 or not is_long(sizes[axes[0]]):
        return None
    [axis] = axes
    given = [extents[axis], *(as_scalar(n) for window in windows for n in window)]
    for is_reversed in (False, True):
        scan, size = Scan(axis, is_reversed), sizes[axis]
        wanted = [size, *(as_scalar(n) for w in _windows(scan, len(sizes), size, ONE) for n in w)]
        if list(map(_without_wrapping, given)) == list(map(_without_wrapping, wanted)):
            for pair in zip(given, wanted, strict=True):
                b.equal(*pair)
            return scan
    return None


def may_regroup(
    combine: Combine,
    inits: Sequence[Value],
    terms: list[Scalar],
) -> bool:
    """Returns whether the steps may be reordered, and may meet an initial value more than once.

    `terms` are the initial values in the types that the steps take.
    """
    found = combiners(combine(accumulators([term.type for term in terms]) + terms))
    if found is None or [term for _, term in found] != terms:
        return False
    return all(
        primitive not in _IDENTITIES
        or splat_value(read(init, ())) is constant(_IDENTITIES[primitive], element_of(init))
        for (primitive, _), init in zip(found, inits, strict=True)
    )


def scanned(
    b: Builder, scan: Scan, inputs: Sequence[Value], fills: Sequence[Scalar], combine: Combine
) -> Sequence[Value]:
    sizes = b.common_shape(*inputs)
    size, values = sizes[scan.axis], [b.reshape(value, sizes) for value in inputs]

    def one_pass(values: Sequence[Value], extent: int, spacing: Index) -> Sequence[Value]:
        extents = [constant(extent if d == scan.axis else 1) for d in range(len(sizes))]
        windows = _windows(scan, len(sizes), constant(extent), spacing)
        return fold_windows(b, values, sizes, windows, extents, fills, combine)

    def nth_pass(n: Index, values: Sequence[Value]) -> Sequence[Value]:
        spacing = switch(n, enumerate(_SPACINGS), ONE)
        return one_pass(values, _RADIX, b.leaf(spacing))

    if size.known is None:
        count = sum(((size > spacing).to(INDEX) for spacing in _SPACINGS[1:]), ONE)
        return repeat(b, b.leaf(count), values, nth_pass)
    for spacing in _SPACINGS:
        if spacing < size.known:
            extent = min(_RADIX, -(-size.known // spacing))
            values = list(one_pass(values, extent, constant(spacing)))
    return values


def _windows(scan: Scan, rank: int, extent: Index, spacing: Index) -> list[Window]:
    """Returns the windows that end, or else begin, at each element along the axis."""
    reach = (extent - 1) * spacing
    low, high = (constant(0), reach) if scan.is_reversed else (reach, constant(0))
    along = Window(1, low, high, 1, spacing)
    return [along if d == scan.axis else Window() for d in range(rank)]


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
