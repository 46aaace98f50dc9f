"""This pass cuts a long reduction into parts, so that several threads can share it (split-k).

A CPU's threads share out the results of a nest, so a reduction to few results would leave most
of them idle. The parts become results of a first nest, and a small second nest combines them:

    %s = sum over i < 1048576 of x[i]   ->   %p[n] = sum over i < 131072 of x[131072 n + i]
                                             %s = %p[0] + ... + %p[7]

An argmax is cut up likewise.
The number of parts does not depend on the machine, and so neither does the rounding.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce

from refc.dialects import linalg
from refc.dialects.core.op import Op, Value
from refc.dialects.linalg import Nest
from refc.dialects.linalg.nest import combiners, loops_over
from refc.dialects.scalar.expression import (
    ZERO,
    Index,
    Loop,
    Scalar,
    apply,
    ceil_div,
    constant,
    loops_in,
    minimum,
    read,
    reads_in,
    substitute,
)
from refc.dialects.scalar.indices import loops_at
from refc.dialects.upstream.func import Func
from refc.lowering.analysis.argmax import ArgMax, as_argmax
from refc.lowering.analysis.grouping import non_unit_indices
from refc.lowering.analysis.identities import identity
from refc.lowering.cleanup import op_pass
from refc.lowering.flow.unroll_reductions import unrolled
from refc.lowering.linalg.builder.nests import emit_nest
from refc.lowering.rewriting import Inserter, replace

_POINTS_PER_PART = 1 << 17  # A part of this size is worth a task of its own.
_MOST_PARTS, _MOST_PARTS_OF_ONE = 16, 64  # The parts of a single result take no room to speak of.
_FEWEST_STEPS_PER_PART = 32
_MOST_LEFT_OVER = 1 / 16  # The second nest, on one thread, takes at most this share of the steps.
_FEWEST_POINTS = 1 << 16  # A shorter reduction is done before other threads could help.
# What a loop reads again and again is in the cache, where order matters little.
_FEWEST_POINTS_IN_A_LOOP = 1 << 19
_FEW_SHARERS = 2  # In a thin product, at most so many results use one element of the matrix.
_FEW_PRODUCTS = 1 << 12  # A contraction of up to so many results has too few tiles to share out.
_LONG_ROW = 1 << 13  # Each thread can read a good run of a row that is this long.


@op_pass
def split_reductions(op: Op) -> None:
    """Cuts a long reduction with few results into parts, which a small second nest combines."""
    if isinstance(op, linalg.Generic) and not op.is_map:
        least = _FEWEST_POINTS if isinstance(op.parent_op(), Func) else _FEWEST_POINTS_IN_A_LOOP
        if (parts := _parts(op.nest, least)) > 1:
            if combiners(op.nest.values):
                replace(op, _split(Inserter(op), op.nest, parts))
            elif (search := _search_in(op)) and search.joins_runs:
                replace(op, _split_search(Inserter(op), op.nest, search, parts))


def _search_in(op: linalg.Generic) -> ArgMax | None:
    used = [x for x, result in zip(op.nest.accumulators, op.results, strict=True) if result.uses]
    search, nest = as_argmax(op.nest.values, op.nest.ordered_loops, used), op.nest
    if not search or len(nest.sizes) != nest.parallel + 1:
        return None
    return search if _points(nest.ordered_loops) <= search.position.type.limits[1] else None


def _points(loops: Sequence[Index]) -> int:
    """Returns the number of iterations of the loops, or 0 if a size is dynamic."""
    return math.prod(loop.size.known or 0 for loop in loops if isinstance(loop, Loop))


def _parts(nest: Nest, least_points: int) -> int:
    """Returns into how many parts to cut the reduction, which is a power of two."""
    results, depth = _points(nest.parallel_loops), _points(nest.ordered_loops)
    if results * depth < least_points:
        return 1
    is_small_product = nest.factors() and results <= min(_FEW_PRODUCTS, depth)
    if not (results == 1 or is_small_product or _runs_down_columns(nest)):
        return 1
    most = _MOST_PARTS_OF_ONE if results == 1 else _MOST_PARTS
    wanted = min(max(results * depth // _POINTS_PER_PART, 2), most)
    length, parts = _points(nest.ordered_loops[:1]), 1 << wanted.bit_length() - 1
    while parts > 1 and (
        depth < _FEWEST_STEPS_PER_PART * parts or length % parts > _MOST_LEFT_OVER * length
    ):
        parts //= 2
    return parts


def _runs_down_columns(nest: Nest) -> bool:
    """Returns whether threads that shared out the results would each read a bit of every row."""
    for node in reads_in(*nest.values):
        used, last = loops_in(node), loops_in(*non_unit_indices(node)[-1:])
        columns = [loop for loop in nest.parallel_loops if loops_in(loop) <= used]
        sharers = [loop for loop in nest.parallel_loops if loop not in columns]
        if (
            columns
            and last == loops_in(*columns)
            and used >= loops_in(*nest.ordered_loops)
            and _points(sharers) <= _FEW_SHARERS
            and _points(columns) < _LONG_ROW
        ):
            return True
    return False


def _split(host: Inserter, nest: Nest, parts: int) -> Sequence[Value]:
    """Cuts the first reduction loop. The steps that are left over join the second nest."""
    cut = nest.loops.index(nest.ordered_loops[0])
    length, left_over = divmod(_points([nest.loops[cut]]), parts)
    primitives = [primitive for primitive, _ in combiners(nest.values) or ()]

    def steps(loops: Sequence[Index], start: Index | int) -> tuple[Scalar, ...]:
        moved = [loop + start if n == cut else loop for n, loop in enumerate(loops)]
        return tuple(substitute(nest.values, loops_at(nest.loops, moved)))

    def sizes(count: int) -> tuple[Index, ...]:
        return *nest.sizes[:cut], constant(count), *nest.sizes[cut + 1 :]

    part, *loops = loops_over(shape := (constant(parts), *sizes(length)))
    neutral = tuple(map(identity, primitives, (value.type for value in nest.values)))
    partials = emit_nest(host, Nest(shape, nest.parallel + 1, steps(loops, part * length), neutral))
    totals = tuple(
        reduce(partial(apply, primitive), (read(x, [n, *nest.index]) for n in range(parts)), start)
        for primitive, x, start in zip(primitives, partials, nest.initial, strict=True)
    )
    rest = Nest(
        sizes(left_over), nest.parallel, steps(loops_over(sizes(left_over)), parts * length), totals
    )
    return emit_nest(host, rest if _points(rest.ordered_loops) > 1 else unrolled(rest))


def _split_search(host: Inserter, nest: Nest, search: ArgMax, parts: int) -> Sequence[Value]:
    """Searches each part from its first element on. The last part overlaps the one before it."""
    length = ceil_div(size := nest.sizes[-1], parts)

    def start(part: Index) -> Index:
        return minimum(part * length, size - length)

    def pair(value: Scalar, position: Scalar) -> tuple[Scalar, ...]:
        return (value, position) if search.is_value_first else (position, value)

    part, *index, step = loops_over(shape := (constant(parts), *nest.sizes[:-1], length))
    first, term = (
        substitute([search.value], loops_at(nest.loops, [*index, start(part) + k]))[0]
        for k in (ZERO, step)
    )
    local = {search.value: term, search.position: step.to(search.position.type)}
    initial = pair(first, constant(0, search.position.type))
    found = emit_nest(
        host, Nest(shape, nest.parallel + 1, tuple(substitute(nest.values, local)), initial)
    )

    *index, part = loops_over(shape := (*nest.sizes[:-1], constant(parts)))
    value, position = pair(*(read(x, [part, *index]) for x in found))
    joined = {search.value: value, search.position: position + start(part).to(position.type)}
    return emit_nest(
        host, Nest(shape, nest.parallel, tuple(substitute(nest.values, joined)), nest.initial)
    )
