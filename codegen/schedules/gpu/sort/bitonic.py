"""This module emits a bitonic sort of the entries of rows. An entry is a position and some keys.

Rows are padded to a power of two and laid end to end. Level n of the sort merges sorted sequences
into ones of 2^(n+1), in steps that compare and swap pairs 2^n, ..., 2 and 1 apart. The first step
of a level pairs mirror images, so that every swap is in the same direction.

In each round, a workgroup brings a block of entries into shared memory, and takes as many steps as
stay within it. The first round sorts the blocks. Each later level begins with pairs that lie far
apart, so its blocks are gathered from far apart too, and it ends with a round of contiguous blocks.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from refc.codegen.schedules.gpu.access.distribution import Iteration
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.gpu.hardware import PORTABLE_SHARED_BYTES
from refc.codegen.schedules.gpu.rounding import (
    ceil_power_of_two,
    floor_power_of_two,
    log2,
    powers_of_two,
)
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, INDEX, ElementType
from refc.dialects.scalar.expression import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Index,
    Scalar,
    ceil_div,
    constant,
    maximum,
    minimum,
    select,
)
from refc.lowering.analysis.estimates import estimate

_MOST_LEVELS = 30  # With so many, a padded length still fits in 32 bits.
_ENOUGH_BLOCKS = 128  # So many workgroups fill a device, and more entries make the blocks larger.
_SMALL_BLOCK = 1024  # On long rows, a smaller block would take more rounds than it saves time.
_SMALLEST_TRIED_BLOCK = 64  # The tuner tries no smaller one.
_MOST_UNROLL = 4
_LOW_BITS = 3  # A gathered block keeps these bits of a position, so that it reads whole sectors.
_TOO_MANY_ENTRIES = 1 << 56  # No device has the memory for so many.
_PADDING = constant(I32.limits[1], I32)  # An entry with this position stays at the end.
_ONE = constant(1, I32)

Entry = Sequence[Scalar]  # It is an element's position, followed by its keys.
Comparator = Callable[[Entry, Entry], Scalar]  # It says whether the first precedes the second.


def by_keys(x: Entry, y: Entry) -> Scalar:
    """Compares lexicographically. The last key counts most, and the position least."""
    result = x[0] < y[0]
    for own, other in zip(x[1:], y[1:], strict=True):
        result = select(own.eq(other), result, own < other)
    return result


class Place(NamedTuple):
    """An entry's place. Padding repeats the last row or position, so loads need no branch."""

    row: Index
    position: Index
    exists: Scalar


class _Round(NamedTuple):
    """A later round takes `steps` steps, from the one whose pairs differ in bit `top` downwards."""

    top: Scalar
    steps: Scalar
    begins_level: Scalar


