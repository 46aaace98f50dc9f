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

Copy = Callable[[Value, "Interleaved"], None]  # It moves data between a tensor and an array.

_ALIASING_ROW = 8  # A row of a multiple of so many vectors is followed by a gap.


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
            operands.append(self.array("operand", type, *shape))
            copy_in(pointers[tensor], self._in_memory(operands[-1]))
        for tensor, result in zip(op.results, op.problem.trace(self, operands), strict=True):
            if tensor in pointers:
                copy_out(pointers[tensor], self._in_memory(result))

    def _in_memory(self, x: View) -> "Interleaved":
        if isinstance(x.storage, Interleaved):
            return x.storage
        stored = self.array("result", x.type)
        stored.set(x.value)
        return self._in_memory(stored)

    def array(self, name: str, type: ElementType, *shape: int) -> View:
        count, row = places(type, shape), places(type, shape[-1:])
        # At such a stride, the elements of a column would all compete for a few sets of the cache.
        has_gaps = len(shape) == 2 and self.lanes > 1 and row % max(_ALIASING_ROW, self.lanes) == 0
        padded = count + -count % self.lanes + has_gaps * count // max(row, 1)
        pointer = self.dispatch.scratch(type.part, self.width * max(padded, 1), name)
        storage = Interleaved(self, pointer, count, row if has_gaps else None)
        return View.of(storage, type, shape, gap=has_gaps)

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
    count: int  # Each problem has so many real numbers. Whole squares of vectors fit in the array.
    gap_after: int | None  # One place stays empty after each run of so many numbers.

    def address_of(self, n: Index) -> Index:
        return n + n // self.gap_after if self.gap_after else n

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

    def copy_in(tensor: Value, array: Interleaved) -> None:
        for n in t.range(0, array.count):
            array.store(n, t.b.load(tensor, number * array.count + n))

    def copy_out(tensor: Value, array: Interleaved) -> None:
        for n in t.range(0, array.count):
            t.b.store(tensor, number * array.count + n, array.load(n))

    t.emit(op, copy_in, copy_out)
