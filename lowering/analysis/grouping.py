"""This module finds the ways in which several nests can run as one kernel.

Flow asks these questions to form dispatches, and the schedules use the answers to write the loops.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from refc.dialects import flow
from refc.dialects.core.op import Op, Value, ops_of, yielded
from refc.dialects.core.types import type_of
from refc.dialects.linalg.generic import Structured
from refc.dialects.linalg.nest import Nest
from refc.dialects.scalar.expression import (
    Index,
    Loop,
    Read,
    Scalar,
    loops_in,
    product,
    read,
    reads_in,
    rewrite,
    substitute,
)
from refc.dialects.scalar.indices import loops_at
from refc.lowering.analysis.concatenations import is_insertion

_LONGEST_SINGLE_ROW = 1 << 14  # One workgroup, or one core, can take a row this long alone.


class Stage(NamedTuple):
    """One nest of a dispatch, and the tensors that it gives."""

    nest: Nest
    results: tuple[Value, ...]


def stages_of(ops: Iterable[Op]) -> list[Stage]:
    return [Stage(op.nest, tuple(op.results)) for op in ops if isinstance(op, Structured)]


def stages_of_regions(chain: Sequence[flow.DispatchRegion]) -> list[Stage]:
    """Returns the nests as they would be in one dispatch, where they read each other's results."""
    inner: dict[Value, Value] = {
        x: y for op in chain for x, y in zip(op.results, yielded(op.body), strict=True)
    }

    def change(node: Scalar) -> Scalar:
        if isinstance(node, Read) and node.tensor in inner:
            return read(inner[node.tensor], node.args)
        return node

    stages = (stage for op in chain for stage in stages_of(ops_of(op.body)))
    return [Stage(nest.with_roots(rewrite(nest.roots, change)), xs) for nest, xs in stages]


class Output(NamedTuple):
    """Says that `tensor[position] = element`, in terms of the loops of a dispatch's first nest."""

    tensor: Value
    element: Scalar
    position: tuple[Index, ...]


def as_epilogue(stages: Sequence[Stage], may_insert: bool = False) -> list[Output] | None:
    """Returns every result in the first nest's loops, if the others follow it point by point.

    The accumulators stand for the results of a first nest that reduces. With `may_insert`, the
    last nest may be an insertion, which writes its elements into a window of a larger tensor.
    """
    root, results = stages[0]
    values = root.accumulators if root.initial else root.values
    outputs = {r: Output(r, value, root.index) for r, value in zip(results, values, strict=True)}
    for nest, results in stages[1:]:
        reads = [node for node in reads_in(*nest.roots) if node.tensor in outputs]
        pairs = {
            pair
            for node in reads
            for pair in zip(node.args, outputs[node.tensor].position, strict=True)
            if pair[0] is not pair[1] or pair[0].known is None
        }
        renamed: dict[Scalar, Scalar] = dict(pairs)
        is_one_to_one = len(pairs) == len(renamed) == len(set(renamed.values()))
        covers = set(renamed) == set(nest.parallel_loops) and all(map(_same_size, pairs))
        follows = nest.is_map or (may_insert and nest is stages[-1].nest and is_insertion(nest))
        if root.destinations or not (follows and reads and is_one_to_one and covers):
            return None
        renamed |= {node: outputs[node.tensor].element for node in reads}
        position = tuple(substitute(nest.index, renamed))
        for result, value in zip(results, substitute(nest.values, renamed), strict=True):
            outputs[result] = Output(result, value, position)
    return list(outputs.values())


def with_epilogues(stages: Sequence[Stage]) -> Iterator[tuple[Nest, list[Output]]]:
    """Yields each nest that starts a run of stages, with the results of that run."""
    start = 0
    for stop in range(1, len(stages) + 1):
        if stop == len(stages) or as_epilogue(stages[start : stop + 1]) is None:
            yield stages[start].nest, as_epilogue(stages[start:stop]) or []
            start = stop


def _same_size(pair: tuple[Index, Index]) -> bool:
    first, second = pair
    return isinstance(first, Loop) and isinstance(second, Loop) and first.size is second.size


def shared_rows(stages: Sequence[Stage]) -> int:
    """Returns how many leading loops the nests share, with each row using only its own results."""
    inside = {result for stage in stages for result in stage.results}
    count = min(len(stage.nest.parallel_loops) for stage in stages)
    first = stages[0].nest.parallel_loops
    for nest, _ in stages:
        if nest.destinations or nest.factors():
            return 0
        loops = nest.parallel_loops
        count = _common(count, list(map(_same_size, zip(first, loops, strict=False))))
        for node in reads_in(*nest.roots):
            if node.tensor in inside:
                pairs = zip(non_unit_indices(node), loops, strict=False)
                count = _common(count, [index is counter for index, counter in pairs])
    crosses = (_crosses_rows(stage.nest, count) for stage in stages)
    return 0 if any(crosses) else count


def is_one_row(stages: Sequence[Stage]) -> bool:
    """Returns whether the nests are short maps and reductions to one number, as of a single row."""
    nests = [stage.nest for stage in stages]
    reductions = [nest for nest in nests if not nest.is_map]
    if not reductions or any(nest.destinations or nest.parallel_loops for nest in reductions):
        return False
    return all(0 < (product(nest.sizes).known or 0) <= _LONGEST_SINGLE_ROW for nest in nests)


def recomputed(stages: Sequence[Stage], rows: int) -> list[Stage]:
    """Returns nests that share `rows` loops, with each map's formula put in for its plain reads.

    A read is plain if it follows the reader's own loops, or if the map has one element a row.
    """
    maps: dict[Value, tuple[Nest, Scalar]] = {}
    found = []
    for nest, results in stages:
        formulas: dict[Scalar, Scalar] = {}
        for node in reads_in(*nest.roots):
            if node.tensor in maps:
                source, value = maps[node.tensor]
                is_in_step = non_unit_indices(node) == nest.parallel_loops + nest.ordered_loops
                if is_in_step or len(source.parallel_loops) == rows:
                    [formulas[node]] = substitute([value], loops_at(source.loops, node.args))
        nest = nest.with_roots(substitute(nest.roots, formulas))
        if nest.is_map:
            maps.update((r, (nest, value)) for r, value in zip(results, nest.values, strict=True))
        found.append(Stage(nest, results))
    return found


def _common(limit: int, agree: list[bool]) -> int:
    """Returns how many of the leading flags hold, up to `limit`."""
    return min(limit, [*agree, False].index(False))


def non_unit_indices(node: Read) -> list[Index]:
    """Returns a read's index without the dimensions of size 1."""
    return [i for i, size in zip(node.args, type_of(node.tensor).shape, strict=True) if size != 1]


def _crosses_rows(nest: Nest, count: int) -> bool:
    """Returns whether a row lies strided in memory, as in a reduction over columns."""
    rows = loops_in(*nest.parallel_loops[:count])
    indices = (non_unit_indices(node) for node in reads_in(*nest.roots))
    return any(loops_in(*index[-1:]) & rows and loops_in(*index) - rows for index in indices)
