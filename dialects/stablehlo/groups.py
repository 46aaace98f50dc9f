"""How a collective op splits the process grid into groups, and how a group's members talk."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from xdsl.ir import Attribute, Operation

from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.grid import Grid, Process
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, Kind
from refc.dialects.core.op import Op, Operands, Property
from refc.dialects.stablehlo.attributes import record
from refc.dialects.stablehlo.common import is_unique
from refc.dialects.stablehlo.meshes import MAX_DEVICES, MESH_AXES, groups_along
from refc.elements import Array, describe
from refc.errors import ExecutionError

Group = tuple[int, ...]  # of ranks


@dataclass(frozen=True)
class Channel:
    handle: int
    type: int


def _decode_ids(attribute: Attribute) -> DenseAttr | None:
    if isinstance(attribute, DenseAttr) and attribute.type.element.is_integer:
        return (
            attribute
            if max((attribute.type.count or 0, *attribute.type.static_shape)) <= 2 * MAX_DEVICES
            else None
        )
    return None


CHANNEL = record("channel_handle", Channel)
IDS = Kind[DenseAttr](
    f"a tensor of the ids of at most {MAX_DEVICES} devices", _decode_ids, lambda a: a
)
_GROUPS = Kind[Attribute](
    f"{IDS.description}, or axes of a mesh",
    lambda a: a if IDS.decode(a) or MESH_AXES.decode(a) else None,
    lambda a: a,
)


def process_of(env: Interpreter) -> Process:
    """A call by itself is the one process of a grid."""
    return env.process or Process(Grid(1, 1), 0)


def check_pairs(op: Op, pairs: DenseAttr) -> None:
    op.require(pairs.type.shape[1:] == (2,), "(C1) source_target_pairs has two columns")
    sources, targets = pairs.array.T.tolist()
    op.require(is_unique(sources), "(C2) the sources are distinct")
    op.require(is_unique(targets), "(C3) the targets are distinct")
    op.require(min(sources + targets, default=0) >= 0, "(C4) no id is negative")


class Collective(Op):
    """Its ids are replicas. With a channel they are partitions, unless a subclass differs."""

    is_pure = False
    takes_per_axis = False
    result_count = None
    print = Operation.print  # StableHLO has only the generic form
    covers_all: ClassVar[bool] = True  # every process is in a group
    inputs = Operands()
    channel_handle = Property(CHANNEL, default=Channel(0, 0))

    @property
    def rows(self) -> list[list[int]]:
        """The ids in each group."""
        raise NotImplementedError

    def _ranks_by_id(self, grid: Grid) -> list[list[Group]]:
        """For each copy of the groups, the ranks that each id stands for."""
        replicas, partitions = range(grid.replicas), range(grid.partitions)
        if self.channel_handle.handle <= 0:
            return [[(r * grid.partitions + p,) for r in replicas] for p in partitions]
        return [[(r * grid.partitions + p,) for p in partitions] for r in replicas]

    def groups(self, grid: Grid) -> list[Group]:
        copies = self._ranks_by_id(grid)
        count, rows = len(copies[0]), self.rows
        if self.covers_all and not any(rows):
            rows = [list(range(count))]
        needed = max((max(row) + 1 for row in rows if row), default=0)
        if needed > count or (self.covers_all and needed < count):
            raise self.error(f"is written for {needed} processes, but runs on {count}")
        return [
            tuple(
                rank
                for same_place in zip(*(ranks[n] for n in row), strict=True)
                for rank in same_place
            )
            for ranks in copies
            for row in rows
        ]

    def group_of(self, process: Process) -> Group:
        return next((group for group in self.groups(process.grid) if process.rank in group), ())

    def post(self, process: Process, receiver: int, arrays: Sequence[Array]) -> None:
        process.grid.put((self.name, self.channel_handle.handle, process.rank, receiver), arrays)

    def receive(self, process: Process, sender: int, like: Sequence[Array]) -> Sequence[Array]:
        key = (self.name, self.channel_handle.handle, sender, process.rank)
        arrays: Sequence[Array] = process.grid.take(key, self)
        theirs, ours = (", ".join(describe(x.shape, x.dtype) for x in xs) for xs in (arrays, like))
        if theirs != ours:
            raise ExecutionError(
                f"{self.name} has ({ours}) in process {process.rank}, but ({theirs}) in {sender}",
                self.where,
            )
        return arrays

    def exchange(self, env: Interpreter) -> tuple[list[tuple[Array, ...]], int]:
        """Each operand as all the group's members have it, and this process's place among them."""
        process, arrays = process_of(env), env.all(self.inputs)
        group = self.group_of(process)
        for member in group:
            self.post(process, member, arrays)
        received = [self.receive(process, member, arrays) for member in group]
        return list(zip(*received, strict=True)), group.index(process.rank)


class Grouped(Collective):
    replica_groups = Property(_GROUPS)

    @property
    def rows(self) -> list[list[int]]:
        """-1 pads the shorter groups."""
        given = self.replica_groups
        spanned: Any = MESH_AXES.decode(given)
        ids = given.array if isinstance(given, DenseAttr) else groups_along(spanned, self)
        return [[n for n in row if n != -1] for row in ids.tolist()]

    def check_groups(self, unique: str, in_range: str, may_pad: bool = False) -> None:
        if not isinstance(given := self.replica_groups, DenseAttr):
            return
        self.require(given.type.rank == 2, "replica_groups is a matrix")
        ids = [n for n in given.array.reshape(-1).tolist() if not (may_pad and n == -1)]
        self.require(is_unique(ids), f"({unique}) the ids in replica_groups are distinct")
        fits = all(n >= 0 and (n < len(ids) or not self.covers_all) for n in ids)
        self.require(fits, f"({in_range}) the ids in replica_groups are in range")


class AcrossPartitions(Grouped):
    """With a channel, an id is a replica with all its partitions, or else a rank."""

    use_global_device_ids = Property(FLAG, default=False)

    def _ranks_by_id(self, grid: Grid) -> list[list[Group]]:
        ranks, width = range(grid.replicas * grid.partitions), grid.partitions
        if self.use_global_device_ids:
            return [[(rank,) for rank in ranks]]
        if self.channel_handle.handle > 0:
            return [[tuple(ranks[first : first + width]) for first in ranks[::width]]]
        return super()._ranks_by_id(grid)

    def check_global_ids(self, number: str, least_channel: int = 1) -> None:
        if self.use_global_device_ids:
            has_channel = self.channel_handle.handle >= least_channel
            self.require(has_channel, f"({number}) use_global_device_ids needs a channel")
            is_empty = isinstance(given := self.replica_groups, DenseAttr) and not given.type.count
            self.require(not is_empty, "use_global_device_ids needs replica_groups")
