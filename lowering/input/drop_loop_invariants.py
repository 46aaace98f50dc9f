"""Lets a loop read from outside the values that it carries but never changes.

JAX passes everything that a loop reads through its state, weights included. A carried value needs
storage of its own and hides that it is a constant, so such values are better used directly.

    while (%i = %zero, %v = %weights) {          while (%i = %zero) {
      %j = f(%i, %v)                       ->      %j = f(%i, %weights)
      return %j, %v }                              return %j }
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import stablehlo
from refc.dialects.core.op import last_op, walk, yielded
from refc.lowering.rewriting import rebuild, replace


def drop_loop_invariants(module: ModuleOp) -> None:
    """Lets a loop read from outside what it carries unchanged, as JAX's loops do weights."""
    for op in reversed(walk(module)):
        if isinstance(op, stablehlo.While):
            _drop(op)


def _drop(op: stablehlo.While) -> None:
    inits, blocks, steps = op.inits, op.blocks, yielded(op.body)
    changing = [
        n
        for n, argument in enumerate(op.body.args)
        if steps[n] is not argument or inits[n].type != op.result_types[n]
    ]
    last_op(op.body).operands = [steps[n] for n in changing]
    for block in blocks:
        for n, argument in enumerate(block.args):
            if n not in changing:
                argument.replace_all_uses_with(inits[n])
                block.erase_arg(argument)
    loop = rebuild(op, [inits[n] for n in changing], [op.result_types[n] for n in changing])
    results = dict(zip(changing, loop.results, strict=True))
    replace(op, [results.get(n, init) for n, init in enumerate(inits)])
