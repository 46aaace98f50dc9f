"""This module chooses the tensors in whose storage a sequence leaves its results."""

from refc.dialects import flow
from refc.dialects.core.op import Value, last_op, ops_of, yielded
from refc.dialects.core.types import type_of
from refc.dialects.upstream import scf, tensor
from refc.dialects.upstream.tensor import dynamic_sizes
from refc.lowering.analysis.last_uses import LastUses, first_version, is_defined_in
from refc.lowering.analysis.unrolling import is_tiny
from refc.lowering.rewriting import Inserter


def outs_for(region: flow.DispatchRegion) -> list[Value]:
    """Returns a different tensor for each result: one that it replaces, or else an empty one."""
    outs, uses = list[Value | None](), LastUses()
    for result, inside in zip(region.results, yielded(region.body), strict=True):
        first = first_version(inside, region)
        # To copy a tiny tensor is quicker within the kernel than before it.
        is_update = not (is_defined_in(first, region) or is_tiny(type_of(first).shape))
        carried = (x for x in _carried_as(result, region) if uses.is_dead_after(x, region))
        if is_update and first not in outs:
            first = _in_shape_of(result, first, region)
        olds = (first, *carried) if is_update else carried
        outs.append(next((x for x in olds if x.type == result.type and x not in outs), None))

    def empty(like: Value) -> Value:
        op = tensor.Empty.build(like.type, sizes=dynamic_sizes(like))
        return Inserter(region).insert(op).result

    return [old or empty(result) for old, result in zip(outs, region.results, strict=True)]


def _in_shape_of(result: Value, old: Value, region: flow.DispatchRegion) -> Value:
    """Returns a view of `old` like `result`, through which the region then makes all its uses."""
    if old.type == result.type or not (type_of(old).is_static and type_of(result).is_static):
        return old
    view = Inserter(region).insert(flow.Reshape.build(result.type, source=old, sizes=[])).result
    back = flow.Reshape.build(old.type, source=view, sizes=[])
    Inserter(ops_of(region.body)[0]).insert(back)
    old.replace_uses_with_if(back.result, lambda use: region.is_ancestor(use.operation))
    return view


def _carried_as(result: Value, region: flow.DispatchRegion) -> list[Value]:
    """Returns the static arguments of the loop around `region` whose next value is `result`."""
    loop = region.parent_op()
    if not isinstance(loop, scf.While) or not type_of(result).is_static:
        return []
    end = last_op(loop.after)
    return [loop.after.args[use.index] for use in result.uses if use.operation is end]
