"""This module says how a collective splits the process grid into groups, and how those talk."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from xdsl.ir import Attribute, Operation

from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.grid import Grid, Process
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, Kind
from refc.dialects.core.op import Op, Operands, Property
from refc.dialects.core.traits import UNKNOWN_EFFECTS
from refc.dialects.stablehlo.attributes import record
from refc.dialects.stablehlo.common import is_unique
from refc.dialects.stablehlo.meshes import MAX_DEVICES, MESH_AXES, groups_spanned
from refc.elements import Array
from refc.errors import ExecutionError
from refc.host import collectives, peers, threads

Group = tuple[int, ...]  # A group lists ranks.
Unit = Literal["replicas", "partitions", "ranks"]


@dataclass(frozen=True)
class Channel:
    handle: int
    type: int


def _decode_ids(attribute: Attribute) -> DenseAttr | None:
    if not (isinstance(attribute, DenseAttr) and attribute.type.element.is_integer):
        return None
    sizes = attribute.type.count or 0, *attribute.type.static_shape  # An empty one may have rows.
    return attribute if max(sizes) <= 2 * MAX_DEVICES else None


CHANNEL = record("channel_handle", Channel)
IDS = Kind[DenseAttr](
    f"a tensor of the ids of at most {MAX_DEVICES} devices", _decode_ids, lambda a: a
)
_GROUPS = Kind[Attribute](
    f"{IDS.description}, or axes of a mesh",
    lambda a: a if IDS.decode(a) or MESH_AXES.decode(a) else None,
    lambda a: a,
)


class OnGrid(Op):
    """The meaning of this op depends on the process that runs it."""

    traits = UNKNOWN_EFFECTS

    @property
    def unit(self) -> Unit:
        """Returns what its ids stand for."""
        return "ranks"

    @property
    def needed(self) -> int:
        """Returns how many replicas, partitions or ranks the op's ids ask for."""
        return 0

    def require_ids(self, count: int, exactly: bool = False) -> None:
        if self.needed > count or (exactly and 0 < self.needed < count):
            raise self.error(f"is written for {self.needed} {self.unit}, but runs on {count}")

    @contextmanager
    def process(self, env: Interpreter) -> Iterator[Process]:
        """Gives the process that runs the op. Failures among the ranks get the op's location."""
        grid = Grid.of(self)
        try:
            yield env.process or Process(
                grid, peers.current(grid.size) if grid.size > 1 else threads.alone()
            )
        except ExecutionError as error:
            error.location = error.location or self.where
            raise


def check_pairs(op: Op, pairs: DenseAttr) -> None:
    op.require(pairs.type.shape[1:] == (2,), "(C1) source_target_pairs has two columns")
    sources, targets = pairs.array.T.tolist()
    op.require(is_unique(sources), "(C2) the sources are distinct")
    op.require(is_unique(targets), "(C3) the targets are distinct")
    op.require(min(sources + targets, default=0) >= 0, "(C4) no id is negative")


class Collective(OnGrid):
    """The ids of a collective are replicas, or with a channel partitions. A subclass may differ."""

    takes_per_axis = False
    result_count = None
    print = Operation.print  # StableHLO has only the generic form.
    covers_all: ClassVar[bool] = True  # Every process is in a group.
    inputs = Operands()
    channel_handle = Property(CHANNEL, default=Channel(0, 0))

    @property
    def rows(self) -> list[list[int]]:
        """Returns the ids in each group."""
        raise NotImplementedError

    @property
    def unit(self) -> Unit:
        return "partitions" if self.channel_handle.handle > 0 else "replicas"

    @property
    def needed(self) -> int:
        return max((max(row) + 1 for row in self.rows if row), default=0)

    @property
    def label(self) -> str:
        """Returns a name for the op on which the ranks that meet must agree."""
        channel = self.channel_handle.handle
        return f"{self.name} on channel {channel}" if channel > 0 else self.name

    def _ranks_by_id(self, grid: Grid) -> list[list[Group]]:
        """Returns, for each copy of the groups, the ranks that each id stands for."""
        replicas, partitions = range(grid.replicas), range(grid.partitions)
        if self.unit == "replicas":
            return [[(r * grid.partitions + p,) for r in replicas] for p in partitions]
        return [[(r * grid.partitions + p,) for p in partitions] for r in replicas]

    def groups(self, grid: Grid) -> list[Group]:
        copies = self._ranks_by_id(grid)
        count, rows = len(copies[0]), self.rows
        self.require_ids(count, exactly=self.covers_all)
        if self.covers_all and not any(rows):
            rows = [list(range(count))]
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

    def exchange(self, env: Interpreter) -> tuple[list[tuple[Array, ...]], int]:
        """Returns each operand of every member, and this process's place among the members."""
        with self.process(env) as process:
            group = self.group_of(process)
            received = collectives.gather(process.peers, self.label, group, env.all(self.inputs))
        return list(zip(*received, strict=True)), group.index(process.rank)


class Grouped(Collective):
    replica_groups = Property(_GROUPS)

    @property
    def rows(self) -> list[list[int]]:
        """Returns the ids in each group, without the -1 that pads the shorter groups."""
        given = self.replica_groups
        spanned: Any = MESH_AXES.decode(given)
        ids = given.array if isinstance(given, DenseAttr) else groups_spanned(spanned, self)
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
    """Takes an id as a replica with all its partitions if it has a channel, or as a rank."""

    use_global_device_ids = Property(FLAG, default=False)

    @property
    def unit(self) -> Unit:
        return "ranks" if self.use_global_device_ids else "replicas"

    def _ranks_by_id(self, grid: Grid) -> list[list[Group]]:
        ranks, width = range(grid.size), grid.partitions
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
