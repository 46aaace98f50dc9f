"""This schedule runs a scan with one thread for each row.

`expand-scans` leaves a GPU no scan, so this serves only where that pass is switched off, and for
flow IR that was made for a CPU.

    y = scan x along j   ->   i = the thread's number
                              for j:
                                y[i, j] = total = total + x[i, j]
"""

from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.running_totals import ScanLoops
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import points_in
from refc.codegen.schedules.vectors import Point
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import ceil_div


def emit(dispatch: GpuDispatch, scan: ScanLoops) -> None:
    b, loops, thread = dispatch.b, scan.body.parallel, dispatch.global_thread
    count = points_in(loops) * scan.runs
    dispatch.need_tasks(ceil_div(count, dispatch.threads))
    with b.when(thread < count):
        point = Point(b).at_position(loops, thread // scan.runs)
        scan.along_row(*scan.run(point, thread % scan.runs), 1)


SCHEDULE = Schedule(DispatchKind.SCAN, ScanLoops, emit)
