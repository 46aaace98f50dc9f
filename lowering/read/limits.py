"""These limits on a program's size keep it within Python's stack and memory."""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects.core.op import Op, ops_of
from refc.dialects.upstream.func import Call, functions

MAX_NESTING = 64  # Regions, attributes and types each nest at most this deep.
# Attributes share their parts, so a short program can describe one that is too large to print.
# Written out, an attribute is at most this many bytes longer than the whole program.
MAX_EXPANSION = 1_000_000

_MAX_IN_FUNCTION = MAX_NESTING - 1  # The module's own region counts too.


def check_nesting(module: ModuleOp) -> None:
    """Refuses regions that would nest too deeply once calls are inlined.

    The module must be verified, so that its calls are neither recursive nor too deep themselves.
    """
    depths: dict[Op, int] = {}
    for function in functions(module):
        _depth(function, depths)


def _depth(function: Op, known: dict[Op, int]) -> int:
    """Returns how deep a function's regions nest once its calls are inlined, with its body as 1."""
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
                    if inlined > _MAX_IN_FUNCTION:
                        raise op.error(f"would nest regions over {MAX_NESTING} deep once inlined")
        known[function] = deepest
    return known[function]
