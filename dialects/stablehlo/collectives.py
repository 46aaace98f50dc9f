"""This module defines the ops by which the processes of a grid compute together."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.constraints import rank_of, same_element, shape_of
from refc.dialects.core.grid import Grid
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INT
from refc.dialects.core.op import Body, Op, Property, Value, last_op
from refc.dialects.core.types import ELEMENTS, I32, compatible, element_of, sum_type, tensor_type
from refc.dialects.scalar.primitives import converted
from refc.dialects.stablehlo.combiners import Combiner
from refc.dialects.stablehlo.common import Return, is_promotable, same_shape, same_type
from refc.dialects.stablehlo.groups import (
    IDS,
    AcrossPartitions,
    Collective,
    Grouped,
    OnGrid,
    Unit,
    check_pairs,
)
from refc.elements import Array
from refc.errors import ExecutionError
from refc.host import collectives


def _pairs(op: Op, operands: Sequence[Value]) -> list[tuple[Value, Value]]:
    op.require(operands and len(operands) == len(op.results), "each operand has a result")
    return list(zip(operands, op.results, strict=True))


def _is_multiple_along(large: Value, small: Value, dimension: int) -> bool:
    """Returns whether the shapes are the same, except that one size is a multiple of the other."""
    wide, narrow = list(shape_of(large)), list(shape_of(small))
    if len(wide) != len(narrow):
        return False
    many, few = wide.pop(dimension), narrow.pop(dimension)
    return compatible(wide, narrow) and few != 0 and not (many and few and many % few)


class ProcessId(OnGrid):
    def ids(self, grid: Grid) -> list[int]:
        """Returns the id of each rank."""
        raise NotImplementedError

    def check(self) -> None:
        self.require(self.type == tensor_type((), ELEMENTS["ui32"]), "it gives a tensor<ui32>")

    def evaluate(self, env: Interpreter) -> Any:
        with self.process(env) as process:
            return np.uint32(self.ids(process.grid)[process.rank])


class ReplicaId(ProcessId):
    name = "stablehlo.replica_id"

    @property
    def unit(self) -> Unit:
        return "replicas"

    def ids(self, grid: Grid) -> list[int]:
        return [rank // grid.partitions for rank in range(grid.size)]


class PartitionId(ProcessId):
    name = "stablehlo.partition_id"

    @property
    def unit(self) -> Unit:
        return "partitions"

    def ids(self, grid: Grid) -> list[int]:
        return [rank % grid.partitions for rank in range(grid.size)]


class AllGather(AcrossPartitions):
    name = "stablehlo.all_gather"
    all_gather_dim = Property(INT)

    def check(self) -> None:
        self.check_groups("C2", "C4")
        self.check_global_ids("C5", least_channel=0)  # Exporters have printed 0.
        for x, result in _pairs(self, self.inputs):
            self.require(0 <= self.all_gather_dim < rank_of(x), "(C1) all_gather_dim is in range")
            grows = same_element(x, result) and _is_multiple_along(result, x, self.all_gather_dim)
            self.require(grows, "(C6) a result is its operand, repeated along all_gather_dim")

    def evaluate(self, env: Interpreter) -> Any:
        return [np.concatenate(parts, self.all_gather_dim) for parts in self.exchange(env)[0]]


class AllToAll(Grouped):
    name = "stablehlo.all_to_all"
    split_dimension = Property(INT)
    concat_dimension = Property(INT)
    split_count = Property(INT)

    def check(self) -> None:
        split, joined, count = self.split_dimension, self.concat_dimension, self.split_count
        self.require(count > 0, "(C4) split_count is positive")
        self.check_groups("C5", "C7")
        if isinstance(self.replica_groups, DenseAttr):
            sizes = {len(row) for row in self.rows}
            self.require(sizes == {count}, "(C8) each group has split_count members")
        for x, result in _pairs(self, self.inputs):
            shape = list(shape_of(x))
            self.require(0 <= split < len(shape), "(C1) split_dimension is in range")
            self.require(0 <= joined < len(shape), "(C3) concat_dimension is in range")
            self.require((shape[split] or 0) % count == 0, "(C2) split_count divides that size")
            shape[split] = (size := shape[split]) and size // count
            shape[joined] = (size := shape[joined]) and size * count
            fits = same_element(x, result) and compatible(shape, shape_of(result))
            self.require(fits, f"(C9) it gives {tensor_type(shape, element_of(x))}")

    def evaluate(self, env: Interpreter) -> Any:
        operands, place = self.exchange(env)
        return [
            np.concatenate(
                [np.split(x, len(parts), self.split_dimension)[place] for x in parts],
                self.concat_dimension,
            )
            for parts in operands
        ]


class Reducing(AcrossPartitions):
    terminator = Return
    computation = Body()

    def check_computation(self, number: str, operands: Sequence[Value]) -> None:
        for x, result in _pairs(self, operands):
            scalar, body = tensor_type((), element_of(result)), self.computation
            types = body.arg_types, last_op(body).operand_types
            merges = types == ((scalar, scalar), (scalar,))
            self.require(merges, f"({number}) the computation merges two {scalar}")
            widens = is_promotable(element_of(x), element_of(result))
            self.require(
                widens, f"({number}) {element_of(x)} is promotable to {element_of(result)}"
            )

    def reduced(self, env: Interpreter, parts: Sequence[Array]) -> Array:
        """Merges the parts from left to right, in the order of the group."""
        combiner, result = Combiner(self.computation), self.results[:1]
        held = [combiner.held([x], result) for x in parts]
        return combiner.rounded(reduce(lambda x, y: combiner.run(env, x + y), held), result)[0]


class AllReduce(Reducing):
    name = "stablehlo.all_reduce"

    def check(self) -> None:
        self.check_groups("C1", "C3", may_pad=True)
        self.check_global_ids("C4")
        self.check_computation("C5", self.inputs)
        self.require(all(map(same_shape, self.inputs, self.results)), "(C6) the shapes are kept")

    def evaluate(self, env: Interpreter) -> Any:
        return [self.reduced(env, parts) for parts in self.exchange(env)[0]]


class ReduceScatter(Reducing):
    name = "stablehlo.reduce_scatter"
    scatter_dimension = Property(INT)

    def check(self) -> None:
        self.require(len(self.inputs) == 1, "it takes one operand")
        self.check_groups("C3", "C5")
        self.check_global_ids("C6")
        self.check_computation("C7", self.inputs)
        [x], dimension = self.inputs, self.scatter_dimension
        self.require(0 <= dimension < rank_of(x), "(C2) scatter_dimension is in range")
        shrinks = _is_multiple_along(x, self.result, dimension) and shape_of(x)[dimension] != 0
        self.require(shrinks, "(C8) the result is an equal part along scatter_dimension")

    def evaluate(self, env: Interpreter) -> Any:
        [parts], place = self.exchange(env)
        return [np.split(self.reduced(env, parts), len(parts), self.scatter_dimension)[place]]


class CrossReplicaSum(Grouped):
    """This is the older name of an `all_reduce` that adds."""

    name = "stablehlo.cross-replica-sum"

    def check(self) -> None:
        self.require(len(self.inputs) == 1, "it takes one operand")
        self.check_groups("C1", "C3", may_pad=True)
        self.require(same_type(*_pairs(self, self.inputs)[0]), "the type is kept")

    def evaluate(self, env: Interpreter) -> Any:
        [parts], _ = self.exchange(env)
        total = reduce(np.add, (x.astype(sum_type(self.element_type).dtype) for x in parts))
        return [converted(total, self.element_type)]


class Rooted(Grouped):
    """The root is a group's first member, unless the last operand names one for each other."""

    has_dynamic_root = Property(FLAG, default=False)

    @property
    def data(self) -> Sequence[Value]:
        return self.inputs[:-1] if self.has_dynamic_root else self.inputs

    def check_roots(self, number: str) -> None:
        roots = (tensor_type([len(self.data)], I32),) * self.has_dynamic_root
        names_roots = tuple(self.operand_types[len(self.data) :]) == roots
        self.require(names_roots, f"({number}) the last operand has an i32 for each of the others")

    def roots(self, env: Interpreter, members: int) -> list[int]:
        roots: list[int] = (
            env[self.inputs[-1]].tolist() if self.has_dynamic_root else [0] * len(self.data)
        )
        if not all(0 <= root < members for root in roots):
            raise ExecutionError(f"{self.name} has a root that is not in its group", self.where)
        return roots


