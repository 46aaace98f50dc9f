"""This module emits one group's reduction, from its members' partial totals to the whole.

Totals are merged first within a subgroup, by butterfly shuffles, and then between subgroups,
through shared memory. The splits of a group leave theirs in scratch memory, and the group merges
those in a later round.
"""

from collections.abc import Sequence

from refc.codegen.builder import Variable
from refc.codegen.schedules.gpu.access.coalescing import IterationSpace
from refc.codegen.schedules.gpu.access.vectorization import preload
from refc.codegen.schedules.gpu.reduction.dequantization import with_fast_conversions
from refc.codegen.schedules.gpu.reduction.thread_groups import ThreadGroup
from refc.codegen.schedules.gpu.rounding import log2
from refc.codegen.schedules.reducers import Reducer, Totals
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.op import Value
from refc.dialects.scalar.expression import ONE, TRUE, ZERO, Index, Scalar, constant, select

_FAN_IN = 16  # One thread merges at most so many totals from shared memory.


def _get(variables: Sequence[Variable]) -> Totals:
    return [variable.get() for variable in variables]


def _set(variables: Sequence[Variable], totals: Totals) -> None:
    for variable, total in zip(variables, totals, strict=True):
        variable.set(total)


class GroupReduction:
    """A group's reduction to `results` results at once. A split group takes its steps in `round`.

    Every thread of the workgroup must reach `all_reduce` or `publish`, since they have barriers.
    In the methods, `number` picks one of the workgroup's groups, and `n` one of its results.
    """

    def __init__(
        self, group: ThreadGroup, reducer: Reducer, results: int = 1, round: int = 0
    ) -> None:
        self.group, self.dispatch, self.b = group, group.dispatch, group.dispatch.b
        self.reducer, self.results, self.round = reducer, results, round
        self._partials = [self._variables(reducer.identity) for _ in range(results)]
        self._shared: list[Value] = []
        self._scratch: list[Value] = []
        if group.splits is not ONE:
            groups = group.splits * group.blocks * group.in_workgroup
            slots = select(group.is_split, groups * results, 0)
            self._scratch = [
                self.dispatch.scratch(x.type, slots, "partial") for x in reducer.identity
            ]

        # Members are `_spacing` threads apart, so one subgroup holds `_lanes` of them.
        self._spacing = group.in_workgroup if group.is_interleaved else 1
        self._lanes = max(min(group.size, self.dispatch.subgroup // self._spacing), 1)
        self.subgroups = group.size // self._lanes  # The group spans so many.
        self._subgroup = group.member // self._lanes
        self._is_first_lane = (group.member % self._lanes).eq(0)

    def _variables(self, totals: Totals) -> list[Variable]:
        return [self.b.variable(x, "total") for x in totals]

    # Within a thread

    def accumulate(
        self,
        tile: Sequence[Point],
        steps: IterationSpace,
        unroll: int,
        reuses: bool = False,
        backwards: bool = False,
    ) -> None:
        """Takes this member's share of the steps, for each result of the tile."""
        b, reducer = self.b, self.reducer
        with self.group.over_members.unrolled_loop(unroll, steps.count, backwards) as iterations:
            points = [x for i in iterations for at in tile for x in steps.points(at, i.number)]
            loaded = iter(preload(points, reducer.terms, reuses))
            totals = list(map(_get, self._partials))
            for iteration in iterations:
                for n, before in enumerate(totals):
                    after = before
                    for _ in range(steps.width):
                        after = reducer.step(after, self._terms_at(next(loaded)))
                    pairs = zip(after, before, strict=True)
                    totals[n] = [b.named(select(iteration.is_inside, *x), "total") for x in pairs]
            for partial, total in zip(self._partials, totals, strict=True):
                _set(partial, total)

    def _terms_at(self, point: Point) -> Sequence[Scalar]:
        terms = point.evaluate(self.reducer.terms)
        if self.dispatch.gpu.converts_slowly:
            return with_fast_conversions(terms, opaque_zero=self.dispatch.task < 0)
        return terms

    # Between workgroups

    def store_split(self, number: Index, n: Index, totals: Totals, condition: Scalar) -> None:
        """Keeps this split's totals in scratch memory, for the later rounds."""
        if self._scratch:
            with self.b.when(self.group.is_split & self.dispatch.round.eq(self.round) & condition):
                for array, total in zip(self._scratch, totals, strict=True):
                    self.b.store(array, self._scratch_slot(self.group.split, number, n), total)

    def load_splits(self, is_needed: Scalar = TRUE) -> None:
        """In the later rounds, merges this member's share of what the splits stored."""
        b, group = self.b, self.group
        if not self._scratch:
            return
        with (
            b.when((self.dispatch.round > self.round) & is_needed),
            b.loop("other", group.member, group.splits, group.size) as split,
        ):
            for n, partial in enumerate(self._partials):
                slot = self._scratch_slot(split, group.number, constant(n))
                so_far, stored = _get(partial), [b.load(array, slot) for array in self._scratch]
                _set(partial, self.reducer.merge(so_far, stored))

    def _scratch_slot(self, split: Index, number: Index, n: Index) -> Index:
        group = self.group
        return (
            (split * group.blocks + group.block) * self.results + n
        ) * group.in_workgroup + number

    # Within a workgroup

    def all_reduce(self) -> list[Totals]:
        """Returns the totals of each result, which are the same in all members."""
        group, results = self.group, list(map(constant, range(self.results)))
        if self.subgroups > self._lanes:
            self.publish()
            return [self.published(group.number, n) for n in results]
        totals = self._subgroup_totals()
        if self.subgroups == 1:
            return totals
        # Each subgroup has a lane for every subgroup's totals, and so merges them all for itself.
        self._share(totals)
        shared = [self._load(group.number, n, group.member % self.subgroups) for n in results]
        return self._butterfly(shared, self.subgroups)

    def publish(self) -> None:
        """Leaves the totals in shared memory, where any thread may ask what is `published`."""
        self._share(self._subgroup_totals())
        if self.subgroups > _FAN_IN:
            # A thread that merges reads only its own slot, and slots that nobody writes now.
            merges = self._is_first_lane & (self._subgroup < _FAN_IN)
            with self.b.when(merges), self.b.loop("result", 0, self.results) as n:
                merged = self._merge(self.group.number, n, self._subgroup, self.subgroups, _FAN_IN)
                self._store(n, merged)
            self.dispatch.barrier()

    def published(self, number: Index, n: Index) -> Totals:
        return self._merge(number, n, ZERO, min(self.subgroups, _FAN_IN), 1)

    def _subgroup_totals(self) -> list[Totals]:
        return self._butterfly(list(map(_get, self._partials)), self._lanes)

    def _butterfly(self, totals: list[Totals], lanes: int) -> list[Totals]:
        for level in range(log2(lanes)):
            distance = self._spacing << level
            theirs = [[self.dispatch.shuffle_xor(x, distance) for x in own] for own in totals]
            totals = list(map(self.reducer.merge, totals, theirs))
        return totals

    def _share(self, totals: Sequence[Totals]) -> None:
        slots = self.results * self.group.in_workgroup * self.subgroups
        self._shared = [
            self.dispatch.shared(x.type, slots, "totals") for x in self.reducer.identity
        ]
        with self.b.when(self._is_first_lane):
            for n, values in enumerate(totals):
                self._store(constant(n), values)
        self.dispatch.barrier()

    def _store(self, n: Index, values: Totals) -> None:
        for array, value in zip(self._shared, values, strict=True):
            self.b.store(array, self._slot(self.group.number, n, self._subgroup), value)

    def _load(self, number: Index, n: Index, subgroup: Index) -> Totals:
        return [self.b.load(array, self._slot(number, n, subgroup)) for array in self._shared]

    def _slot(self, number: Index, n: Index, subgroup: Index) -> Index:
        """Orders the slots as the threads that write them, so that there is no bank conflict."""
        groups = self.group.in_workgroup
        if self.group.is_interleaved:
            return (n * self.subgroups + subgroup) * groups + number
        return (n * groups + number) * self.subgroups + subgroup

    def _merge(self, number: Index, n: Index, first: Index, stop: int, step: int) -> Totals:
        """Merges the shared totals of subgroup `first + k`, for each k in range(0, stop, step)."""
        if stop == 1:
            return self._load(number, n, first)
        held = self._variables(self._load(number, n, first))
        with self.b.loop("part", step, stop, step) as k:
            _set(held, self.reducer.merge(_get(held), self._load(number, n, first + k)))
        return _get(held)
