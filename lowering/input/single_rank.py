"""What programs for a grid of processes come to when there is one process."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DictionaryAttr, ModuleOp

from refc.dialects import sdy, stablehlo
from refc.dialects.config import Config
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.grid import Grid, Process
from refc.dialects.core.kinds import INT, STRING
from refc.dialects.core.op import Op, Value, ops_of, walk
from refc.dialects.func import Call, Function
from refc.dialects.interpreter import RunParallel
from refc.dialects.stablehlo.asynchronous import AsyncDone, AsyncStart, FutureType
from refc.dialects.stablehlo.collectives import ProcessId
from refc.dialects.stablehlo.transfers import Transfer
from refc.host import streams
from refc.lowering.rewriting import Inserter, move_before, replace


def assume_single_rank(module: ModuleOp) -> None:
    """Drops shardings, finishes asynchronous ops at once, and leaves transfers to the host."""
    for op in walk(module):
        if (values := _replacement(op)) is not None:
            replace(op, values)
    for op in walk(module):
        for value in (*op.results, *(argument for block in op.blocks for argument in block.args)):
            if isinstance(value.type, FutureType):
                raise op.error("cannot pass on a future: only stablehlo.async_done can take one")


def _replacement(op: Op) -> Sequence[Value] | None:
    match op:
        case sdy.Placing():
            op.check_one_device()
            return op.operands[: len(op.results)]
        case sdy.Computation():
            op.check_one_device()
            return _inlined(op)
        case AsyncStart() if all(isinstance(use.operation, AsyncDone) for use in op.result.uses):
            return _inlined(op)
        case AsyncDone() if not isinstance(op.operand.type, FutureType):
            return [op.operand]
        case ProcessId():
            zero = DenseAttr.of(np.zeros(()), op.element_type)
            return Inserter(op).insert(stablehlo.Constant.build(op.type, value=zero)).results
        case Transfer():
            op.queue(Process(Grid(1, 1), 0))  # which refuses other ranks
            payload = _host_call(op, *op.host_call, op.inputs, op.payload_types)
            return [*payload, op.token]
        case RunParallel():
            return _run_alone(op)
    return None


def _inlined(op: Op) -> Sequence[Value]:
    body = op.blocks[0]
    for argument, operand in zip(body.args, op.operands, strict=True):
        argument.replace_all_uses_with(operand)
    *ops, returning = ops_of(body)
    move_before(ops, op)
    return list(returning.operands)


def _host_call(
    op: Op, target: str, config: Config, inputs: Sequence[Value], types: Sequence[Any] = ()
) -> Sequence[Value]:
    entries = {key: (STRING if isinstance(x, str) else INT).encode(x) for key, x in config.items()}
    call = stablehlo.CustomCall.build(
        *types,
        inputs=inputs,
        call_target_name=target,
        has_side_effect=True,
        api_version=4,
        backend_config=DictionaryAttr(entries),
    )
    return Inserter(op).insert(call).results


def _run_alone(op: RunParallel) -> Sequence[Value]:
    def call(function: Function, arguments: Sequence[Value] = ()) -> Sequence[Value]:
        new = Call.build(*function.outputs, callee=function.sym_name, arguments=arguments)
        return Inserter(op).insert(new).results

    if len(op.functions) > 1:
        raise op.error(f"of {len(op.functions)} processes is supported only on reference")
    for feeder in op.feeders:
        _host_call(op, streams.FILL_INFEED, {}, call(feeder))
    return call(op.functions[0], op.inputs)
