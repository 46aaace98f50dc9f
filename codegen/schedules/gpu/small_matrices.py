"""This schedule gives each thread one problem of a routine on small matrices.

The threads' arrays are interleaved in scratch memory, so neighbouring threads touch neighbouring
addresses at each step of the routine:

    for n in batch:                     each thread n:
      lu[n] = getrf(a[n])       ->        x[i, j, n] = a[n, i, j]
                                          getrf(x[:, :, n])
                                          lu[n, i, j] = x[i, j, n]
"""

from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.lockstep import Lockstep, count_of, emit_one_problem, match
from refc.codegen.schedules.selection import Schedule
from refc.dialects.flow import DispatchKind
from refc.dialects.linalg import SmallMatrices
from refc.dialects.scalar.expression import ceil_div

_THREADS = 64  # Small workgroups spread even a modest batch over many multiprocessors.


def emit(dispatch: GpuDispatch, op: SmallMatrices) -> None:
    dispatch.choose_threads(default=_THREADS)
    count, number = count_of(op), dispatch.b.named(dispatch.global_thread, "number")
    dispatch.need_tasks(ceil_div(count, dispatch.threads))
    with dispatch.b.when(number < count):
        emit_one_problem(Lockstep(dispatch, 1, count, number), op, number)


SCHEDULE = Schedule(DispatchKind.MATRICES, match, emit)
