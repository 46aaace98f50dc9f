"""This pass writes out a reduction of a few steps as a map.

A reduction is the root of a dispatch, but a map fuses with both its producers and its consumers.
So the length of a vector in space, for example, no longer splits a kernel in two:

    y[i] = sum over k < 3 of x[i, k]    ->    y[i] = ((0 + x[i, 0]) + x[i, 1]) + x[i, 2]
"""

import itertools

from refc.dialects import linalg
from refc.dialects.core.op import Op
from refc.dialects.linalg import Nest
from refc.dialects.scalar.expression import constant, nodes, product, substitute
from refc.dialects.scalar.indices import loops_at
from refc.lowering.cleanup import op_pass
from refc.lowering.linalg.builder.nests import emit_nest
from refc.lowering.rewriting import Inserter, replace

_MOST_STEPS = 4  # This covers coordinates and colour channels.
_MOST_NODES = 40  # A step of more scalar ops is too large to repeat.


@op_pass
def unroll_reductions(op: Op) -> None:
    """Writes out a reduction of a few steps as a map, which fuses with its neighbours."""
    if isinstance(op, linalg.Generic) and not op.is_map:
        nest = op.nest
        steps = product(nest.sizes[nest.parallel :]).known or 0
        is_short = 1 < steps <= _MOST_STEPS and len(nodes(nest.values)) <= _MOST_NODES
        if is_short and not nest.factors():
            replace(op, emit_nest(Inserter(op), unrolled(nest)))


def unrolled(nest: Nest) -> Nest:
    """Returns a map that takes, in order, the steps of a reduction of static length."""
    held, loops = list(nest.initial), nest.loops[nest.parallel :]
    for point in itertools.product(
        *(range(size.known or 0) for size in nest.sizes[nest.parallel :])
    ):
        known = loops_at(loops, map(constant, point))
        held = substitute(nest.values, known | dict(zip(nest.accumulators, held, strict=True)))
    return Nest(nest.sizes[: nest.parallel], nest.parallel, tuple(held))
