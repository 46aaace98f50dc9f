"""This module splits a loop that may run for long into rounds of a bounded number of steps.

A kernel cannot be interrupted, so it runs one round, and the host runs the loop over the rounds:

    while (%x) {                    while (%x, %more = true) { %more }
      test %x              ->       do {
    } do {                            %y, %n = while (%x, %n = 0) { test %x and %n < 1000 }
      yield f(%x)                              do { yield f(%x), %n + 1 }
    }                                 yield %y, %n == 1000
                                    }

The host advances the loop's counters itself. If they alone end the loop, it also knows how many
steps a round takes, and so never waits for a device.
"""

from xdsl.ir import Block

from refc.dialects.core.op import last_op
from refc.dialects.core.types import BOOL, I32, TensorType
from refc.dialects.scalar.expression import TRUE, Scalar, captured, constant
from refc.dialects.upstream import scf
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.tensor import dynamic_sizes
from refc.lowering.flow.sequences.trip_counts import step_of, steps_left
from refc.lowering.linalg.builder.nests import emit_tie
from refc.lowering.rewriting import Inserter, move_before, rebuild, replace


def strip_mine(loop: scf.While, steps: int) -> scf.While:
    """Splits `loop` into rounds of at most `steps`, and returns the loop that runs one round."""
    types, ahead = [*loop.result_types, BOOL], Inserter(loop)
    before, after = Block(arg_types=types), Block(arg_types=types)
    before.add_op(scf.Condition.build(values=[before.args[-1], *before.args]))
    after.add_op(end := scf.Yield.build(values=[]))
    inits = [*loop.inits, ahead.emit(TRUE)]
    rounds = ahead.insert(scf.While.build(*types, inits=inits, before=before, after=after))
    for old, new in zip(loop.results, rounds.results, strict=False):
        old.replace_all_uses_with(new)

    inside, counted = Inserter(end), steps_left(loop, after.args, steps)
    strides = [step_of(loop, n) for n in range(len(loop.inits))]
    loop.operands = [
        emit_tie(inside, x, dynamic_sizes(init)) if isinstance(x.type, TensorType) else x
        for x, init in zip(after.args, loop.inits, strict=False)
    ]
    move_before([loop], end)
    one_round = limit_steps(loop, steps)
    taken = captured(one_round.results[-1]) if counted is None else counted
    values = [
        inside.emit(captured(old) + taken.to(captured(old).type) * stride) if stride else new
        for old, new, stride in zip(after.args, one_round.results, strides, strict=False)
    ]
    end.operands = [*values, inside.emit(taken.eq(steps))]
    return one_round


def limit_steps(loop: scf.While, steps: int, runs: Scalar = TRUE) -> scf.While:
    """Has the loop end after `steps`, or at once unless it `runs`. Its last result counts them."""
    tested, counted = (captured(x.insert_arg(I32, len(x.args))) for x in loop.blocks)
    test, end = map(last_op, loop.blocks)
    goes_on = expression_of(test.operands[0]) & (tested < steps) & runs
    test.operands = [Inserter(test).emit(goes_on), *loop.before.args]
    end.operands = [*end.operands, Inserter(end).emit(counted + 1)]
    inits = [*loop.inits, Inserter(loop).emit(constant(0, I32))]
    new = rebuild(loop, inits, loop.before.arg_types)
    assert isinstance(new, scf.While)
    replace(loop, new.results[:-1])
    return new
