"""Settles how many ranks run a program, and which part of each tensor belongs to which rank.

Exporters say this in many ways: attributes of the module, meshes, the ids in collectives, and
manual regions. This pass records one grid on the module. A manual region becomes its body between
explicit splits and joins. Automatic shardings change no result, so they are dropped.

    %y = sdy.manual_computation(%x) {           %part = ranks.split %x
    ^bb(%part):                           ->    %z = tanh %part
      %z = tanh %part                           %y = ranks.join %z
    }
"""

import math
import warnings
from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.grid import GRID, MAX_RANKS, Grid
from refc.dialects.core.kinds import INT, INTS
from refc.dialects.core.op import Op, Value, describe_location, walk
from refc.dialects.core.types import I64, TensorType
from refc.dialects.sharding import ranks, sdy
from refc.dialects.sharding.shardings import Sharding, TileAssignment, xla_tile_assignment
from refc.dialects.stablehlo.groups import Collective, OnGrid
from refc.dialects.stablehlo.meshes import MeshDefinition
from refc.dialects.testing.harness import RunParallel, reachable_ops
from refc.dialects.upstream.func import Func, entry_points
from refc.errors import CompileError
from refc.lowering.analysis.ranks import depends_on_rank, record_grid
from refc.lowering.rewriting import Inserter, move_body, replace


def assign_ranks(module: ModuleOp) -> None:
    """Finds the grid of ranks, and turns shardings into splits and joins, or drops them."""
    ops = walk(module)
    # A program that starts its own processes has their grid, which `resolve-ranks` records.
    if GRID not in module.attributes and not any(isinstance(op, RunParallel) for op in ops):
        _choose_grid(module, ops)
    for op in ops:  # These calls come first, since they look at the annotations beside them.
        if isinstance(op, sdy.ManualCall):
            replace(op, [_manual_call(op)])
    for op in walk(module):
        if isinstance(op, sdy.ManualComputation):
            replace(op, _manual_computation(op))
        elif isinstance(op, sdy.Computation):
            op.check_one_device()
            replace(op, move_body(op.blocks[0], op.inputs, op))
        elif isinstance(op, sdy.Annotation):
            op.check_one_device()
            replace(op, op.operands[: len(op.results)])
    for op in walk(module) if GRID in module.attributes else ():
        if isinstance(op, Collective):
            op.groups(Grid.of(op))  # This refuses ids that do not fit the grid.


def _is_manual(op: Op) -> bool:
    if isinstance(op, sdy.AnnotationCall):
        return op.call_target_name == "xla.sdy.LocalToGlobalShape"
    return isinstance(op, sdy.ManualComputation | sdy.ManualCall)


