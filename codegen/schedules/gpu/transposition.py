"""The schedule for a map that reads along one loop and stores along another.

A workgroup reads a square along the source into shared memory, and takes it out along the result,
so that both reach memory in whole lines. Each line of the square is a word longer than it need be,
and so the threads of a warp meet in no bank, whichever way they go.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from refc.codegen.schedules.body import Body, Element, elements_in, stride
from refc.codegen.schedules.gpu.accesses import as_word, from_word, store_together, with_loads
from refc.codegen.schedules.gpu.runs import Runs, contiguity, contiguous_last, read_by, streamed
from refc.codegen.schedules.gpu.shares import Share
from refc.codegen.schedules.gpu.workgroups import FULL_THREADS, Workgroups
from refc.codegen.schedules.sizes import estimate, estimated_points, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.kernel.workgroup import WARP
from refc.dialects.scalar.expression import (
    Index,
    Scalar,
    ceil_div,
    constant,
    minimum,
    nodes,
    product,
    select,
)
from refc.dialects.scalar.indices import unravel

_SHORTEST = 12  # of the two loops: with less, most of a square would be empty
_BANK_BYTES = 128  # of all banks together
_ROOM, _MOST_TURNED = 32 << 10, 3  # squares of f64 that fit in so many bytes
_MOST_NODES = 800  # of a formula, times the points of a batch


class Squares(NamedTuple):
    along: Index  # the loop that the stores follow
    across: Index  # and the one that the `turned` reads follow
    turned: Sequence[Element]


class _Run(NamedTuple):
    points: list[Point]
    slots: list[Index]  # of each point in shared memory
    is_in_square: Scalar
    is_in_result: Scalar  # or else it stands on the result's edge


def choose(body: Body) -> Squares | None:
    if body.ordered or body.steps or len(body.parallel) < 2:
        return None
    places, written = body.stored[::2], {store.place.pointer for store in body.stores}
    along = contiguous_last(body.parallel, places)[-1]
    reads = [
        x for x in streamed(body.roots) if x.pointer not in written and not elements_in(*x.args)
    ]
    jumping = [x for x in reads if contiguity(along, [x]) < 0]
    across = contiguous_last(body.parallel, jumping)[-1]
    turned = [x for x in jumping if stride(x.address, across) in (1, -1)]
    is_long = min(estimate(size_of(loop)) for loop in (along, across)) >= _SHORTEST
    if not (turned and is_long and contiguity(along, places) > 0):
        return None
    return Squares(along, across, turned[:_MOST_TURNED])


def _square_bytes(turned: Sequence[Element], side: int) -> int:
    return side * (side + 1) * sum(max(x.type.bytes, 4) for x in turned)


def emit(groups: Workgroups, body: Body, squares: Squares) -> None:
    b, (along, across, turned) = groups.b, squares
    groups.choose_threads()
    sides = [side for side in (WARP, 2 * WARP) if _square_bytes(turned, side) <= _ROOM]
    is_large = estimated_points(body.parallel) >= 4 * FULL_THREADS
    is_large &= min(estimate(size_of(loop)) for loop in (along, across)) > 3 * WARP
    side = groups.choices.pick("square-side", sides[-1] if is_large else WARP, sides)
    others = Runs(tuple(loop for loop in body.parallel if loop not in (along, across)))
    counts = [others.count, *(ceil_div(size_of(loop), side) for loop in (across, along))]
    groups.need_tasks(product(counts))
    groups.rounds = select(product(counts) > 0, 1, 0)
    number, *blocks = unravel(groups.task, counts)
    [point] = others.points(Point(b), number)
    corner = {x: b.named(n * side, "corner") for x, n in zip((across, along), blocks, strict=True)}
    held = [as_word(x).type for x in turned]
    boards = [groups.shared(type, side * (side + 1), "square") for type in held]
    width = _BANK_BYTES // max(type.bytes for type in held)

    @contextmanager
    def sweep(fast: Index, slow: Index, roots: Sequence[Scalar]) -> Iterator[list[_Run]]:
        """A warp takes `width` points along `fast`, on as many lines as it has threads for."""
        each = max(side * side // groups.threads, 1)
        length = Runs.widest([fast], roots, min(each, 16)).length
        count = side * side // length
        size = max(min(each, 16, _MOST_NODES // len(nodes(roots))) // length, 1)
        shape = [side // length, side // width, length, width // length]

        def run_at(number: Index, is_in_square: Scalar) -> _Run:
            high, part, low, run = unravel(number, list(map(constant, shape)))
            inside = {fast: part * (width // length) + run, slow: high * length + low}
            index, is_in_result = {}, is_in_square
            for loop, unit in ((fast, length), (slow, 1)):
                at, stop = corner[loop] // unit + inside[loop], size_of(loop) // unit
                if (size_of(loop) % side).known != 0:
                    at, is_in_result = minimum(at, stop - 1), is_in_result & (at < stop)
                index[loop] = b.named(at, "i") * unit
            pitch = {along: side + 1, across: 1}
            slot = b.named(inside[fast] * length * pitch[fast] + inside[slow] * pitch[slow], "slot")
            points = [point.at([fast, slow], [index[fast] + k, index[slow]]) for k in range(length)]
            slots = [slot + k * pitch[fast] for k in range(length)]
            return _Run(points, slots, is_in_square, is_in_result)

        share = Share(groups.thread, constant(groups.threads))
        with share.batches(b, size, constant(count)) as turns:
            yield [run_at(*turn) for turn in turns]

    with sweep(across, along, turned) as runs:
        loaded = iter(with_loads([here for run in runs for here in run.points], turned))
        for run in runs:
            with b.when(run.is_in_square):
                for slot in run.slots:
                    for board, value in zip(boards, next(loaded).evaluate(turned), strict=True):
                        b.store(board, slot, as_word(value))
    groups.barrier()
    with sweep(along, across, body.roots) as runs:
        points = [
            here.at(
                turned,
                [from_word(b.load(x, slot), y.type) for x, y in zip(boards, turned, strict=True)],
            )
            for run in runs
            for here, slot in zip(run.points, run.slots, strict=True)
        ]
        loaded = iter(with_loads(points, read_by(body.stores)))
        for run in runs:
            store_together([next(loaded) for _ in run.points], body.stores, run.is_in_result)
