"""This pass spells assertions and switches with the ops that other compilers take.

`flow.assert` is refc's own, and IREE 3.14 fails on an `scf.index_switch` that gives tensors:

    flow.assert %ok, "{0} is too large", %n        cf.assert %ok, "? is too large"
    scf.index_switch %n                      ->    scf.if (%n == 0) { ... } else { ... }
      case 0 { ... } default { ... }

Only an input holds the new ops, so a program that has any is read as one again.
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects import flow
from refc.dialects.core.op import walk
from refc.dialects.scalar.expression import captured
from refc.dialects.upstream import cf, scf
from refc.lowering.export import mark_as_input
from refc.lowering.rewriting import Inserter, move_body, replace


def spell_control(module: ModuleOp) -> None:
    """Replaces each `flow.assert` by a `cf.assert`, and each switch by a chain of `scf.if`."""
    for op in walk(module):
        if isinstance(op, flow.Assert):
            message = op.message.format(*"?" * len(op.values))
            Inserter(op).insert(cf.Assert.build(condition=op.condition, msg=message))
            replace(op, [])
            mark_as_input(module)
        elif isinstance(op, scf.IndexSwitch):
            _spell_switch(op)
            mark_as_input(module)


def _spell_switch(op: scf.IndexSwitch) -> None:
    inserter, cases = Inserter(op), op.cases
    rest, *arms = (region.detach_block(0) for region in op.regions)
    for case, arm in zip(cases, arms, strict=True):
        condition = inserter.emit(captured(op.selector).eq(case))
        choice = scf.If.build(*op.result_types, condition=condition, then=arm, otherwise=rest)
        rest = Block([choice, scf.Yield.build(values=choice.results)])
    replace(op, move_body(rest, [], op))
