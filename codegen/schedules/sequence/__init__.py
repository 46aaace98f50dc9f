"""This schedule writes a sequence, such as a whole `while` loop, as the code of one thread.

A tiny tensor becomes a scalar for each element, and the nests on it are unrolled. Any other tensor
lies in a buffer, which is updated in place where that is safe, and its nests stay loops:

    while (%i, %x: tensor<2xf32>, %ys) {         while i < n:
      %y = map %x * %a                             y0, y1 = x0 * a[0], x1 * a[1]
      %zs = scatter %ys[%i, :] = %y        ->      ys[2 * i], ys[2 * i + 1] = y0, y1
      yield %i + 1, %y, %zs }                      i, x0, x1 = i + 1, y0, y1

This file has the control flow, `storage.py` says where each tensor is, and the others compute.
"""

from collections.abc import Sequence

from xdsl.ir import Block, Use

from refc.codegen.schedules.dispatch import Dispatch
from refc.codegen.schedules.sequence.nests import Reader, emit_nest
from refc.codegen.schedules.sequence.routines import emit_routine
from refc.codegen.schedules.sequence.sort import emit_sort
from refc.codegen.schedules.sequence.storage import Buffer, EmitLoops, Home, Lanes, Storage
from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, ops_of, yielded
from refc.dialects.core.types import ElementType, TensorType
from refc.dialects.linalg.routines.op import SmallMatrices
from refc.dialects.scalar.expression import Scalar, all_of, product, read, reads_in
from refc.dialects.upstream import arith, scf, tensor
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.tensor import sizes_of


def emit_sequence(dispatch: Dispatch, emit_loops: EmitLoops, lanes: Lanes) -> None:
    """Writes the kernel. `emit_loops` writes each nest that is not unrolled, for the target."""
    body, storage = dispatch.executable.body, Storage(dispatch, emit_loops, lanes)
    tensors = [x for x in body.args if isinstance(x.type, TensorType)]
    tied = {op.source: op.result for op in dispatch.ops if isinstance(op, flow.TieShape)}
    buffers = [
        Buffer(pointer, product(sizes_of(tied.get(argument, argument))))
        for argument, pointer in zip(tensors, dispatch.buffers, strict=True)
    ]
    first_out = len(tensors) - len(yielded(body))
    storage.held.update(zip(tensors[:first_out], buffers, strict=False))
    storage.settle(tensors[first_out:], buffers[first_out:])
    _emit_into(storage, body, buffers[first_out:])


def _emit_into(storage: Storage, block: Block, homes: Sequence[Home]) -> None:
    """Emits a block, and leaves each value that it yields in its home."""
    storage.aim(yielded(block), homes, block)
    _emit_ops(storage, block)
    storage.move(yielded(block), homes)


def _emit_ops(storage: Storage, block: Block) -> None:
    for op in ops_of(block)[:-1]:
        storage.b.location = op.location
        match op:
            case linalg.Structured():
                emit_nest(storage, op)
            case linalg.Sort():
                emit_sort(storage, op)
            case SmallMatrices():
                emit_routine(storage, op)
            case scf.While():
                _emit_while(storage, op)
            case scf.IndexSwitch():
                _emit_switch(storage, op)
            case flow.Reshape() if not isinstance(op, flow.Bitcast):
                if op.source in storage.held:
                    storage.held[op.result] = storage.held[op.source]
            case tensor.Empty() | linalg.Fill() if all(map(_only_sizes, op.result.uses)):
                pass
            case tensor.Empty() if op.type.is_static:
                storage.held[op.result] = storage.new_buffer(op.result, op)
            case _:
                storage.define(op.result, [_scalar_of(storage, op)])
    storage.b.location = storage.dispatch.executable.location


def _only_sizes(use: Use) -> bool:
    """Returns whether this is an `outs` whose elements are never read from memory."""
    op = use.operation
    if not isinstance(op, linalg.Generic | linalg.Fill):
        return False
    value = op.operands[use.index]
    return isinstance(op, linalg.Fill) or all(
        x.tensor is not value for x in reads_in(*op.nest.roots)
    )


def _scalar_of(storage: Storage, op: Op) -> Scalar:
    if len(op.results) == 1 and isinstance(op.result.type, ElementType):
        match op:
            case arith.Constant():
                return expression_of(op.result)
            case arith.Arithmetic():
                return op.formula(*map(expression_of, op.arguments))
            case tensor.Extract():
                element = read(op.tensor, map(expression_of, op.indices))
                return Reader(storage).resolve([element], {})[0]
    raise op.error("cannot be part of a sequence")


def _emit_while(storage: Storage, loop: scf.While) -> None:
    homes = storage.homes_for(loop)

    def test() -> Scalar:
        storage.settle(loop.before.args, homes)
        _emit_ops(storage, loop.before)
        return expression_of(yielded(loop.before)[0])

    with storage.b.while_loop(test):
        storage.settle(loop.after.args, homes)
        _emit_into(storage, loop.after, homes)
    storage.settle(loop.results, homes)


def _emit_switch(storage: Storage, switch: scf.IndexSwitch) -> None:
    matches = [expression_of(switch.selector).eq(case) for case in switch.cases]
    tests = [all_of(~match for match in matches), *matches]  # The default comes first.
    for homes, block, is_taken in zip(storage.branches(switch), switch.blocks, tests, strict=True):
        with storage.b.when(is_taken):
            _emit_into(storage, block, homes)
