"""The limit on nested regions holds through calls too, since inlining adds their depths up."""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects.core.op import Op, ops_of
from refc.dialects.upstream.func import Call, functions
from refc.lowering.read.parser.ops import MAX_NESTING

_MOST_IN_FUNCTION = MAX_NESTING - 1  # the module's own region counts


def check_nesting(module: ModuleOp) -> None:
    """For a verified module, whose calls are neither recursive nor too deep themselves."""
    depths: dict[Op, int] = {}
    for function in functions(module):
        _depth(function, depths)


def _depth(function: Op, known: dict[Op, int]) -> int:
    """Of the regions in a function once its calls are inlined, its body included."""
    if function not in known:
        deepest, pending = 1, [(block, 1) for block in function.blocks]
        while pending:
            block, level = pending.pop()
            deepest = max(deepest, level)
            for op in ops_of(block):
                if op.regions:
                    pending += [(inner, level + 1) for inner in op.blocks]
                if isinstance(op, Call):
                    deepest = max(deepest, inlined := level - 1 + _depth(op.function, known))
                    if inlined > _MOST_IN_FUNCTION:
                        raise op.error(f"would nest regions over {MAX_NESTING} deep once inlined")
        known[function] = deepest
    return known[function]
