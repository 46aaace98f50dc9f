"""This schedule fuses reductions with their consumers, as in softmax and layer normalisation.

The nests share their outer loops, and a row of each needs only the same row of the earlier ones.
So the outer loops are fused, and each intermediate tensor shrinks to one row of scratch memory,
which stays in the cache:

    for i, j: m[i] = max(m[i], x[i, j])           for i:                    # distributed
    for i, j: e[i, j] = exp(x[i, j] - m[i])  ->     for j: m = max(m, x[i, j])
    for i, j: s[i] += e[i, j]                       for j: e[j] = exp(x[i, j] - m)
    for i, j: y[i, j] = e[i, j] / s[i]              for j: s += e[j]
                                                    for j: y[i, j] = e[j] / s
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from refc.codegen.schedules.body import Body, Element
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.cpu.vectorization import Vectorization, streaming_accesses, vectorize
from refc.codegen.schedules.dispatch import dimensions_of_rows
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import estimated_points, estimated_size, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import element_of
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import Index, loops_in, product, substitute
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.grouping import as_epilogue, shared_rows

_PREFETCH_BYTES = 2048  # The prefetched row is at least this far ahead, however short rows are.


class _RowNest(NamedTuple):
    """One of the fused nests. `rows` are its shared loops, and `body` has the others."""

    rows: list[Index]
    body: Body
    vectors: Vectorization
    prefetches: list[Element]


def match(dispatch: CpuDispatch) -> int:
    """Returns how many outer loops the nests share, which is 0 if there is only one row."""
    return shared_rows(dispatch.stages)


def emit(dispatch: CpuDispatch, shared: int) -> None:
    for result in (result for stage in dispatch.stages for result in stage.results):
        if result not in dispatch.pointers:
            dispatch.row_dims[result] = skipped = dimensions_of_rows(result, shared)
            length = product(sizes_of(result)[skipped:])
            dispatch.pointers[result] = dispatch.scratch(element_of(result), length, "row")
    nests = []
    for n, stage in enumerate(dispatch.stages):
        rows = stage.nest.parallel_loops[:shared]
        body = dispatch.flatten(stage.nest, as_epilogue([stage]) or [], rows)
        nests.append(_RowNest(rows, body, vectorize(dispatch, body, f"nest{n}-"), []))
    if shared:
        _add_prefetches(dispatch, nests)
    row_cycles = math.ceil(sum(nest.vectors.cycles for nest in nests))
    with dispatch.distribute(list(map(size_of, nests[0].rows)), row_cycles) as index:
        for rows, body, vectors, prefetches in nests:
            vectors.emit(Point(dispatch.b).prefetching(prefetches).at(rows, index), body)


def _add_prefetches(dispatch: CpuDispatch, nests: Sequence[_RowNest]) -> None:
    """Prefetches a later row of each buffer, in the nests that have most work to hide the wait."""
    single_loops = [
        nest
        for nest in nests
        if nest.vectors.lanes > 1 and nest.body.parallel + nest.body.ordered == (nest.vectors.loop,)
    ]
    accesses = {
        place.pointer: (nest, place, estimated_size(nest.vectors.loop) * place.type.bytes)
        for nest in single_loops
        for place in streaming_accesses(nest.body, nest.vectors)
        if loops_in(place.address) >= loops_in(*nest.rows)
    }.values()
    total_bytes = estimated_points(nests[0].rows) * sum(row_bytes for *_, row_bytes in accesses)
    if not accesses or not dispatch.prefetches(total_bytes):
        return
    for user, place, row_bytes in accesses:
        hosts = (x for x in single_loops if size_of(x.vectors.loop) is size_of(user.vectors.loop))
        host = max(hosts, key=lambda x: x.vectors.cycles / (1 + len(x.prefetches)))
        renamed = dict(zip(user.rows, host.rows, strict=True))
        renamed[user.vectors.loop] = host.vectors.loop
        renamed[user.rows[-1]] += _PREFETCH_BYTES // max(row_bytes, 1) + 1
        host.prefetches.append(place.moved_to(*substitute([place.address], renamed)))


SCHEDULE = Schedule(DispatchKind.ROWS, match, emit, inner_switches=("prefetch",))
