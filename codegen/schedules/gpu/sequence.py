"""This schedule runs a sequence in a single thread, which is quicker than a launch for each op.

`codegen/schedules/sequence` writes the kernel, as it does for a CPU.
"""

from functools import partial

from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.loop_nest import emit_loops
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sequence import emit_sequence
from refc.codegen.schedules.vectors import Point
from refc.dialects.flow import DispatchKind


def emit(dispatch: GpuDispatch, _: object) -> None:
    dispatch.threads = 1
    emit_sequence(dispatch, partial(emit_loops, Point(dispatch.b)), lambda type: 1)


SCHEDULE = Schedule(DispatchKind.SEQUENCE, lambda dispatch: True, emit)
