"""Tells which ops depend on their rank, and keeps the record of which functions run per rank."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from refc.dialects.core.grid import GRID, Grid
from refc.dialects.core.kinds import INTS, STRING, list_kind
from refc.dialects.core.op import Op
from refc.dialects.stablehlo.collectives import ProcessId
from refc.dialects.stablehlo.groups import Collective, OnGrid
from refc.dialects.upstream.func import Func

_PER_RANK = "refc.per_rank"  # This lists the functions whose signature is one rank's.


_NAMES = list_kind(STRING)


def record_grid(module: ModuleOp, grid: Grid, per_rank: Sequence[Func]) -> None:
    module.attributes[GRID] = INTS.encode(grid)
    module.attributes[_PER_RANK] = _NAMES.encode(tuple(f.sym_name for f in per_rank))


def ranks_of(module: ModuleOp, function: Func) -> dict[str, Any]:
    """Returns what an artifact adds to a function's signature if the program has ranks."""
    if (names := module.attributes.get(_PER_RANK)) is None:
        return {}
    is_per_rank = function.sym_name in (_NAMES.decode(names) or ())
    return {"ranks": Grid.of(module).size, "is_per_rank": is_per_rank}


def depends_on_rank(op: Op) -> bool:
    return isinstance(op, Collective | ProcessId) or (isinstance(op, OnGrid) and op.needed > 0)
