"""The schedule for sort: a bitonic network over each row's positions, with ties broken by position.

A short row is sorted by one workgroup in shared memory. For a long one, each step is a round.
"""

from refc.codegen.schedules.body import Store, addressed, element_of_buffer
from refc.codegen.schedules.gpu.runs import Runs
from refc.codegen.schedules.gpu.workgroups import Workgroups, power_of_two
from refc.codegen.schedules.vectors import Point
from refc.dialects import linalg
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, INDEX
from refc.dialects.linalg.nest import loops_over
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Index,
    Scalar,
    ceil_div,
    maximum,
    minimum,
    select,
)
from refc.dialects.tensor import sizes_of

_LONGEST_SHARED = 4096


class _Network:
    """`order` holds, from `start` on, the positions of one row's elements."""

    def __init__(
        self, groups: Workgroups, op: linalg.Sort, order: Value, start: Index, row: Index
    ) -> None:
        self.groups, self.b, self.op, self.order, self.start = groups, groups.b, op, order, start
        self.index = loops_over(sizes_of(op.ins[0]))
        self.length, self.along = sizes_of(op.ins[0])[op.dimension], self.index[op.dimension]
        [self.row] = _rows(op).at(Point(self.b), row)

    def begin(self, k: Index) -> None:
        self.b.store(self.order, self.start + k, k.to(I32))

    def pattern(self, step: Index) -> tuple[Index, Index]:
        """The distance within a step's pairs, and the bits in which their two positions differ."""
        level, rest = self.b.variable(1, "level"), self.b.variable(step, "rest")
        with self.b.as_long_as(lambda: rest.get() >= level.get()):
            rest.set(rest.get() - level.get())
            level.set(level.get() + 1)
        distance = self.b.named(ONE << (level.get() - rest.get() - 1), "distance")
        # A level begins by pairing mirror images, so that every exchange is in one direction.
        return distance, self.b.named(select(rest.get().eq(0), 2 * distance - 1, distance), "bits")

    def exchange(self, pair: Index, distance: Index, bits: Index) -> None:
        b = self.b
        low = b.named(2 * pair - (pair & (distance - 1)), "low")
        high = b.named(low ^ bits, "high")
        with b.when(high < self.length):
            x, y = (b.load(self.order, self.start + k) for k in (low, high))
            earlier, later = self._elements(minimum(x, y)), self._elements(maximum(x, y))
            [overtakes] = self.row.evaluate(
                addressed(self.groups, [self.op.precedes(later, earlier)])
            )
            with b.when(overtakes ^ (x > y)):
                b.store(self.order, self.start + low, y)
                b.store(self.order, self.start + high, x)

    def end(self, k: Index) -> None:
        places = [element_of_buffer(self.groups, result, self.index) for result in self.op.results]
        values = self._elements(self.b.load(self.order, self.start + k))
        self.row.at([self.along], [k]).store(list(map(Store, places, values)))

    def _elements(self, position: Scalar) -> list[Scalar]:
        sources = [element_of_buffer(self.groups, value, self.index) for value in self.op.ins]
        return self.row.at([self.along], [position.to(INDEX)]).evaluate(sources)


def _rows(op: linalg.Sort) -> Runs:
    loops = loops_over(sizes_of(op.ins[0]))
    return Runs(tuple(x for d, x in enumerate(loops) if d != op.dimension and x is not ZERO))


def emit(groups: Workgroups, op: linalg.Sort) -> None:
    groups.choose_threads()
    length = sizes_of(op.ins[0])[op.dimension]
    levels = sum(((length > 2**n).to(INDEX) for n in range(31)), ZERO)
    steps = levels * (levels + 1) // 2
    if length.known is not None and length.known <= _LONGEST_SHARED:
        _within_workgroups(groups, op, length.known, steps)
    else:
        _in_rounds(groups, op, length, steps)


def _within_workgroups(groups: Workgroups, op: linalg.Sort, length: int, steps: Index) -> None:
    b, pairs = groups.b, power_of_two(length, 2, _LONGEST_SHARED) // 2
    size = min(pairs, groups.threads)  # of a row's team
    teams, rows = groups.threads // size, _rows(op).count
    groups.need_tasks(ceil_div(rows, teams))
    team, member = groups.thread // size, groups.thread % size
    row = b.named(groups.task * teams + team, "row")
    order = groups.shared(I32, teams * 2 * pairs, "order")
    network = _Network(groups, op, order, team * 2 * pairs, row)

    with b.loop("k", member, length, size) as k:
        network.begin(k)
    groups.barrier()
    with b.loop("step", 0, steps) as step:
        pattern = network.pattern(step)
        with b.when(row < rows), b.loop("pair", member, pairs, size) as pair:
            network.exchange(pair, *pattern)
        groups.barrier()
    with b.when(row < rows), b.loop("k", member, length, size) as k:
        network.end(k)


def _in_rounds(groups: Workgroups, op: linalg.Sort, length: Index, steps: Index) -> None:
    b, count = groups.b, _rows(op).count * length
    groups.need_tasks(ceil_div(count, groups.threads))
    groups.rounds, order = steps + 2, groups.scratch(I32, count, "order")
    number = b.named(groups.task * groups.threads + groups.thread, "number")
    with b.when(number < count):
        row, k = b.named(number // length, "row"), b.named(number % length, "k")
        network = _Network(groups, op, order, number - k, row)
        with b.when(groups.round.eq(0)):
            network.begin(k)
        with b.when((groups.round > 0) & (groups.round <= steps)):
            network.exchange(k, *network.pattern(groups.round - 1))
        with b.when(groups.round > steps):
            network.end(k)
