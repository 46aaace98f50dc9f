"""Turns into host calls what only the host knows: this rank's id, and what comes from outside.

All ranks run the same artifact, so an id cannot be a constant unless it is 0 on every rank. Sends,
receives and feeds become host calls too, and an asynchronous op is finished where it starts.

    %id = stablehlo.replica_id      ->     %id = custom_call @ranks.of_rank {values = [0, 1]}
"""

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp
from xdsl.ir import Attribute, Block

from refc.dialects import stablehlo
from refc.dialects.core.config import Config
from refc.dialects.core.grid import Grid
from refc.dialects.core.kinds import INT, STRING
from refc.dialects.core.op import Op, Value, last_op, walk
from refc.dialects.core.types import I32, tensor_type
from refc.dialects.stablehlo.asynchronous import AsyncDone, AsyncStart, FutureType
from refc.dialects.stablehlo.collectives import ProcessId
from refc.dialects.stablehlo.common import Return
from refc.dialects.stablehlo.control import Case
from refc.dialects.stablehlo.transfers import Infeed, Transfer
from refc.dialects.testing.harness import RunParallel, reachable_ops
from refc.dialects.upstream.func import Call, Function, entry_points
from refc.host import collectives, feeds
from refc.host.collectives import Groups
from refc.lowering.analysis.ranks import depends_on_rank, record_grid
from refc.lowering.rewriting import Inserter, insert_constant, move_body, replace
from refc.lowering.traversal import values_defined_by


def resolve_ranks(module: ModuleOp) -> None:
    """Makes ids and transfers calls of the host, and finishes asynchronous ops at once."""
    starts = [op for op in walk(module) if isinstance(op, RunParallel)]
    channels = starts[0].channels if starts else {}
    if starts:
        _adopt_grid(module, starts)
    grid = Grid.of(module)
    for op in walk(module):
        if (values := _replacement(op, grid, channels)) is not None:
            replace(op, values)
    for op in walk(module):
        for value in values_defined_by(op):
            if isinstance(value.type, FutureType):
                raise op.error("cannot pass on a future: only stablehlo.async_done can take one")


def _adopt_grid(module: ModuleOp, starts: Sequence[RunParallel]) -> None:
    """Records the grid of `run_parallel`. Each rank runs the caller, and is one process."""
    first = starts[0]
    for op in starts:
        if (op.grid, op.channels) != (first.grid, first.channels):
            raise op.error("with another grid than the module's first is only for reference")
        reads = (any(isinstance(x, Infeed) for x in reachable_ops([f])) for f in op.functions)
        if op.infeed and sum(reads) > 1:
            raise op.error("whose processes share an infeed is only for reference")
    per_rank = []
    for function in entry_points(module):
        reached = reachable_ops([function])
        if not any(isinstance(op, RunParallel) for op in reached):
            per_rank.append(function)
        elif first.grid.size > 1 and (outside := next(filter(depends_on_rank, reached), None)):
            raise outside.error(f"beside {first.name} is only for reference")
    record_grid(module, first.grid, per_rank)


def _replacement(op: Op, grid: Grid, channels: Mapping[int, Groups]) -> Sequence[Value] | None:
    match op:
        case AsyncStart() if all(isinstance(use.operation, AsyncDone) for use in op.result.uses):
            return move_body(op.blocks[0], op.inputs, op)
        case AsyncDone() if not isinstance(op.operand.type, FutureType):
            return [op.operand]
        case ProcessId() if any(ids := op.ids(grid)):
            return _host_call(op, collectives.OF_RANK, {"values": ids}, [], [op.type])
        case ProcessId():
            return [insert_constant(Inserter(op), 0, op.element_type)]
        case Transfer():
            payload = _host_call(op, *op.host_call(grid, channels), op.inputs, op.payload_types)
            return [*payload, op.token]
        case RunParallel():
            for feeder in op.feeders:
                _host_call(op, feeds.FILL_INFEED, {}, _call(op, feeder))
            return _run_own(op) if grid.size > 1 else _call(op, op.functions[0], op.inputs)
    return None


def _run_own(op: RunParallel) -> Sequence[Value]:
    """Makes each rank call its own program, and send the results to all."""
    ranks = range(op.grid.size)

    def from_rank(rank: int) -> Config:
        pairs = [(rank, target) for target in ranks]
        return {"ranks": len(ranks), "channel": "results", "pairs": pairs}

    [own] = _host_call(op, collectives.OF_RANK, {"values": ranks}, [], [tensor_type((), I32)])
    branches = [Block([Return.build()]) for _ in ranks]
    Inserter(op).insert(Case.build(selector=own, more=branches))
    for rank, function, arguments in zip(ranks, op.functions, op.arguments, strict=True):
        end = last_op(branches[rank])
        _host_call(end, collectives.SEND, from_rank(rank), _call(end, function, arguments))
    return [
        value
        for rank, function in enumerate(op.functions)
        for value in _host_call(op, collectives.RECV, from_rank(rank), [], function.outputs)
    ]


def _call(anchor: Op, function: Function, arguments: Sequence[Value] = ()) -> Sequence[Value]:
    new = Call.build(*function.outputs, callee=function.sym_name, arguments=arguments)
    return Inserter(anchor).insert(new).results


def _host_call(
    anchor: Op, target: str, config: Config, inputs: Sequence[Value], types: Sequence[Any] = ()
) -> Sequence[Value]:
    call = stablehlo.CustomCall.build(
        *types,
        inputs=inputs,
        call_target_name=target,
        has_side_effect=True,
        api_version=4,
        backend_config=DictionaryAttr({key: _attribute(x) for key, x in config.items()}),
    )
    return Inserter(anchor).insert(call).results


def _attribute(value: Any) -> Attribute:
    if isinstance(value, str):
        return STRING.encode(value)
    return INT.encode(value) if isinstance(value, int) else ArrayAttr(map(_attribute, value))
