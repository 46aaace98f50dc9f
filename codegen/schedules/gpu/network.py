"""A bitonic network, which puts the entries of rows in order. An entry is a position and keys.

Rows are padded to a power of two and laid end to end. In each round, a workgroup brings a block of
them into shared memory and takes as many steps as stay within it. The first round sorts the
blocks. Each later level of the network begins with pairs that lie far apart, so its blocks are
gathered from far apart too, and it ends with a round of plain blocks.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from refc.codegen.schedules.gpu.shares import Share, Turn
from refc.codegen.schedules.gpu.workgroups import Workgroups, power_of_two, powers_of_two
from refc.codegen.schedules.sizes import estimate
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, INDEX, ElementType
from refc.dialects.scalar.expression import (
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

_MOST_LEVELS = 30  # so that a padded length fits in 32 bits
_ROOM = 32 << 10
_ENOUGH_BLOCKS = 128
_LARGEST_BATCH = 4
_SMALL_BLOCK = 1024  # for long rows. A smaller one would take more rounds than it saves time.
_LOW_BITS = 3  # of a position, which a gathered block keeps so that it reads whole sectors
_ABSENT = constant(I32.limits[1], I32)  # the position of padding, which stays at the end
_ONE = constant(1, I32)

Entry = Sequence[Scalar]  # an element's position, and then its keys
Order = Callable[[Entry, Entry], Scalar]  # whether the first goes before the second


def by_keys(x: Entry, y: Entry) -> Scalar:
    """The last key counts most, and the position least."""
    result = x[0] < y[0]
    for own, other in zip(x[1:], y[1:], strict=True):
        result = select(own.eq(other), result, own < other)
    return result


class Place(NamedTuple):
    """Of an entry. Padding stands on the last row or position, so that loads need no branch."""

    row: Index
    position: Index
    exists: Scalar


class _Round(NamedTuple):
    """It takes the `steps` whose pairs differ in bit `top` of the position, and in those below."""

    top: Scalar
    steps: Scalar
    begins_level: Scalar


class Network:
    """It takes the first `rounds` and `tasks` of a kernel.

    If it `is_followed` by another round, that finds the entries in `kept`, row after row.
    """

    def __init__(
        self,
        groups: Workgroups,
        rows: Index,
        length: Index,
        keys: Sequence[ElementType],
        is_followed: bool = False,
    ) -> None:
        self.groups, self.b, self.rows, self.length = groups, groups.b, rows, length
        if (length.known or 0) > 2**_MOST_LEVELS:
            cause = f"{length.known} elements of a sort, or updates of a scatter, in one row"
            raise groups.executable.error(f"has {cause}, and a GPU can order 2^{_MOST_LEVELS}")
        has_level, types = [(length > 2**n).to(INDEX) for n in range(_MOST_LEVELS)], [I32, *keys]
        self._padded = sum((has * 2**n for n, has in enumerate(has_level)), ONE)
        self._block = _choose_block(groups, sum(type.bytes for type in types), rows, self._padded)
        bits = self._block.bit_length() - 1
        far = max(bits - _LOW_BITS, 1)  # steps in a round of gathered blocks
        later = (has * (2 + (n - bits) // far) for n, has in enumerate(has_level) if n >= bits)
        self.rounds, self.tasks = sum(later, ONE), ceil_div(rows * self._padded, self._block)
        groups.rounds = select(rows * length > 0, self.rounds + int(is_followed), 0)
        groups.need_tasks(self.tasks)
        self._boards = [groups.shared(type, self._block, "entries") for type in types]
        self.kept: list[Value] = []
        if is_followed or self.rounds is not ONE:
            count = select((self.rounds > 1) | is_followed, rows * length, 0)
            # A dynamic row that is too long asks for more memory than any device has.
            count = select(length > 2**_MOST_LEVELS, 1 << 56, count)
            self.kept = [groups.scratch(type, count, "kept") for type in types]

        self._levels = minimum(sum(has_level, ZERO), bits)  # of the first round
        self._round = None if self.rounds is ONE else _this_round(groups, bits, far)
        self._is_first = groups.round.eq(0) if self.kept else TRUE
        self._is_last = groups.round.eq(self.rounds - 1) if self.kept else TRUE
        self._works = TRUE
        if is_followed:
            self._works = (groups.round < self.rounds) & (groups.task < self.tasks)
            self._is_last = ~TRUE

    def sort(self, keys_at: Callable[[Place], Sequence[Scalar]], precedes: Order) -> None:
        """Writes every round, but for what becomes of the last one's entries."""
        b, block, round, is_first = self.b, self._block, self._round, self._is_first
        with b.when(self._works & is_first):
            self._fill(lambda place: [place.position.to(I32), *keys_at(place)])
        if round:
            with b.when(self._works & ~is_first):
                self._fill(lambda x: [b.load(at, self._index(x), 1, x.exists) for at in self.kept])

        steps, distance, mirrored = self._levels * (self._levels + 1) // 2, _ONE, _ONE
        if round:
            steps = select(is_first, steps, round.steps.to(INDEX) % 32)
            distance = select(is_first, _ONE, block // 2)
            mirrored = select(is_first | round.begins_level, distance, 0)
        steps = select(self._works, steps, 0)
        _take_steps(self.groups, precedes, self._boards, block, steps, distance, mirrored)

        if self.kept:
            with b.when(self._works & ~self._is_last), self._batches() as slots:
                for turn, place in slots:
                    with b.when(place.exists):
                        entry = [b.load(board, turn.number) for board in self._boards]
                        _write(self.groups, self.kept, self._index(place), entry)

    @contextmanager
    def results(self) -> Iterator[list[tuple[Place, Index]]]:
        """In the last round: some places, each with the position of the element that goes there."""
        with self.b.when(self._is_last), self._batches() as slots:
            found = [self.b.load(self._boards[0], turn.number).to(INDEX) for turn, _ in slots]
            yield [
                (x, minimum(at, self.length - 1)) for (_, x), at in zip(slots, found, strict=True)
            ]

    def _index(self, place: Place) -> Index:
        return place.row * self.length + place.position

    def _fill(self, entry_at: Callable[[Place], Entry]) -> None:
        with self._batches() as slots:
            entries = [entry_at(place) for _, place in slots]
            for (turn, place), (position, *keys) in zip(slots, entries, strict=True):
                with self.b.when(turn.is_inside):
                    entry = [select(place.exists, position, _ABSENT), *keys]
                    _write(self.groups, self._boards, turn.number, entry)

    @contextmanager
    def _batches(self) -> Iterator[list[tuple[Turn, Place]]]:
        """Of the block's slots."""
        groups, count = self.groups, constant(self._block)
        size = min(max(self._block // groups.threads, 1), _LARGEST_BATCH)
        with Share(groups.thread, constant(groups.threads)).batches(self.b, size, count) as turns:
            yield [(turn, self._place_of(turn)) for turn in turns]

    def _place_of(self, turn: Turn) -> Place:
        b, task, slot, padded = self.b, self.groups.task, turn.number, self._padded
        in_a_row, rows = (
            maximum(padded // self._block, 1),
            maximum(constant(self._block) // padded, 1),
        )
        if self._round:
            bits, block = self._block.bit_length() - 1, (task % in_a_row).to(I32)
            slot = _gathered(self._round, bits, block, slot.to(I32)).to(INDEX)
        row, position = task // in_a_row * rows + slot // padded, slot % padded
        exists = turn.is_inside & (row < self.rows) & (position < self.length)
        row, position = minimum(row, self.rows - 1), minimum(position, self.length - 1)
        return Place(b.named(row, "row"), b.named(position, "position"), exists)


def _choose_block(groups: Workgroups, entry_bytes: int, rows: Index, padded: Index) -> int:
    """A whole row if there are many, since that takes one round. It also chooses the threads."""
    most = 1 << (_ROOM // entry_bytes).bit_length() - 1
    length = padded.known or _SMALL_BLOCK
    wanted = min(length, max(estimate(rows) * length / _ENOUGH_BLOCKS, _SMALL_BLOCK))
    threads = power_of_two(
        min(wanted, most) / _LARGEST_BATCH, groups.gpu.threads, groups.most_threads
    )
    groups.choose_threads(powers_of_two(1, groups.most_threads), threads)
    default = power_of_two(max(wanted, 2 * groups.threads), 2, most)
    options, legal = powers_of_two(64, most), powers_of_two(2, most)
    return groups.choices.pick("block-size", default, options, legal)


def _this_round(groups: Workgroups, bits: int, far: int) -> _Round:
    """Blocks have `bits`. The first round counts as the last of that level."""
    b = groups.b
    level, top = (b.variable(constant(bits - 1, I32), name) for name in ("level", "top"))

    def steps_from(top: Scalar) -> Scalar:
        return select(top < bits, bits, minimum(top + 1 - bits, far))

    with b.loop("earlier", 0, groups.round):
        ends_level = (before := top.get()) < bits
        level.set(level.get() + ends_level.to(I32))
        top.set(select(ends_level, level.get(), before - steps_from(before)))
    now = top.get()
    return _Round(now, b.named(steps_from(now), "steps"), now.eq(level.get()) & (now >= bits))


def _gathered(round: _Round, bits: int, block: Scalar, slot: Scalar) -> Scalar:
    """The position in a slot. Its high bits are those of the round's steps.

    The block's number gives the bits above and below those. A level begins by pairing mirror
    images, so the upper half of such a block takes the ones below in reverse.
    """
    low_bits, first_bit = bits - round.steps, round.top + 1 - round.steps
    middle_bits, is_upper = first_bit - low_bits, slot >= 1 << bits - 1
    middle = select(round.begins_level & is_upper, ~block, block) & (_ONE << middle_bits) - 1
    high = (block >> middle_bits) << round.steps | slot >> low_bits
    return high << first_bit | middle << low_bits | slot & (_ONE << low_bits) - 1


def _take_steps(
    groups: Workgroups,
    precedes: Order,
    boards: Sequence[Value],
    block: int,
    steps: Index,
    first_distance: Scalar,
    first_mirrored: Scalar,
) -> None:
    """A level begins with mirror images, so that every exchange is in one direction."""
    b, size = groups.b, min(max(block // 2 // groups.threads, 1), _LARGEST_BATCH)
    distance, mirrored = (
        b.variable(first_distance, "distance"),
        b.variable(first_mirrored, "mirrored"),
    )
    with b.loop("step", 0, steps):
        groups.barrier()
        apart, start = distance.get(), mirrored.get()
        flipped = b.named(select(apart.eq(start), apart * 2 - 1, apart), "flipped")
        with b.loop("pair", groups.thread, block // 2, size * groups.threads) as first:
            pairs = [(first + n * groups.threads).to(I32) for n in range(size)]
            lows = [b.named(pair * 2 - (pair & apart - 1), "low") for pair in pairs]
            slots = [(low.to(INDEX), (low ^ flipped).to(INDEX)) for low in lows]
            entries = [[[b.load(x, slot) for x in boards] for slot in two] for two in slots]
            for (low, high), (x, y) in zip(slots, entries, strict=True):
                with b.when(y[0].ne(_ABSENT) & precedes(y, x)):
                    _write(groups, boards, low, y)
                    _write(groups, boards, high, x)
        mirrored.set(select(apart.eq(1), start * 2, start))
        distance.set(select(apart.eq(1), start * 2, apart >> 1))
    # PoCL miscompiles a branch that follows a loop of barriers, unless another barrier parts them.
    groups.barrier()


def _write(groups: Workgroups, columns: Sequence[Value], at: Index, entry: Entry) -> None:
    for column, value in zip(columns, entry, strict=True):
        groups.b.store(column, at, value)
