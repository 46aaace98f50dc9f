"""This schedule runs a sequence as one task, and vectorises each nest that stays a loop.

`codegen/schedules/sequence` writes the kernel, as it does for a GPU.
"""

from itertools import count

from refc.codegen.schedules.body import Body
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.cpu.vectorization import vectorize
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sequence import emit_sequence
from refc.codegen.schedules.sizes import estimated_size
from refc.codegen.schedules.vectors import Point
from refc.dialects.flow import DispatchKind


def emit(dispatch: CpuDispatch, _: object) -> None:
    numbers = count()

    def emit_loops(body: Body) -> None:
        vectors = vectorize(dispatch, body, f"nest{next(numbers)}-")
        # The next nest reads these results at once, and would have to wait for a masked store.
        lanes = min(vectors.lanes, 1 << max(estimated_size(vectors.loop) - 1, 0).bit_length())
        vectors._replace(lanes=lanes).emit(Point(dispatch.b), body)

    emit_sequence(dispatch, emit_loops, dispatch.machine.lanes)


SCHEDULE = Schedule(DispatchKind.SEQUENCE, lambda dispatch: True, emit)
