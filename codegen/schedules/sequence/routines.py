"""This module emits a routine on small matrices, such as LU, inside a sequence."""

from refc.codegen.schedules.lockstep import Lockstep, count_of, emit_one_problem
from refc.codegen.schedules.sequence.storage import Storage
from refc.dialects.linalg.routines.op import SmallMatrices
from refc.dialects.scalar.expression import ONE, ZERO


def emit_routine(storage: Storage, op: SmallMatrices) -> None:
    """Runs the routine on one problem after another, all in the same scratch memory."""
    for value in op.ins:
        storage.give_pointer(value)
    for result in op.results:
        storage.hold(result, storage.new_buffer(result, op))
    with storage.b.loop("problem", 0, count_of(op)) as number:
        emit_one_problem(Lockstep(storage.dispatch, 1, ONE, ZERO), op, number)