class CollectiveBroadcast(Rooted):
    name = "stablehlo.collective_broadcast"
    covers_all = False

    def check(self) -> None:
        self.check_groups("C1", "C2")
        self.check_roots("C4")
        self.require(
            all(same_type(*pair) for pair in _pairs(self, self.data)), "(C3) types are kept"
        )

    def evaluate(self, env: Interpreter) -> Any:
        with self.process(env) as process:
            group = self.group_of(process)
        if not group:
            return [np.zeros_like(env[x]) for x in self.data]
        roots, operands = self.roots(env, len(group)), self.exchange(env)[0]
        return [operands[position][root] for position, root in enumerate(roots)]


class CollectiveReduce(Rooted, Reducing):
    """Only the root gets the result. The others get zeros."""

    name = "stablehlo.collective_reduce"

    def check(self) -> None:
        self.check_groups("C1", "C2", may_pad=True)
        self.check_global_ids("I3")
        self.check_roots("C3")
        self.check_computation("C4", self.data)
        self.require(all(map(same_shape, self.data, self.results)), "(C3) the shapes are kept")

    def evaluate(self, env: Interpreter) -> Any:
        operands, place = self.exchange(env)
        totals = [self.reduced(env, parts) for parts in operands[: len(self.data)]]
        roots = self.roots(env, len(operands[0]))
        return [
            x if root == place else np.zeros_like(x) for x, root in zip(totals, roots, strict=True)
        ]


class CollectivePermute(Collective):
    name = "stablehlo.collective_permute"
    covers_all = False
    source_target_pairs = Property(IDS)

    @property
    def rows(self) -> list[list[int]]:
        return list(self.source_target_pairs.array.tolist())

    def check(self) -> None:
        self.require(len(self.inputs) == 1, "it takes one operand")
        check_pairs(self, self.source_target_pairs)
        self.require(same_type(*_pairs(self, self.inputs)[0]), "(C5) the type is kept")

    def evaluate(self, env: Interpreter) -> Any:
        with self.process(env) as process:
            pairs, arrays = self.groups(process.grid), env.all(self.inputs)
            return collectives.permuted(process.peers, self.label, pairs, arrays)