class BitonicSort:
    """A sort that takes the first `rounds` rounds and `tasks` tasks of a kernel.

    If it `is_followed` by another round, that round finds the sorted entries in `scratch`, which
    has an array for the positions and one for each key.
    """

    def __init__(
        self,
        dispatch: GpuDispatch,
        rows: Index,
        length: Index,
        keys: Sequence[ElementType],
        is_followed: bool = False,
    ) -> None:
        self.dispatch, self.b, self.rows, self.length = dispatch, dispatch.b, rows, length
        if (length.known or 0) > 2**_MOST_LEVELS:
            cause = f"{length.known} elements of a sort, or updates of a scatter, in one row"
            raise dispatch.executable.error(f"has {cause}, and a GPU can order 2^{_MOST_LEVELS}")
        has_level, types = [(length > 2**n).to(INDEX) for n in range(_MOST_LEVELS)], [I32, *keys]
        self._padded = sum((has * 2**n for n, has in enumerate(has_level)), ONE)
        self._block = _choose_block(dispatch, sum(type.bytes for type in types), rows, self._padded)
        bits = log2(self._block)
        far_steps = max(bits - _LOW_BITS, 1)  # A round of gathered blocks takes so many steps.
        later = (
            has * (2 + (n - bits) // far_steps) for n, has in enumerate(has_level) if n >= bits
        )
        self.rounds, self.tasks = sum(later, ONE), ceil_div(rows * self._padded, self._block)
        dispatch.rounds = select(rows * length > 0, self.rounds + int(is_followed), 0)
        dispatch.need_tasks(self.tasks)
        self._shared = [dispatch.shared(type, self._block, "entries") for type in types]
        self.scratch: list[Value] = []
        if is_followed or self.rounds is not ONE:
            count = select((self.rounds > 1) | is_followed, rows * length, 0)
            # A dynamic row that is too long makes the call fail as it allocates.
            count = select(length > 2**_MOST_LEVELS, _TOO_MANY_ENTRIES, count)
            self.scratch = [dispatch.scratch(type, count, "sorted") for type in types]

        self._first_levels = minimum(sum(has_level, ZERO), bits)
        self._round = None if self.rounds is ONE else _this_round(dispatch, bits, far_steps)
        self._is_first = dispatch.round.eq(0) if self.scratch else TRUE
        self._is_last = dispatch.round.eq(self.rounds - 1) if self.scratch else TRUE
        self._is_active = TRUE
        if is_followed:
            self._is_active = (dispatch.round < self.rounds) & (dispatch.task < self.tasks)
            self._is_last = FALSE

    def emit(self, keys_at: Callable[[Place], Sequence[Scalar]], precedes: Comparator) -> None:
        """Emits every round. The last one leaves its entries in shared memory, for `results`."""
        b, round, is_first = self.b, self._round, self._is_first
        with b.when(self._is_active & is_first):
            self._fill(lambda place: [place.position.to(I32), *keys_at(place)])
        if round:
            with b.when(self._is_active & ~is_first):
                self._fill(lambda x: [b.load(y, self._index(x), 1, x.exists) for y in self.scratch])

        steps, distance, mirrored = self._first_levels * (self._first_levels + 1) // 2, _ONE, _ONE
        if round:
            steps = select(is_first, steps, round.steps.to(INDEX) % I32.bits)
            distance = select(is_first, _ONE, self._block // 2)
            mirrored = select(is_first | round.begins_level, distance, 0)
        self._take_steps(precedes, select(self._is_active, steps, 0), distance, mirrored)

        if self.scratch:
            with b.when(self._is_active & ~self._is_last), self._slots() as slots:
                for slot, place in slots:
                    with b.when(place.exists):
                        entry = self._load(slot.number)
                        self._store(self.scratch, self._index(place), entry)

    @contextmanager
    def results(self) -> Iterator[list[tuple[Place, Index]]]:
        """In the last round, yields places, each with the position of its sorted element."""
        with self.b.when(self._is_last), self._slots() as slots:
            sources = [self.b.load(self._shared[0], slot.number).to(INDEX) for slot, _ in slots]
            pairs = zip(slots, sources, strict=True)
            yield [(place, minimum(source, self.length - 1)) for (_, place), source in pairs]

    def _take_steps(
        self, precedes: Comparator, steps: Index, first_distance: Scalar, first_mirrored: Scalar
    ) -> None:
        """Compares and swaps within the block. The step at distance `mirrored` begins a level."""
        dispatch, b, pair_count = self.dispatch, self.b, self._block // 2
        unroll = self._unroll_for(pair_count)
        distance = b.variable(first_distance, "distance")
        mirrored = b.variable(first_mirrored, "mirrored")
        with b.loop("step", 0, steps):
            dispatch.barrier()
            apart, start = distance.get(), mirrored.get()
            flipped = b.named(select(apart.eq(start), apart * 2 - 1, apart), "flipped")
            with b.loop("pair", dispatch.thread, pair_count, unroll * dispatch.threads) as first:
                pairs = [(first + n * dispatch.threads).to(I32) for n in range(unroll)]
                lows = [b.named(pair * 2 - (pair & apart - 1), "low") for pair in pairs]
                slots = [(low.to(INDEX), (low ^ flipped).to(INDEX)) for low in lows]
                entries = [(self._load(low), self._load(high)) for low, high in slots]
                for (low, high), (x, y) in zip(slots, entries, strict=True):
                    with b.when(y[0].ne(_PADDING) & precedes(y, x)):
                        self._store(self._shared, low, y)
                        self._store(self._shared, high, x)
            mirrored.set(select(apart.eq(1), start * 2, start))
            distance.set(select(apart.eq(1), start * 2, apart >> 1))
        # PoCL miscompiles a branch that follows a loop of barriers, unless a barrier parts them.
        dispatch.barrier()

    def _load(self, slot: Index) -> Entry:
        return [self.b.load(array, slot) for array in self._shared]

    def _store(self, arrays: Sequence[Value], at: Index, entry: Entry) -> None:
        for array, value in zip(arrays, entry, strict=True):
            self.b.store(array, at, value)

    def _index(self, place: Place) -> Index:
        return place.row * self.length + place.position

    def _unroll_for(self, count: int) -> int:
        return min(max(count // self.dispatch.threads, 1), _MOST_UNROLL)

    def _fill(self, entry_at: Callable[[Place], Entry]) -> None:
        """Brings the block's entries into shared memory."""
        with self._slots() as slots:
            entries = [entry_at(place) for _, place in slots]
            for (slot, place), (position, *keys) in zip(slots, entries, strict=True):
                with self.b.when(slot.is_inside):
                    entry = [select(place.exists, position, _PADDING), *keys]
                    self._store(self._shared, slot.number, entry)

    @contextmanager
    def _slots(self) -> Iterator[list[tuple[Iteration, Place]]]:
        """Loops over the slots of the block, and yields a few at a time, each with its place."""
        unroll, count = self._unroll_for(self._block), constant(self._block)
        with self.dispatch.over_threads.unrolled_loop(unroll, count) as slots:
            yield [(slot, self._place_of(slot)) for slot in slots]

    def _place_of(self, slot: Iteration) -> Place:
        b, task, at, padded = self.b, self.dispatch.task, slot.number, self._padded
        blocks_in_row = maximum(padded // self._block, 1)
        rows_in_block = maximum(constant(self._block) // padded, 1)
        if self._round:
            block = (task % blocks_in_row).to(I32)
            at = _gathered(self._round, log2(self._block), block, at.to(I32)).to(INDEX)
        row, position = task // blocks_in_row * rows_in_block + at // padded, at % padded
        exists = slot.is_inside & (row < self.rows) & (position < self.length)
        row, position = minimum(row, self.rows - 1), minimum(position, self.length - 1)
        return Place(b.named(row, "row"), b.named(position, "position"), exists)


def _choose_block(dispatch: GpuDispatch, entry_bytes: int, rows: Index, padded: Index) -> int:
    """Chooses the threads and the block. Many rows each get one block, which takes one round."""
    most = floor_power_of_two(PORTABLE_SHARED_BYTES // entry_bytes)
    length = padded.known or _SMALL_BLOCK
    wanted = min(length, max(estimate(rows) * length / _ENOUGH_BLOCKS, _SMALL_BLOCK))
    needed = min(wanted, most) / _MOST_UNROLL
    threads = ceil_power_of_two(needed, dispatch.gpu.threads, dispatch.most_threads)
    dispatch.choose_threads(powers_of_two(1, dispatch.most_threads), threads)
    default = ceil_power_of_two(max(wanted, 2 * dispatch.threads), 2, most)
    options, legal = powers_of_two(_SMALLEST_TRIED_BLOCK, most), powers_of_two(2, most)
    return dispatch.choices.pick("block-size", default, options, legal)


def _this_round(dispatch: GpuDispatch, bits: int, far_steps: int) -> _Round:
    """Counts through the earlier rounds, for blocks of 2^bits. The first ends level `bits - 1`."""
    b = dispatch.b
    level, top = (b.variable(constant(bits - 1, I32), name) for name in ("level", "top"))

    def steps_from(top: Scalar) -> Scalar:
        return select(top < bits, bits, minimum(top + 1 - bits, far_steps))

    with b.loop("earlier", 0, dispatch.round):
        ends_level = (before := top.get()) < bits
        level.set(level.get() + ends_level.to(I32))
        top.set(select(ends_level, level.get(), before - steps_from(before)))
    now = top.get()
    return _Round(now, b.named(steps_from(now), "steps"), now.eq(level.get()) & (now >= bits))


def _gathered(round: _Round, bits: int, block: Scalar, slot: Scalar) -> Scalar:
    """Returns the position whose entry a slot of a gathered block holds.

    The slot's high bits become the bits in which the round's pairs differ, and the block's number
    gives the bits above and below those. A level begins by pairing mirror images, so the upper
    half of such a block takes the ones below in reverse.
    """
    low_bits, first_bit = bits - round.steps, round.top + 1 - round.steps
    middle_bits, is_upper = first_bit - low_bits, slot >= 1 << bits - 1
    middle = select(round.begins_level & is_upper, ~block, block) & (_ONE << middle_bits) - 1
    high = (block >> middle_bits) << round.steps | slot >> low_bits
    return high << first_bit | middle << low_bits | slot & (_ONE << low_bits) - 1
