"""This module makes one dispatch region out of a run of dispatches, control flow and scalar ops."""

from collections.abc import Sequence

from xdsl.ir import Block

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value, last_op, ops_of, walk, yielded
from refc.dialects.core.types import ElementType, TensorType
from refc.dialects.scalar.expression import captured, read
from refc.dialects.upstream import scf
from refc.dialects.upstream.tensor import dynamic_sizes
from refc.lowering.analysis.last_uses import LastUses, earlier_version, is_defined_in
from refc.lowering.analysis.unrolling import is_tiny
from refc.lowering.cleanup import remove_dead_code
from refc.lowering.flow.form_dispatches import copy_in_helpers
from refc.lowering.linalg.builder.nests import emit_nest, emit_tie
from refc.lowering.rewriting import Inserter, erase, move_before, move_body, rebuild, replace


def wrap_sequence(run: Sequence[Op]) -> None:
    """Moves the ops of `run` into a sequence, which stands where the last of them stood."""
    body = Block([flow.Return.build(values=[])])
    draft = flow.DispatchRegion.build(sizes=[], kind=flow.DispatchKind.SEQUENCE, body=body)
    Inserter(run[-1]).insert(draft)
    draft.location = next((op for op in run if isinstance(op, scf.While)), run[0]).location
    move_before(run, last_op(body))
    for op in walk(body):
        if isinstance(op, flow.DispatchRegion):
            replace(op, move_body(op.body, [], op))
    _alias_shared_tensors(draft)
    for op in reversed(ops_of(body)):
        _leave_as_tensors(op, draft)

    results = [x for op in ops_of(body) for x in op.results if _is_used_outside(x, draft)]
    if results:
        last_op(body).operands = results
        sizes = [size for result in results for size in dynamic_sizes(result)]
        region = rebuild(draft, sizes, [result.type for result in results])
        for old, new in zip(yielded(body), region.results, strict=True):
            _replace_outside(old, new, region)
        remove_dead_code(body)
        copy_in_helpers(body)
    erase(draft)


def _is_used_outside(value: Value, region: Op) -> bool:
    return not all(region.is_ancestor(use.operation) for use in value.uses)


def _replace_outside(old: Value, new: Value, region: Op) -> None:
    old.replace_uses_with_if(new, lambda use: not region.is_ancestor(use.operation))


def _alias_shared_tensors(region: flow.DispatchRegion) -> None:
    """Gives the region a second name for each tensor from outside that it updates but still needs.

    The update then has an operand of its own, which the stream level copies before the kernel runs.
    """
    uses = LastUses()
    shared = [
        (op, position, old)
        for op in ops_of(region.body)
        if isinstance(op, linalg.Scatter | scf.While)
        for position, result in enumerate(op.results, len(op.operands) - len(op.results))
        if isinstance(result.type, TensorType) and not is_tiny(result.type.shape)
        if (old := earlier_version(result)) and not is_defined_in(old, region)
        if not uses.can_overwrite(old, op)
    ]
    for op, position, old in shared:
        alias = flow.Reshape.build(old.type, source=old, sizes=dynamic_sizes(old))
        op.operands[position] = Inserter(region).insert(alias).result


def _leave_as_tensors(op: Op, region: flow.DispatchRegion) -> None:
    """Makes what the host uses of `op` a tensor with storage of its own, which knows its sizes."""
    assert region.next_op is not None
    for result in op.results:
        if not _is_used_outside(result, region):
            continue
        inside, outside = Inserter(last_op(region.body)), Inserter(region.next_op)
        if isinstance(op, flow.Reshape):
            _replace_outside(result, outside.insert(op.clone()).result, region)
        elif isinstance(result.type, ElementType):
            [box] = emit_nest(inside, linalg.Nest((), 0, (captured(result),)))
            _replace_outside(result, outside.emit(read(box, ())), region)
        elif isinstance(op, scf.While) and op.next_op:
            emit_tie(Inserter(op.next_op), result, dynamic_sizes(op.inits[result.index]))
