"""This module partitions workgroups into groups of threads that share a row or a long sum.

Where too few groups would leave a GPU idle, each is split over several workgroups, as split-K does
for a matmul. The tuning choice `team-size` is a group's size, and `pieces` counts its splits.
"""

from refc.codegen.schedules.gpu.access.distribution import CyclicDistribution
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.gpu.hardware import BUSY_THREADS, RESIDENT_THREADS
from refc.codegen.schedules.gpu.rounding import ceil_power_of_two, powers_of_two
from refc.codegen.schedules.sizes import divide_up, is_multiple
from refc.dialects.scalar.expression import (
    ONE,
    TRUE,
    ZERO,
    Index,
    Scalar,
    as_scalar,
    ceil_div,
    clamp,
    maximum,
    minimum,
    select,
)

_SMALLEST_WORKGROUP = 64
_MOST_SPLITS = 1024
# Splitting gains more than its second round costs only if a member's loop has so many trips, and
# the device has room for so many splits.
_FEWEST_TRIPS, _FEWEST_SPLITS = 6, 4


def choose_group_size(dispatch: GpuDispatch, default: int, groups: Index | None = None) -> int:
    """Chooses a group's size, and the workgroup's too if the number of `groups` is given.

    Few groups get small workgroups, so that they spread over more multiprocessors.
    """
    if groups is not None:
        usual = dispatch.gpu.threads
        enough = (groups.known or RESIDENT_THREADS) * default * usual / BUSY_THREADS
        threads = max(ceil_power_of_two(enough, _SMALLEST_WORKGROUP, usual), default)
        most = dispatch.most_threads if default > usual else usual
        dispatch.choose_threads(powers_of_two(1, most), threads)
    default = min(max(default, 1), dispatch.threads)
    return dispatch.choices.pick("team-size", default, powers_of_two(1, dispatch.threads))


class ThreadGroup:
    """The running thread's group, which is one of `count` in the grid, and has `size` members.

    A group's members are neighbouring threads, unless it `is_interleaved` with the workgroup's
    other groups. Without splitting, each member's loop would have `trips` trips. Splitting aims at
    `wanted_threads` in the grid.
    """

    def __init__(
        self,
        dispatch: GpuDispatch,
        size: int,
        count: Index,
        trips: Index,
        is_interleaved: bool = False,
        wanted_threads: int = RESIDENT_THREADS // 2,
    ) -> None:
        self.dispatch, self.size, self.count = dispatch, size, count
        self.is_interleaved, self.in_workgroup = is_interleaved, dispatch.threads // size
        b, fastest = dispatch.b, self.in_workgroup if is_interleaved else size
        low, high = dispatch.thread % fastest, dispatch.thread // fastest
        if fastest == dispatch.threads:
            low, high = dispatch.thread, ZERO
        self.number = b.named(low if is_interleaved else high, "team")  # It is within a workgroup.
        self.member = b.named(high if is_interleaved else low, "member")

        # A block is the groups of one workgroup. Each of its splits is a task.
        self.blocks = ceil_div(count, self.in_workgroup)
        self.splits = self._choose_splits(trips, wanted_threads)
        self.is_split = self.splits > 1
        dispatch.need_tasks(self.blocks * self.splits)
        self.block = b.named(dispatch.task // self.splits, "block")
        self.split = b.named(dispatch.task % self.splits, "piece")
        first = self.split * size + self.member
        self.over_members = CyclicDistribution(b, first, self.splits * size)

    def _choose_splits(self, trips: Index, wanted_threads: int) -> Index:
        if trips.known in (0, 1):
            return ONE
        room = as_scalar(wanted_threads // self.dispatch.threads) // maximum(self.blocks, 1)
        gains = (trips >= _FEWEST_TRIPS) & (room >= _FEWEST_SPLITS)
        splits = select(gains, clamp(minimum(room, trips), 1, _MOST_SPLITS), 1)
        if splits.known is None or trips.known is None:
            return splits
        even = divide_up(trips.known, divide_up(trips.known, splits.known))
        options = powers_of_two(1, min(trips.known, _MOST_SPLITS))
        return as_scalar(self.dispatch.choices.pick("pieces", even, options))

    def need_rounds(self, if_split: int) -> None:
        """Sets the rounds. With no group there is none, so a thread can count on data to read."""
        self.dispatch.rounds = select(self.count > 0, select(self.is_split, if_split, 1), 0)

    def in_round(self, number: int) -> Scalar:
        """Returns whether it is time for that round's work. An unsplit group does all at once."""
        return ~self.is_split | self.dispatch.round.eq(number)

    def global_number(self, number: Index) -> tuple[Index, Scalar]:
        """Returns which of all groups the workgroup's group `number` is, and whether it exists.

        A group past the end repeats the last one, and must store nothing.
        """
        b, found = self.dispatch.b, self.block * self.in_workgroup + number
        if is_multiple(self.count, self.in_workgroup):
            return b.named(found, "place"), TRUE
        return b.named(minimum(found, self.count - 1), "place"), found < self.count
