"""This module recognises attention by its dataflow alone.

Attention is a contraction, then nests that work on the rows of its result, and then a contraction
of those rows. Flow asks whether nests make such a chain in order to form a dispatch, and the
schedules use the same answer to write its loops.
"""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Operation

from refc.dialects import flow
from refc.dialects.core.op import Op, Value
from refc.dialects.linalg.nest import Nest
from refc.dialects.scalar.expression import (
    FALSE,
    ONE,
    TRUE,
    Accumulator,
    Apply,
    Index,
    Loop,
    Read,
    Scalar,
    loops_in,
    nodes,
    product,
    reads_in,
    terms_of,
)
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.grouping import Output, stages_of, with_epilogues


class Phase(NamedTuple):
    """A nest with its epilogue. `rows` are its loops over the batch, and then over the queries."""

    nest: Nest
    outputs: list[Output]
    rows: tuple[Index, ...]


class Attention(NamedTuple):
    phases: list[Phase]
    lengths: dict[Value, Index]  # Each tensor that passes between phases has rows this long.


def as_attention(ops: Sequence[Op]) -> Attention | None:
    """Returns the nests as attention, if each row of each needs only that row of earlier ones."""
    views = {op.result: op.source for op in ops if type(op) is flow.Reshape}
    stages = stages_of(ops)
    grouped = list(with_epilogues(stages))
    has_factors = [nest.factors() is not None for nest, _ in grouped]
    if has_factors != [True, *[False] * (len(grouped) - 2), True]:
        return None
    if any(not is_among(use.operation, ops) for view in views for use in view.uses):
        return None
    inside = {*views, *(result for stage in stages for result in stage.results)}
    reads = [
        [x for x in reads_in(*nest.roots, *(o.element for o in outputs)) if x.tensor in inside]
        for nest, outputs in grouped
    ]
    passed = {*views.values(), *(node.tensor for nodes in reads for node in nodes)}
    phases, lengths = list[Phase](), dict[Value, Index]()
    for (nest, outputs), its_reads in zip(grouped, reads, strict=True):
        writes = [Read(x.element.type, x.position, x.tensor) for x in outputs if x.tensor in passed]
        if not phases:  # These are the scores, whose last dimension runs over the keys.
            lengths.update((x.tensor, _dimensions(x)[-1][1]) for x in writes if _dimensions(x))
        for view, source in views.items():
            if source in lengths:
                lengths[view] = lengths[source]
        found = {_rows_of(x, lengths.get(x.tensor)) for x in its_reads or writes}
        if len(found) != 1 or not (rows := found.pop()) or not _runs_by_rows(nest, rows, inside):
            return None
        for node in writes:
            is_scalar = _rows_of(node, ONE) == rows
            lengths[node.tensor] = ONE if is_scalar else _dimensions(node)[-1][1]
            if _rows_of(node, lengths[node.tensor]) != rows:
                return None
        phases.append(Phase(nest, outputs, rows))
    queries = {phase.rows[-1].size for phase in phases if isinstance(phase.rows[-1], Loop)}
    return Attention(phases, lengths) if len(queries) == 1 else None


def is_among(user: Operation, ops: Sequence[Op]) -> bool:
    return any(op.is_ancestor(user) for op in ops)


def _dimensions(node: Read) -> list[tuple[Index, Index]]:
    """Returns the index and the size of each dimension whose size is not 1."""
    return [
        pair for pair in zip(node.args, sizes_of(node.tensor), strict=True) if pair[1] is not ONE
    ]


def _rows_of(node: Read, length: Index | None) -> tuple[Index, ...]:
    """Returns the loops by which a read visits all the tensor's rows in order, or no loops."""
    dimensions, rows = _dimensions(node), list[Index]()
    if length is not ONE and not (dimensions and dimensions.pop()[1] is length):
        return ()
    for index, size in dimensions:
        terms, offset = terms_of(index)
        loops = [x for x in sorted(terms, key=terms.__getitem__)[::-1] if isinstance(x, Loop)]
        steps = {x: product(y.size for y in loops[n + 1 :]).known for n, x in enumerate(loops)}
        if offset or steps != terms or product(loop.size for loop in loops) is not size:
            return ()
        rows += loops
    return tuple(rows) if len(set(rows)) == len(rows) else ()


def _runs_by_rows(nest: Nest, rows: tuple[Index, ...], inside: set[Value]) -> bool:
    if nest.destinations or not set(rows) <= set(nest.parallel_loops):
        return False
    if nest.factors() is None:
        return True
    columns = [loop for loop in nest.parallel_loops if loop not in rows]
    left, right = factors_of(nest.factors() or (), rows[-1])
    is_matrix = len(columns) == len(nest.ordered_loops) == 1 and left.type.bits >= 32
    return (
        is_matrix
        and not loops_in(left) & loops_in(*columns)
        and not loops_in(right) & loops_in(rows[-1])
        and inside.isdisjoint(node.tensor for node in reads_in(right))
        and all(size.known != 0 for size in nest.sizes)
    )


def factors_of(factors: Sequence[Scalar], queries: Index) -> list[Scalar]:
    """Returns the factor that depends on the queries, and then the other one."""
    return sorted(factors, key=lambda factor: not loops_in(queries) <= loops_in(factor))


def uses_sum(value: Scalar) -> Scalar:
    """Returns a condition outside of which a select keeps the accumulator out of `value`."""
    uses: dict[Scalar, Scalar] = {}
    for node in nodes([value]):
        if isinstance(node, Apply) and node.primitive == "select" and uses[node.args[0]] is FALSE:
            condition, if_true, if_false = node.args
            uses[node] = (condition & uses[if_true]) | (~condition & uses[if_false])
        else:
            uses[node] = TRUE if isinstance(node, Accumulator) else FALSE
            for arg in node.args:
                uses[node] |= uses[arg]
    return uses[value]
