"""This module emits an insertion sort in vector registers, for a short row or the start of any row.

The registers hold the least keys so far, in order, and their positions. An insertion compares the
new key with all of them at once, and moves the greater ones up a lane, so it has no branch:

    kept = [2, 5, 7, 9], key = 6    ->    kept = [2, 5, 6, 7]

In a long row few keys are less than the last one kept, so most vectors of keys are skipped whole.
"""

from collections.abc import Sequence

from refc.codegen.builder import lane_numbers
from refc.codegen.machine import Cpu
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.sizes import divide_up, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32
from refc.dialects.scalar.expression import Index, Scalar, captured, constant, minimum, select

_MAX_VECTORS = 16  # With more vectors of keys and positions, a radix sort is quicker.
_MIN_SKIPPED_RATIO = 8  # Unless the row is this many times what is kept, few vectors are skipped.


def fits_registers(machine: Cpu, kept: int, pieces: int) -> bool:
    return 0 < divide_up(kept, machine.lanes(I32)) * (pieces + 1) <= _MAX_VECTORS


def insertion_sort(
    dispatch: CpuDispatch, row: Point, along: Index, keys: Sequence[Scalar], kept: int
) -> Value:
    """Returns a buffer with the positions along the row of its `kept` least keys, in order.

    `keys` are the pieces of one key, the least significant first.
    """
    b, lanes, length = dispatch.b, dispatch.machine.lanes(I32), size_of(along)
    width = divide_up(kept, lanes) * lanes
    parts = [*keys, along.to(I32)]
    held = [b.variable(constant(0, part.type), "kept", width) for part in parts]

    def insert(start: Index, stop: Index) -> None:
        with b.loop("k", start, stop) as k:
            new = [captured(b.vector(x, width)) for x in row.at([along], [k]).evaluate(parts)]
            old = [x.get() for x in held]
            up = [width, *range(width - 1)]
            below = [b.shuffle(x, first, up) for x, first in zip(old, new, strict=True)]
            is_empty = lane_numbers(width, I32) >= k.to(I32)
            changes, moves = is_empty | _is_less(new[:-1], old), _is_less(new[:-1], below)
            for variable, stays, moved, inserted in zip(held, old, below, new, strict=True):
                variable.set(select(changes, select(moves, moved, inserted), stays))

    if (length < _MIN_SKIPPED_RATIO * kept).known:
        insert(constant(0), length)
    else:
        with b.loop("first", 0, length, lanes) as first:
            count = minimum(lanes, length - first)
            here = row.vector_at(along, first, lanes, count)
            last = [b.shuffle(x.get(), x.get(), [kept - 1]) for x in held]
            enters = b.across_lanes("or", _is_less(here.evaluate(keys), last))
            with b.when((first < kept) | enters):
                insert(first, first + count)
    order = dispatch.scratch(I32, width, "order")
    b.store(order, 0, held[-1].get(), width)
    return order


def _is_less(key: Sequence[Scalar], other: Sequence[Scalar]) -> Scalar:
    is_less = key[0] < other[0]
    for x, y in zip(key[1:], other[1:], strict=False):
        is_less = (x < y) | (x.eq(y) & is_less)
    return is_less
