"""Decides which bytes each storage gets.

A result gets an allocation of its own, which the caller will keep. Temporaries are packed by live
range into one arena for each device, so that a call allocates once and reuses what is dead. Only a
temporary whose size depends on data, or that two devices use, is allocated where it is needed.

                                        %arena = resource.alloca 128
    %a = async.alloca 64                %a = resource.subview %arena, 0, 64
    %b = async.alloca 64          ->    %b = resource.subview %arena, 64, 64
    %c = async.alloca 64                %c = resource.subview %arena, 0, 64     # %a is dead
    %result = async.alloca 64           %result = resource.alloc 64
"""

from collections import defaultdict

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects import stream
from refc.dialects.core.op import Op, Value, captures, last_op
from refc.dialects.iree import hal
from refc.dialects.stream import EXTERNAL, TIMEPOINT, TRANSIENT
from refc.dialects.upstream import scf
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.func import Func, functions
from refc.lowering.analysis.early_ops import early_ops, first_late_op
from refc.lowering.analysis.live_ranges import LiveRanges
from refc.lowering.analysis.storage import is_resource
from refc.lowering.cleanup import remove_dead_code
from refc.lowering.rewriting import Inserter, erase, replace
from refc.lowering.stream.utils.packing import Buffer, pack
from refc.lowering.traversal import host_ops


def allocate(module: ModuleOp) -> None:
    """Gives results storage of their own, and packs the rest into one arena."""
    for function in functions(module):
        _place_allocations(function)
        _await_allocations(function)
        remove_dead_code(function.body)


def _place_allocations(function: Func) -> None:
    early = early_ops(function)
    known = {result for op in early for result in op.results}
    ranges = LiveRanges(function.body)
    arenas: dict[str | None, dict[stream.AsyncAlloca, Buffer]] = defaultdict(dict)
    for op in host_ops(function.body):
        if type(op) is not stream.AsyncAlloca:
            continue
        device = hal.device_of(op)
        if op.result.type == EXTERNAL:
            alloc = hal.pin(stream.Alloc.build(EXTERNAL, size=op.size, uninitialized=True), device)
            replace(op, Inserter(op).insert(alloc).results)
        elif not op.result.uses:
            erase(op)
        elif op.size in known and device != hal.STAGING:
            arenas[device][op] = Buffer(expression_of(op.size), *ranges[op.result])
        else:  # Its size depends on data, or two devices use it, whose work has no common order.
            replace(op, [_allocate_until_block_ends(Inserter(op), op.size, device)])
    top = Inserter(first_late_op(function, early))
    # An allocation may be the anchor of `top`, so none is replaced until all arenas are made.
    views = [view for device, packed in arenas.items() for view in _arena(top, device, packed)]
    for op, view in views:
        replace(op, Inserter(op).insert(view).results)


def _arena(
    top: Inserter, device: str | None, packed: dict[stream.AsyncAlloca, Buffer]
) -> list[tuple[Op, Op]]:
    """Allocates a device's arena. Returns each allocation with the subview that replaces it."""
    offsets, size = pack(list(packed.values()))
    arena = _allocate_until_block_ends(top, top.emit(size), device)
    return [
        (op, stream.Subview.build(TRANSIENT, source=arena, offset=top.emit(offset), size=op.size))
        for op, offset in zip(packed, offsets, strict=True)
    ]


def _allocate_until_block_ends(inserter: Inserter, size: Value, device: str | None) -> Value:
    alloca = hal.pin(stream.Alloca.build(TRANSIENT, TIMEPOINT, size=size), device)
    resource, ready = inserter.insert(alloca).results
    block = inserter.anchor.parent
    assert isinstance(block, Block)
    Inserter(last_op(block)).insert(
        stream.Dealloca.build(TIMEPOINT, source=resource, awaits=[ready])
    )
    return resource


def _allocas_behind(value: Value) -> list[stream.Alloca]:
    """Lists the allocations that `value` may be a part of. A loop may swap what it carries."""
    if not is_resource(value):
        return []
    op = value.owner.parent_op() if isinstance(value.owner, Block) else value.owner
    if isinstance(op, stream.Subview | scf.While):
        return [alloca for source in op.operands for alloca in _allocas_behind(source)]
    return [op] if isinstance(op, stream.Alloca) else []


def _await_allocations(function: Func) -> None:
    for op in host_ops(function.body):
        if isinstance(op, stream.CmdExecute):
            allocas = dict.fromkeys(x for value in captures(op) for x in _allocas_behind(value))
            op.set_group("awaits", [*op.awaits, *(alloca.results[1] for alloca in allocas)])
