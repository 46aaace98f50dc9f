"""The grid of processes that a program is written for. Each process is a rank."""

from collections.abc import Mapping
from typing import NamedTuple

from xdsl.ir import Operation

from refc.dialects.core.kinds import INTS
from refc.host.collectives import Groups
from refc.host.peers import Peers

MAX_RANKS = 1024
GRID = "refc.grid"  # `assign-ranks` sets this on a module that uses its grid.


class Grid(NamedTuple):
    """The shape of the grid. A process's rank is `replica * partitions + partition`."""

    replicas: int = 1
    partitions: int = 1

    @property
    def size(self) -> int:
        return self.replicas * self.partitions

    @staticmethod
    def of(op: Operation) -> "Grid":
        """Returns the grid of the module that holds `op`."""
        while parent := op.parent_op():
            op = parent
        sizes = INTS.decode(op.attributes[GRID]) if GRID in op.attributes else None
        fits = sizes and len(sizes) == 2 and min(sizes) > 0 and sizes[0] * sizes[1] <= MAX_RANKS
        return Grid(*sizes) if sizes and fits else Grid()


class Process(NamedTuple):
    """A process of the grid, as the interpreter runs it."""

    grid: Grid
    peers: Peers
    channels: Mapping[int, Groups] = {}  # They say who sends to whom, if a transfer does not.

    @property
    def rank(self) -> int:
        return self.peers.rank
