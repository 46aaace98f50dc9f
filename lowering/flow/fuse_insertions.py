"""This pass has a dispatch write its result straight into a window of a concatenation.

An insertion that only copies the result of the dispatch before it becomes that dispatch's last
epilogue. The result then needs no memory of its own, and no copy:

    %b = flow.dispatch.region { conv }           %y = flow.dispatch.region {
    %y = flow.dispatch.region {            ->      %b = conv
      insert %b into %half[:, 8:16]                insert %b into %half[:, 8:16]
    }                                            }
"""

from dataclasses import replace as with_fields

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value, captures, ops_of, yielded
from refc.dialects.flow import DispatchKind
from refc.dialects.iree import hal
from refc.dialects.scalar.expression import Index, captured, clamp, constant
from refc.dialects.scalar.ranges import bounds
from refc.dialects.upstream import arith, tensor
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.concatenations import is_insertion
from refc.lowering.analysis.grouping import Stage, as_epilogue, stages_of
from refc.lowering.analysis.last_uses import earlier_version
from refc.lowering.cleanup import op_pass, remove_dead_code
from refc.lowering.linalg.builder.nests import emit_nest
from refc.lowering.rewriting import Inserter, move_before, replace

_PRODUCERS = DispatchKind.MAP, DispatchKind.REDUCTION, DispatchKind.CONTRACTION


@op_pass
def fuse_insertions(op: Op) -> None:
    """Merges the insertion of a part of a concatenation into the dispatch that computes it."""
    if not isinstance(op, flow.DispatchRegion) or op.kind is not DispatchKind.SCATTER:
        return
    [scatter] = (x for x in ops_of(op.body) if isinstance(x, linalg.Scatter))
    if not (is_insertion(scatter.nest) and _starts_empty(scatter.outs[0])):
        return
    if (producer := _dispatch_before(op)) and _can_take(producer, op, scatter):
        move_before(ops_of(producer.body)[:-1], ops_of(op.body)[0])
        replace(producer, yielded(producer.body))
        op.properties["kind"], op.location = producer.properties["kind"], producer.location
    _pass_offsets(op, scatter)


def _dispatch_before(op: Op) -> flow.DispatchRegion | None:
    """Returns the dispatch that runs just before `op`, if no other work lies between them."""
    before = op.prev_op
    while isinstance(before, tensor.Empty | arith.Arithmetic | arith.Constant):
        before = before.prev_op
    return before if isinstance(before, flow.DispatchRegion) else None


def _can_take(producer: flow.DispatchRegion, region: Op, scatter: linalg.Scatter) -> bool:
    """Returns whether the producer is one nest, and its only result goes only to the scatter."""
    if producer.kind not in _PRODUCERS or len(producer.results) != 1:
        return False
    is_only_use = all(region.is_ancestor(use.operation) for use in producer.result.uses)
    # A kernel may not read the tensor that it updates.
    is_apart = scatter.outs[0] not in captures(producer)
    *stages, last = stages_of(ops_of(producer.body))
    if list(last.results) != list(yielded(producer.body)):
        return False
    stages += [Stage(last.nest, (producer.result,)), *stages_of([scatter])]
    follows = as_epilogue(stages, may_insert=True) is not None
    return is_only_use and is_apart and follows and hal.device_of(producer) == hal.device_of(region)


def _pass_offsets(region: Op, scatter: linalg.Scatter) -> None:
    """Moves the window's offsets out of the dispatch, so that equal layers can share a kernel."""
    nest, target = scatter.nest, list[Index]()
    for index, size in zip(nest.target, sizes_of(scatter.outs[0]), strict=True):
        low, high = bounds(index)
        if size.known and (room := size.known - 1 - int(high - low)):
            offset = captured(Inserter(region).emit(constant(low)))
            # The clamp changes nothing, but it shows the kernel that it stays in bounds.
            index += clamp(offset, 0, room) - int(low)
        target.append(index)
    replace(scatter, emit_nest(Inserter(scatter), with_fields(nest, target=tuple(target))))
    remove_dead_code(region.blocks[0])


def _starts_empty(value: Value) -> bool:
    while (earlier := earlier_version(value)) is not None:
        value = earlier
    return isinstance(value.owner, tensor.Empty)
