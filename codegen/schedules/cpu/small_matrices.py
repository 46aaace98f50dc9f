"""This schedule runs a routine on small matrices with one problem in each lane of a vector.

A small matrix has too little parallelism of its own to fill a vector, but a batch has plenty. A
task transposes a vector's worth of problems into its scratch memory, where they stay in the cache
while the routine runs:

    for n in batch:                     for n in batch step lanes:          # distributed
      lu[n] = getrf(a[n])       ->        x[i, j, :] = a[n : n + lanes, i, j]
                                          getrf(x), on vectors
                                          lu[n : n + lanes, i, j] = x[i, j, :]
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from refc.codegen.schedules.cpu.squares import transpose_square
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.lockstep import (
    Interleaved,
    Lockstep,
    count_of,
    emit_one_problem,
    match,
)
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.vectors import first_lanes
from refc.dialects.core.op import Value
from refc.dialects.flow import DispatchKind
from refc.dialects.kernel import pointee
from refc.dialects.linalg import SmallMatrices
from refc.dialects.scalar.expression import TRUE, ZERO, Index, Scalar, ceil_div, constant, minimum

_CYCLES_PER_ELEMENT = 20  # The copies and the divisions take about this long for each element.
_ITERATION_FACTOR = 10  # A routine that iterates takes about so many times as long as the others.


def emit(dispatch: CpuDispatch, op: SmallMatrices) -> None:
    count, lanes = count_of(op), dispatch.machine.lanes(op.problem.type.part)
    while count.known is not None and lanes >= 2 * max(count.known, 1):
        lanes //= 2
    t = Lockstep(dispatch, lanes, constant(lanes), ZERO)
    with dispatch.distribute([ceil_div(count, lanes)], _cycles(op)) as [group]:
        if lanes == 1:
            emit_one_problem(t, op, group)
        else:
            copies = _Copies(t, group * lanes, count - 1)
            t.emit(op, copies.copy_in, copies.copy_out)


def _cycles(op: SmallMatrices) -> int:
    problem = op.problem
    elements = sum(map(math.prod, problem.shapes))
    cycles = elements * (_CYCLES_PER_ELEMENT + min(problem.shapes[0]))
    return cycles * (_ITERATION_FACTOR if problem.routine.iterates else 1)


@dataclass(frozen=True)
class _Copies:
    """Transposes the problems from `first` on, a square at a time.

    The lanes past the end of the batch repeat the `last` problem, so they need no mask.
    """

    t: Lockstep
    first: Index
    last: Index

    def copy_in(self, tensor: Value, array: Interleaved) -> None:
        b, lanes = self.t.b, self.t.lanes
        square = self.t.dispatch.scratch(pointee(tensor), lanes * lanes, "square")
        with b.loop("start", 0, array.count, lanes) as start:
            vectors = b.offset(array.pointer, array.address_of(start) * lanes)
            for row, address, mask in self._rows(start, array.count):
                b.store(square, row * lanes, b.load(tensor, address, lanes, mask), lanes)
            transpose_square(b, lanes, square, vectors, lanes)

    def copy_out(self, tensor: Value, array: Interleaved) -> None:
        b, lanes = self.t.b, self.t.lanes
        square = self.t.dispatch.scratch(pointee(tensor), lanes * lanes, "square")
        with b.loop("start", 0, array.count, lanes) as start:
            vectors = b.offset(array.pointer, array.address_of(start) * lanes)
            transpose_square(b, lanes, vectors, square, lanes)
            for row, address, mask in self._rows(start, array.count):
                b.store(tensor, address, b.load(square, row * lanes, lanes), lanes, mask)

    def _rows(self, start: Index, count: int) -> Iterator[tuple[Index, Index, Scalar]]:
        """Opens a loop over a square's rows. Yields the address and the mask of each problem."""
        lanes = self.t.lanes
        mask = first_lanes(lanes, count - start) if count % lanes else TRUE
        with self.t.b.loop("row", 0, lanes) as row:
            yield row, minimum(self.first + row, self.last) * count + start, mask


SCHEDULE = Schedule(DispatchKind.MATRICES, match, emit)
