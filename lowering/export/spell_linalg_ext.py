"""Rewrites refc's scatters and scans as IREE's, which say less, so that IREE can compile them.

refc's scatter is a whole loop nest, and computes its indices and updates itself. IREE's takes them
as tensors. So they move out into maps, with a mask for the indices that are out of range:

    %r = linalg_ext.scatter outs(%x) {          %indices = linalg.generic { %at + i }
      x[%at + i] += 2 * u[i]              ->    %updates = linalg.generic { 2 * u[i] }
    }                                           %r = iree_linalg_ext.scatter { update + old }

A scatter that combines more than one update at a time becomes a reduction over all updates for
each element, and a scan that is no plain running total becomes passes of short reductions.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import linalg
from refc.dialects.core.constraints import without
from refc.dialects.core.op import Value, walk
from refc.dialects.core.types import I64, element_of
from refc.dialects.linalg.nest import Nest, accumulators, loops_over
from refc.dialects.linalg_ext.scan import Scan
from refc.dialects.linalg_ext.scatter import Scatter
from refc.dialects.scalar.expression import (
    ONE,
    TRUE,
    ZERO,
    Accumulator,
    Constant,
    Index,
    Loop,
    Scalar,
    all_of,
    apply,
    complex_of,
    constant,
    loops_in,
    nodes,
    read,
    select,
    substitute,
)
from refc.dialects.scalar.indices import Indices, loops_at, switch
from refc.dialects.scalar.ranges import within
from refc.lowering.analysis.identities import identity
from refc.lowering.export import mark_as_input
from refc.lowering.linalg.builder import Builder
from refc.lowering.linalg.builder.movement import flipped
from refc.lowering.linalg.builder.nests import emit_body, emit_empty
from refc.lowering.linalg.expand_scans import expand_scans
from refc.lowering.rewriting import replace


def spell_linalg_ext(module: ModuleOp) -> None:
    """Rewrites refc's scatters and scans as those of `iree_linalg_ext`, or as reductions."""
    for op in walk(module):
        if isinstance(op, linalg.Scatter | linalg.Scan):
            mark_as_input(module)
        if isinstance(op, linalg.Sort):  # IREE cannot compile a sort into its own operand.
            b = Builder(op)
            op.set_group("outs", [emit_empty(b, b.shape(x), element_of(x)) for x in op.ins])
        elif isinstance(op, linalg.Scatter):
            replace(op, _scatter(Builder(op), op.nest))
        elif isinstance(op, linalg.Scan) and not op.period and (names := op.primitives):
            b = Builder(op)
            replace(op, [_scan(b, op, x, name) for x, name in zip(op.ins, names, strict=True)])
    expand_scans(module)


def _scan(b: Builder, op: linalg.Scan, source: Value, primitive: str) -> Value:
    type, sizes, axis = element_of(source), b.shape(source), op.dimension
    source = flipped(b, source, [axis]) if op.is_reversed else source
    start = b.tabulate(without(sizes, axis), lambda *_: identity(primitive, type))
    outs, sides = [emit_empty(b, sizes, type), start], accumulators([type] * 2)
    body = emit_body(sides, [apply(primitive, *sides)], linalg.ExtYield)
    types = (out.type for out in outs)
    scan = Scan.build(*types, ins=[source], outs=outs, dimension=axis, inclusive=True, body=body)
    result = b.insert(scan).result
    return flipped(b, result, [axis]) if op.is_reversed else result


def _scatter(b: Builder, nest: Nest) -> Sequence[Value]:
    pairs = zip(nest.values, nest.accumulators, strict=True)
    splits = [split for value, held in pairs if (split := _split(value, held))]
    if len(splits) < len(nest.values) or not nest.target:
        return _by_reduction(b, nest)
    sizes = b.shape(nest.destinations[0])
    depth = _indexed_count(nest, sizes)
    index, window = nest.target[:depth], nest.target[depth:]
    batch = [counter for counter in nest.loops if counter is not ZERO and counter not in window]
    batch = batch or [ZERO]  # IREE needs a batch, if only of one.

    def over(loops: Indices, element: Scalar) -> Value:
        return b.tabulate(_sizes(loops), lambda *at: _moved(element, loops, at))

    def part(*at: Index) -> Scalar:
        parts = [_moved(i, batch, at[:-1]) for i in index]
        return switch(at[-1], enumerate(parts[:-1]), parts[-1]).to(I64)

    is_inside = all_of(map(within, index, sizes))
    masks = [] if is_inside is TRUE else [over(batch, is_inside)]
    indices, results = b.tabulate([*_sizes(batch), depth], part), []
    for out, (update, combined) in zip(nest.destinations, splits, strict=True):
        op = Scatter.build(
            out.type,
            ins=[over([*batch, *window], update), indices, *masks],
            outs=[out],
            dimension_map=range(depth),
            unique_indices=not nest.ordered_loops,
            body=emit_body(accumulators([update.type] * 2), [combined], linalg.ExtYield),
        )
        results.append(b.insert(op).result)
    return results


def _sizes(loops: Indices) -> list[Index]:
    return [counter.size if isinstance(counter, Loop) else ONE for counter in loops]


def _moved(element: Scalar, loops: Indices, at: Indices) -> Scalar:
    return substitute([element], loops_at(loops, at))[0]


def _indexed_count(nest: Nest, sizes: Indices) -> int:
    """Returns how many leading dimensions need an index. Each slice spans all of the others."""
    depth = len(sizes)
    while depth > 1:
        *others, last = nest.target[:depth]
        is_whole = isinstance(last, Loop) and last.size is sizes[depth - 1]
        if not is_whole or loops_in(last) & loops_in(*others):
            break
        depth -= 1
    return depth


def _split(value: Scalar, held: Scalar) -> tuple[Scalar, Scalar] | None:
    """Returns an update, and `value` as a function of that and then of the old element."""
    dependent: list[Scalar] = []
    for node in nodes([value]):
        if isinstance(node, Accumulator) or any(arg in dependent for arg in node.args):
            dependent.append(node)
    if any(isinstance(node, Accumulator) and node is not held for node in dependent):
        return None
    update, old = accumulators([value.type] * 2)
    if not dependent:
        return value, update
    arguments = (arg for node in dependent for arg in node.args if arg not in dependent)
    terms = [arg for arg in dict.fromkeys(arguments) if not isinstance(arg, Constant)]
    types = [term.type for term in terms]
    if value.type.is_complex and types == [value.type.part] * 2:
        given = {terms[0]: update.real, terms[1]: update.imag}
        return complex_of(*terms), substitute([value], given | {held: old})[0]
    if types not in ([], [value.type]):
        return None
    combined = substitute([value], dict.fromkeys(terms, update) | {held: old})[0]
    return terms[0] if terms else constant(0, value.type), combined


def _by_reduction(b: Builder, nest: Nest) -> Sequence[Value]:
    """Lets each element of the results visit all points, and take those that reach it."""
    sizes = b.shape(nest.destinations[0])

    def step(held: list[Scalar], i: Indices, k: Indices) -> list[Scalar]:
        moved = substitute(nest.values + nest.target, loops_at(nest.loops, k))
        reaches = all_of(x.eq(y) for x, y in zip(moved[len(held) :], i, strict=True))
        return [select(reaches, new, old) for new, old in zip(moved, held, strict=False)]

    return b.fold(sizes, nest.sizes, [read(x, loops_over(sizes)) for x in nest.destinations], step)
