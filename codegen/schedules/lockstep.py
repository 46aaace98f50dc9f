"""This module traces a routine on small matrices into a kernel, for one problem in each lane.

Every array of the routine lies in scratch memory with the problems as its last dimension. So an
element is a contiguous vector on a CPU, and a coalesced access on a GPU. The lanes run in lockstep:

    with t.when(x[i] < 0):              mask = x[i, :] < 0
        x[i] = -x[i]            ->      if any(mask):
                                          x[i, :] = select(mask, -x[i, :], x[i, :])
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from refc.codegen.builder import KernelBuilder, Variable
from refc.codegen.schedules.dispatch import Dispatch
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, ElementType
from refc.dialects.linalg import SmallMatrices
from refc.dialects.linalg.routines.tracer import Position, Storage, Tracer, View, places
from refc.dialects.scalar.expression import (
    TRUE,
    Index,
    Scalar,
    as_scalar,
    constant,
    select,
)
from refc.dialects.upstream.tensor import sizes_of

# Such a function moves so many numbers of each problem between a tensor and an array.
Copy = Callable[[Value, "Interleaved", int], None]


def match(dispatch: Dispatch) -> SmallMatrices:
    return next(op for op in dispatch.ops if isinstance(op, SmallMatrices))


def count_of(op: SmallMatrices) -> Index:
    return sizes_of(op.ins[0])[0]


@dataclass(eq=False)
class Lockstep(Tracer):
    """Traces `lanes` problems, from number `first` on, of the `width` that share the scratch."""

    dispatch: Dispatch
    lanes: int
    width: Index
    first: Index
    mask: Scalar = TRUE

    @property
    def b(self) -> KernelBuilder:
        return self.dispatch.b

    def emit(self, op: SmallMatrices, copy_in: Copy, copy_out: Copy) -> None:
        """Emits the routine between the copies of its operands and of the results that are used."""
        pointers, operands = self.dispatch.pointers, []
        for tensor, (type, shape, _) in zip(op.ins, op.problem.operands, strict=True):
            storage = self.allocate("operand", type.part, places(type, shape))
            copy_in(pointers[tensor], storage, places(type, shape))
            operands.append(View.of(storage, type, shape))
        for tensor, result in zip(op.results, op.problem.trace(self, operands), strict=True):
            if tensor in pointers:
                copy_out(
                    pointers[tensor], self._in_memory(result), places(result.type, result.shape)
                )

    def _in_memory(self, x: View) -> "Interleaved":
        if isinstance(x.storage, Interleaved):
            return x.storage
        storage = self.allocate("result", x.type, 1)
        storage.store(constant(0), x.value)
        return storage

    def allocate(self, name: str, type: ElementType, count: int) -> "Interleaved":
        padded = count + -count % self.lanes  # A copy moves whole squares of vectors.
        return Interleaved(self, self.dispatch.scratch(type, self.width * max(padded, 1), name))

    def registers(self, name: str, initial: Sequence[Scalar]) -> Storage:
        return _Registers(self, [self.b.variable(x, name, self.lanes) for x in initial], self.mask)

    def range(self, start: Position, stop: Position) -> Iterator[Index]:
        length = (as_scalar(stop) - start).known
        if length is None or length > 0:
            with self.b.loop("k", start, stop) as counter:
                yield counter

    @contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        outer = self.mask
        if self.b.lanes(condition) > 1:
            self.mask = outer & condition
            condition = self.b.across_lanes("or", self.mask)
        with self.b.when(condition):
            yield
        self.mask = outer

    @contextmanager
    def until(self, is_done: Callable[[], Scalar], limit: int) -> Iterator[None]:
        b = self.b
        steps = b.variable(constant(0, I32), "steps")
        with b.while_loop(lambda: b.across_lanes("or", ~is_done()) & (steps.get() < limit)):
            yield
            steps.set(steps.get() + 1)


@dataclass(frozen=True)
class Interleaved:
    """An array in scratch memory, which holds each element for all problems side by side."""

    t: Lockstep
    pointer: Value

    def load(self, address: Index) -> Scalar:
        return self.t.b.load(self.pointer, address * self.t.width + self.t.first, self.t.lanes)

    def store(self, address: Index, value: Scalar) -> None:
        t = self.t
        value = value if t.mask is TRUE else select(t.mask, value, self.load(address))
        t.b.store(self.pointer, address * t.width + t.first, value, t.lanes)


@dataclass(frozen=True)
class _Registers:
    t: Lockstep
    variables: list[Variable]
    mask: Scalar  # The variables were declared under this mask, so no other lane will read them.

    def load(self, address: Index) -> Scalar:
        return self.variables[address.known or 0].get()

    def store(self, address: Index, value: Scalar) -> None:
        if self.t.mask is not self.mask:
            value = select(self.t.mask, value, self.load(address))
        self.variables[address.known or 0].set(value)


def emit_one_problem(t: Lockstep, op: SmallMatrices, number: Index) -> None:
    """Emits the routine for a tracer of one lane, which works on the problem of that number."""

    def copy_in(tensor: Value, array: Interleaved, count: int) -> None:
        for n in t.range(0, count):
            array.store(n, t.b.load(tensor, number * count + n))

    def copy_out(tensor: Value, array: Interleaved, count: int) -> None:
        for n in t.range(0, count):
            t.b.store(tensor, number * count + n, array.load(n))

    t.emit(op, copy_in, copy_out)
