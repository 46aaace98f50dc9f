"""This pass keeps a loop from computing a whole tensor, when a step changes only a few elements.

That would make the loop quadratic. It happens in two ways. The gradient of `x[i]` is a tensor of
zeros with one row set, which each step adds to a total. And a `where`, or a `while` under `vmap`,
selects between a tensor and its update:

    %row = scatter zeros[%i, :] = %g       ->      %sum = scatter %total[%i, :] += %g
    %sum = add %total, %row

    %new = scatter %x[%i] = %v             ->      %y = scatter %x[%i] = select %p[%i], %v, %x[%i]
    %y = select %p, %new, %x

The zeros are no longer added, so a -0 in the total stays -0.
"""

import math
from collections.abc import Iterator
from dataclasses import replace as with_fields
from itertools import permutations

from xdsl.ir import Block

from refc.dialects import linalg
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import element_of
from refc.dialects.linalg.nest import Nest, combiners
from refc.dialects.scalar.expression import (
    Apply,
    Read,
    Scalar,
    constant,
    nodes,
    product,
    select,
    substitute,
)
from refc.dialects.scalar.indices import loops_at
from refc.lowering.analysis.unrolling import is_tiny
from refc.lowering.cleanup import function_pass
from refc.lowering.flow.fuse_elementwise import copied_by
from refc.lowering.linalg.builder.nests import emit_nest
from refc.lowering.rewriting import Inserter, replace
from refc.lowering.traversal import ops_in_loops

_LEAST_SPARSITY = 8  # A tensor is sparse if it has so many elements for each one that is set.
_MOST_STEPS_BACK = 4  # A zero is followed back through at most so many broadcasts.


@function_pass
def keep_updates_sparse(body: Block) -> None:
    """Turns a loop's sum or select of a whole tensor and a scatter into a scatter alone."""
    for op in ops_in_loops(body):
        if not isinstance(op, linalg.Generic) or not op.is_map or is_tiny(op.type.shape):
            continue
        if found := next(_as_updates(op), None):
            (tensor, updates), inserter = found, Inserter(op)
            for update in reversed(updates):
                [tensor] = emit_nest(inserter, with_fields(update, destinations=(tensor,)))
            replace(op, [tensor])


def _as_updates(op: linalg.Generic) -> Iterator[tuple[Value, list[Nest]]]:
    """Yields a tensor and the scatters into it, the last first, that give what the map does."""
    nest = op.nest

    def whole(x: Scalar) -> Value | None:
        sources = copied_by(with_fields(nest, values=(x,)))
        return _original(sources[0]) if sources else None

    match nest.values:
        case [Apply(primitive="add", args=(x, y))]:
            for total, sparse in permutations(map(whole, (x, y))):
                if total and sparse and (updates := _as_additions(sparse, op)):
                    yield total, updates
        case [Apply(primitive="select", args=(test, x, y))]:
            for is_new, new, old in ((test, whole(x), whole(y)), (~test, whole(y), whole(x))):
                updates = _sparse_updates(new, op, old) if new else []
                if old and updates and _original(updates[-1].destinations[0]) is old:
                    yield old, [_only_where(is_new, nest, update) for update in updates]


def _original(value: Value) -> Value:
    """Returns the tensor that `value` is a plain copy of, or else `value`."""
    while isinstance(op := value.owner, linalg.Generic) and (sources := copied_by(op.nest)):
        value = sources[op.results.index(value)]
    return value


def _sparse_updates(value: Value, user: Op, start: Value | None = None) -> list[Nest]:
    """Lists the scatters of few elements that lead from `start` to `value`, the last first."""
    updates: list[Nest] = []
    while value is not start and isinstance(op := value.owner, linalg.Scatter):
        points, count = product(op.nest.sizes).known, op.type.count
        is_sparse = points is not None and _LEAST_SPARSITY * points <= (count or math.inf)
        if not is_sparse or len(op.outs) > 1 or op.parent is not user.parent:
            break
        updates.append(op.nest)
        value = _original(op.outs[0])
    return updates


def _only_where(test: Scalar, selecting: Nest, update: Nest) -> Nest:
    """Returns a scatter that changes only the elements at which a map's `test` holds."""
    [holds] = substitute([test], loops_at(selecting.loops, update.target))
    return with_fields(update, values=(select(holds, update.values[0], update.accumulators[0]),))


def _as_additions(value: Value, user: Op) -> list[Nest]:
    """Returns the scatters that add up to a sparse tensor, the last first, or else none."""
    updates = _sparse_updates(value, user)
    if not updates or not _is_zeros((first := updates[-1]).destinations[0]):
        return []
    # To set an element is to add to it, if it is zero and nothing else sets it.
    if not first.ordered_loops and first.accumulators[0] not in nodes(first.values):
        updates[-1] = with_fields(first, values=(first.accumulators[0] + first.values[0],))
    # In a narrow type, a small term would be lost if it were added to the total on its own.
    is_one_term = len(updates) == 1 and not first.ordered_loops
    can_reorder = is_one_term or element_of(value).bits >= 32
    adds = all([name for name, _ in combiners(x.values) or ()] == ["add"] for x in updates)
    return updates if can_reorder and adds else []


def _is_zeros(value: Value) -> bool:
    for _ in range(_MOST_STEPS_BACK):
        if not (isinstance(op := value.owner, linalg.Generic) and op.is_map):
            return False
        element = op.nest.values[op.results.index(value)]
        if not isinstance(element, Read):
            return element is constant(0, element.type)
        value = element.tensor
    return False
