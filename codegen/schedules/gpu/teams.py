"""Threads of a workgroup that reduce together: each takes a share, then they merge their totals."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from refc.codegen.builder import Variable
from refc.codegen.schedules.accumulation import combined
from refc.codegen.schedules.body import Body
from refc.codegen.schedules.gpu.runs import Runs, contiguous_last
from refc.codegen.schedules.gpu.workgroups import Workgroups
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.op import Value
from refc.dialects.core.types import F32, I32, ElementType
from refc.dialects.linalg.identities import identity
from refc.dialects.linalg.nest import accumulators, combiners
from refc.dialects.scalar.expression import Index, Scalar, apply

_FAN_IN = 16  # totals that one thread merges


def ordered_runs(body: Body) -> Runs:
    return Runs.widest(contiguous_last(body.ordered, body.steps), body.steps)


def parts_of(body: Body) -> list[tuple[str, Scalar]]:
    """Each accumulator's primitive and term. There are none if the order matters."""
    return (combiners(body.steps) or []) if body.ordered else []


def conclude(point: Point, body: Body, totals: Sequence[Scalar]) -> None:
    """Adds the initial values, and runs the epilogue."""
    triples = zip(parts_of(body), point.evaluate(body.initial), totals, strict=True)
    results = [apply(primitive, first, total) for (primitive, _), first, total in triples]
    point.at(accumulators([x.type for x in results]), results).store(body.stores)


class Team:
    """A workgroup is some teams of `size`. Neighbours are in one team, unless `is_spread`."""

    def __init__(self, groups: Workgroups, size: int, is_spread: bool = False) -> None:
        self.groups, self.b, self.size = groups, groups.b, size
        self.count = groups.threads // size
        fastest = self.count if is_spread else size
        low, high = groups.thread % fastest, groups.thread // fastest
        self.number = self.b.named(low if is_spread else high, "team")
        self.member = self.b.named(high if is_spread else low, "member")
        self._distance = self.count if is_spread else 1  # between the threads of two members
        self._boards: dict[tuple[int, ElementType], Value] = {}

    def fresh(self, body: Body) -> list[Variable]:
        return [self.b.variable(identity(op, term.type), "total") for op, term in parts_of(body)]

    def add_up(
        self, point: Point, body: Body, totals: list[Variable], runs: Runs, span: Sequence[Index]
    ) -> None:
        """Takes in this member's share of the ordered `runs`, from the start to the stop."""
        parts, (start, stop) = parts_of(body), span
        terms = [term for _, term in parts]
        with self.b.loop("k", start + self.member, stop, self.size) as k:
            for here in runs.at(point, k, terms):
                for (op, _), total, term in zip(parts, totals, here.evaluate(terms), strict=True):
                    total.set(combined(op, total.get(), term))

    @contextmanager
    def merged(
        self, body: Body, totals: list[Variable], is_active: Scalar
    ) -> Iterator[list[Scalar]]:
        """Opens a branch for the first member of each active team, with the team's totals.

        Every thread of the workgroup must come here.
        """
        b, thread, members = self.b, self.groups.thread, self.size
        parts = parts_of(body)
        boards = [self._board(n, term.type) for n, (_, term) in enumerate(parts)]
        while members > 1:
            with b.when(self.member < members):
                for (board, held), total in zip(boards, totals, strict=True):
                    b.store(board, thread, total.get().to(held))
            self.groups.barrier()
            # Those who go on read only the slots of those who stop, so one barrier a level will do.
            before, members = members, max(members // _FAN_IN, 1)
            with b.when(self.member < members), b.loop("other", members, before, members) as other:
                for (op, term), (board, _), total in zip(parts, boards, totals, strict=True):
                    theirs = b.load(board, thread + other * self._distance).to(term.type)
                    total.set(apply(op, total.get(), theirs))
        with b.when(is_active & self.member.eq(0)):
            yield [total.get() for total in totals]

    def _board(self, number: int, type: ElementType) -> tuple[Value, ElementType]:
        """Shared memory with a slot for each thread, and the type that it holds."""
        held = type if type.bits >= 32 else F32 if type.is_float else I32
        if (number, held) not in self._boards:
            self._boards[number, held] = self.groups.shared(held, self.groups.threads, "totals")
        return self._boards[number, held], held
