"""This schedule runs a scan in one pass over its elements, with the rows shared among the tasks.

Vectors lie along the last dimension. If that is the scan's own, each is scanned in its register.
Otherwise a task runs down a chunk of the columns, and keeps their totals in scratch memory:

    y = scan x along j   ->   for i:                                # distributed
                                for j step lanes:
                                  y[i, j : j + lanes] = total + prefixes(x[i, j : j + lanes])
                                  total = y[i, j + lanes - 1]
"""

from refc.codegen.schedules.cpu.tasks import CpuDispatch, column_block
from refc.codegen.schedules.cpu.vectorization import lanes_for, vector_cycles
from refc.codegen.schedules.running_totals import ScanLoops
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sizes import estimated_points, estimated_size, size_of
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects.flow import DispatchKind
from refc.dialects.scalar.expression import ZERO, Index, ceil_div, constant, loops_in, minimum

_MOST_COLUMNS = 1024  # The totals of so many columns stay in the L1 cache.
_STEP_CYCLES = 2  # Each step of a scan pays this for a shuffle, or to load and store its totals.


def emit(dispatch: CpuDispatch, scan: ScanLoops) -> None:
    body, lanes = scan.body, lanes_for(scan.body, dispatch.machine)
    length = constant(scan.op.period) if scan.op.period else size_of(scan.axis)
    if body.parallel and max(loops_in(body.parallel[-1])) > scan.op.dimension:
        _emit_columns(dispatch, scan, length, lanes)
        return
    cycles = ceil_div(length, lanes) * _cycles(scan, scan.axis, lanes, lanes.bit_length())
    with dispatch.distribute([*map(size_of, body.parallel), scan.runs], cycles) as (*index, run):
        scan.along_row(*scan.run(Point(dispatch.b).at(body.parallel, index), run), lanes)


def _emit_columns(dispatch: CpuDispatch, scan: ScanLoops, length: Index, lanes: int) -> None:
    *outer, across = scan.body.parallel
    # Columns are cut only as finely as the threads need, since long rows are quicker to load.
    width, rows = estimated_size(across), estimated_points(outer) * (scan.runs.known or 1)
    chunk = column_block(width, rows, _MOST_COLUMNS, dispatch.threads)
    totals = [dispatch.scratch(type, chunk, "totals") for type in scan.types * 2]
    counts = [*map(size_of, outer), scan.runs, ceil_div(size_of(across), chunk)]
    cycles = length * (chunk // lanes * _cycles(scan, across, lanes, 1))
    with dispatch.distribute(counts, cycles) as (*index, run, number):
        columns = Span(number * chunk, minimum(chunk, size_of(across) - number * chunk))
        point, span = scan.run(Point(dispatch.b).at(outer, index), run)
        scan.down_columns(point, span, across, columns, lanes, totals)


def _cycles(scan: ScanLoops, loop: Index, lanes: int, steps: int) -> int:
    """Estimates the cycles of one vector, which goes through the scan's body `steps` times."""
    step = _STEP_CYCLES + vector_cycles(scan.body.steps, ZERO, lanes)
    return round(steps * step + vector_cycles([*scan.body.initial, *scan.body.stored], loop, lanes))


SCHEDULE = Schedule(DispatchKind.SCAN, ScanLoops, emit)