def _choose_grid(module: ModuleOp, ops: Sequence[Op]) -> None:
    """Takes the grid from the module's attributes, or else from the ids that its ops name."""
    users = [op for op in ops if isinstance(op, OnGrid) and depends_on_rank(op)]
    has_manual = any(map(_is_manual, ops))

    def needed(unit: str) -> int:
        return max([1, *(op.needed for op in users if op.unit == unit)])

    meshes = [op.mesh for op in ops if isinstance(op, MeshDefinition)]
    devices = [math.prod(axis.size for axis in mesh.axes) for mesh in meshes]
    devices += [layout.groups.size for op in ops if (layout := _inline_layout(op))]
    replicas, partitions = _declared(module, "replicas"), _declared(module, "partitions")
    # For an abstract mesh, JAX declares one partition.
    if partitions is None or (partitions == 1 and has_manual):
        partitions = max([needed("partitions"), *devices])
        if replicas or any(op.unit == "partitions" for op in users):
            partitions = max(partitions, needed("ranks") // (replicas or needed("replicas")))
    replicas = replicas or max(needed("replicas"), needed("ranks") // partitions)
    is_automatic = partitions > 1 and not has_manual and not any(map(_spans_partitions, users))
    if is_automatic:
        fact = f"this program is partitioned over {partitions} devices automatically"
        _warn(module, f"{fact}; refc runs it unpartitioned, with the same results")
    grid = Grid(replicas, 1 if is_automatic else partitions)
    if grid.size > MAX_RANKS:
        cause = f"this program is written for {grid.size} ranks; refc runs up to {MAX_RANKS}"
        raise CompileError(cause, describe_location(module.location))

    def is_per_rank(function: Func) -> bool:
        if grid.replicas > 1 or not has_manual:
            return True
        reached = reachable_ops([function])
        return any(map(depends_on_rank, reached)) and not any(map(_is_manual, reached))

    if grid.size > 1 or users:
        record_grid(module, grid, list(filter(is_per_rank, entry_points(module))))
    elif is_automatic:
        module.attributes[GRID] = INTS.encode(grid)  # A second run then gives no warning.


def _inline_layout(op: Op) -> TileAssignment | None:
    """Returns one of the layouts that `op` spells without a named mesh, if it has any."""
    if isinstance(op, sdy.ManualCall):
        return _call_layout(op)
    if isinstance(op, sdy.ManualComputation) and op.out_shardings:
        sharding: Sharding = op.out_shardings[0]
        return sharding.layout(op.manual_axes, op)
    return None


def _spans_partitions(op: OnGrid) -> bool:
    return op.unit != "replicas" or (isinstance(op, Collective) and op.channel_handle.handle > 0)


def _declared(module: ModuleOp, unit: str) -> int | None:
    if (attribute := module.attributes.get(key := f"mhlo.num_{unit}")) is None:
        return None
    if (count := INT.decode(attribute) or 0) < 1:
        raise CompileError(f"{key} is a positive integer", describe_location(module.location))
    return count


def _warn(module: ModuleOp, message: str) -> None:
    where = describe_location(module.location) or "<string>:1:1"
    filename, line, _ = where.rsplit(":", 2)
    warnings.warn_explicit(message, UserWarning, filename, int(line), module="program")


def _manual_computation(op: sdy.ManualComputation) -> Sequence[Value]:
    blocks = [
        _split_or_join(op, ranks.Split, x, type, sharding.layout(op.manual_axes, op))
        for x, type, sharding in zip(op.inputs, op.body.arg_types, op.in_shardings, strict=True)
    ]
    given = zip(move_body(op.body, blocks, op), op.result_types, op.out_shardings, strict=True)
    return [
        _split_or_join(op, ranks.Join, x, type, sharding.layout(op.manual_axes, op))
        for x, type, sharding in given
    ]


def _is_split(op: sdy.ManualCall) -> bool:
    return op.call_target_name == "SPMDFullToShardShape"


def _call_layout(op: sdy.ManualCall) -> TileAssignment | None:
    """Returns the layout of the whole tensor, which is written on the op that produces it."""
    type = op.result.type
    if type == op.inputs[0].type and (not isinstance(type, TensorType) or type.is_static):
        return None
    producer = op.inputs[0].owner if _is_split(op) else op
    op.require(isinstance(producer, Op), "its operand comes from a call of @Sharding")
    assert isinstance(producer, Op)
    return xla_tile_assignment(producer)


def _manual_call(op: sdy.ManualCall) -> Value:
    cls = ranks.Split if _is_split(op) else ranks.Join
    return _split_or_join(op, cls, op.inputs[0], op.result.type, _call_layout(op))


def _split_or_join(
    op: Op, cls: type[ranks.OnBlocks], value: Value, type: Attribute, layout: TileAssignment | None
) -> Value:
    if layout is None or layout.groups.shape[1] == 1:
        op.require(value.type == type, f"what is not split keeps its type, {value.type}")
        return value
    are_tensors = isinstance(value.type, TensorType) and isinstance(type, TensorType)
    op.require(are_tensors, "it cuts tensors")
    groups = DenseAttr.of(layout.groups, I64)
    new = cls.build(type, inputs=[value], parts=layout.parts, replica_groups=groups)
    Inserter(op).insert(new).check()
    return new.result
