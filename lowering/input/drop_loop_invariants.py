"""Values that a loop carries but never changes."""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import stablehlo
from refc.dialects.core.op import last_op, walk, yielded
from refc.lowering.rewriting import Inserter, replace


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
    cond, body = (region.detach_block(0) for region in op.regions)
    types = [op.result_types[n] for n in changing]
    loop = stablehlo.While.build(*types, inits=[inits[n] for n in changing], cond=cond, body=body)
    results = dict(zip(changing, Inserter(op).insert(loop).results, strict=True))
    replace(op, [results.get(n, init) for n, init in enumerate(inits)])
