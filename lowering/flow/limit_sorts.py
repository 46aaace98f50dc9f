"""This pass notes on a sort how many of its first results are read, if that is not all of them.

A top-k is the start of a sort, and so is `argsort(x)[:10]`. A schedule that knows this can select
those few elements in one pass over the row, and leave the rest of its results unwritten:

    %s = sort %x             ->      %s = sort %x, needed = 10
    y[i < 10] = s[i]                 y[i < 10] = s[i]
"""

import math

from refc.dialects import linalg
from refc.dialects.core.kinds import INT
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import type_of
from refc.dialects.scalar.expression import reads_in
from refc.dialects.scalar.ranges import bounds
from refc.lowering.cleanup import op_pass


@op_pass
def limit_sorts(op: Op) -> None:
    """Notes on a sort how many of its first results are read, so that a selection can find them."""
    if isinstance(op, linalg.Sort):
        needed = max(_reach(result, op.dimension) for result in op.results)
        if 0 < needed < (type_of(op.ins[0]).shape[op.dimension] or math.inf):
            op.properties["needed"] = INT.encode(int(needed))


def _reach(tensor: Value, dimension: int) -> float:
    """Returns an index along `dimension` below which all reads of the tensor stay."""
    reach = 0.0
    for use in tensor.uses:
        user = use.operation
        while not isinstance(user, linalg.Structured):
            if (parent := user.parent_op()) is None:
                return math.inf
            user = parent
        if tensor in user.nest.destinations:
            return math.inf
        reads = (x for x in reads_in(*user.nest.roots) if x.tensor is tensor)
        reach = max([reach, *(bounds(x.args[dimension])[1] + 1 for x in reads)])
    return reach
