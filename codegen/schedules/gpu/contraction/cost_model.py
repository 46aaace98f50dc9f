"""This module chooses a contraction's tiling by a model of its time on a large GPU, in cycles.

The constants are fitted to an H100. Rates are those of one multiprocessor in one cycle.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from refc.codegen.choices import Choices
from refc.codegen.machine import Gpu
from refc.codegen.schedules.gpu.contraction.operands import MatrixOperand
from refc.codegen.schedules.gpu.contraction.tiling import Tiling, intrinsics_for
from refc.codegen.schedules.gpu.hardware import MULTIPROCESSORS
from refc.dialects.kernel.workgroup import WARP

_SIMT_RATE = 128  # It counts multiply-adds without tensor cores.
_READ_RATE = 55  # It counts bytes of operands that arrive from the L2 cache.
_WRITE_RATE = 24  # It counts bytes of sums that leave.
_SUM_BYTES = 4
_LATENCY = 1150  # A tile takes so many cycles to arrive from memory.
_START = 3100  # A workgroup takes so many to start.
_SECOND_ROUND = 5200  # The launch that adds up a split sum takes so many.
_EXPOSED = 0.6  # Another workgroup's products hide all but this share of an epilogue.
# Loading an operand from shared memory costs as much as so many multiply-adds. A warp group reads
# the left operand anew for each instruction.
_SIMT_LOAD, _WARP_LOAD, _WARP_GROUP_LOAD = 1.05, 16, 42
# With fewer threads than this on a multiprocessor, the rate falls as this power of their share.
_ENOUGH_THREADS, _STARVATION = 256, 0.15

_FEWEST_THREADS = 128  # Only a hint or the tuner picks a smaller workgroup.
_SHORTEST_TRIED_SIDE = 8  # The tuner tries no tile with a shorter side.
_MOST_SPLITS = 256
_MOST_WAVES = 4  # Splitting aims at filling the device up to so many times.


class Problem(NamedTuple):
    """The sizes of a contraction, which are estimates where they are dynamic."""

    batch: int
    rows: int
    columns: int
    depth: int
    epilogue: float  # It takes so many times as long as a plain store.

    def tiles(self, tiling: Tiling) -> int:
        height, width = tiling.sizes
        return max(self.batch * math.ceil(self.rows / height) * math.ceil(self.columns / width), 1)

    def steps(self, tiling: Tiling) -> int:
        """Returns the trips of the mainloop, if the sum is not split."""
        return max(math.ceil(self.depth / tiling.depth), 1)


def choose_tiling(
    gpu: Gpu, operands: Sequence[MatrixOperand], problem: Problem, choices: Choices
) -> Tiling:
    """Makes the choices one by one. Each defaults to that of the best tiling which is left."""
    kinds = [Tiling(gpu, *kind) for kind in intrinsics_for(gpu, operands)]
    kinds = kinds or [Tiling(gpu, None, operands)]
    options = [tiling for kind in kinds for tiling in kind.with_each_size()]
    best = _fastest([tiling for tiling in options if tiling.threads >= _FEWEST_THREADS], problem)

    def narrow(name: str, field: Callable[[Tiling], int], least: int = 0) -> None:
        """Makes one choice. Values below `least` are legal, but not worth trying."""
        nonlocal options, best
        legal = sorted(set(map(field, options)))
        value = choices.pick(name, field(best), (x for x in legal if x >= least), legal)
        options = [tiling for tiling in options if field(tiling) == value]
        best = best if field(best) == value else _fastest(options, problem)

    narrow("workgroup-size", lambda x: x.threads, WARP)
    narrow("block-rows", lambda x: x.sizes[0], _SHORTEST_TRIED_SIDE)
    narrow("block-columns", lambda x: x.sizes[1], _SHORTEST_TRIED_SIDE)
    if len(kinds) > 1:
        narrow("warp-groups", lambda x: int(x.uses_warp_groups))
    options = options[0].with_each_depth()
    narrow("block-depth", lambda x: x.depth, _SHORTEST_TRIED_SIDE)
    options = options[0].with_each_stage_count()
    narrow("stages", lambda x: x.stages)
    tried = 1, max(best.splits // 2, 1), min(2 * best.splits, _MOST_SPLITS)
    return replace(
        best, splits=choices.pick("pieces", best.splits, tried, range(1, _MOST_SPLITS + 1))
    )


def _fastest(options: Sequence[Tiling], problem: Problem) -> Tiling:
    """Returns the best option, with the best stages where those are open, and the best splits."""
    staged = (y for x in options for y in ([x] if x.stages else x.with_each_stage_count()))
    split = (y for x in staged for y in _with_each_split(x, problem))
    return min(split, key=lambda tiling: _cycles(tiling, problem))


def _with_each_split(tiling: Tiling, problem: Problem) -> Iterator[Tiling]:
    """Yields the even splits whose workgroups fill a few whole waves."""
    tiles, steps = problem.tiles(tiling), problem.steps(tiling)
    wanted = (waves * MULTIPROCESSORS // tiles for waves in range(_MOST_WAVES + 1))
    for splits in sorted({min(max(n, 1), steps, _MOST_SPLITS) for n in wanted}):
        yield replace(tiling, splits=math.ceil(steps / math.ceil(steps / splits)))


def _cycles(tiling: Tiling, problem: Problem) -> float:
    """Estimates the cycles of one multiprocessor, which runs its workgroups a few at a time."""
    height, width = map(min, tiling.sizes, (problem.rows, problem.columns))
    workgroups = math.ceil(problem.tiles(tiling) * tiling.splits / MULTIPROCESSORS)
    together = min(workgroups, tiling.resident)
    multiplying = math.prod(tiling.sizes) / _rate(tiling, together * tiling.threads)
    reading = (height + width) * tiling.element_bytes / _READ_RATE
    working = together * tiling.depth * max(multiplying, reading)
    waiting = _LATENCY / (tiling.stages - tiling.fewest_stages + 1)
    steps = math.ceil(problem.steps(tiling) / tiling.splits)
    writing = workgroups * _SUM_BYTES * height * width / _WRITE_RATE
    exposed = writing * problem.epilogue * (_EXPOSED if together > 1 else 1)
    first_round = workgroups / together * (_START + steps * math.hypot(working, waiting)) + exposed
    return first_round + (_SECOND_ROUND + writing if tiling.splits > 1 else 0)


def _rate(tiling: Tiling, threads: int) -> float:
    """Estimates the multiply-adds in a cycle. A small share of a tile loads more for each."""
    down, along = (size / count for size, count in zip(tiling.sizes, tiling.grid, strict=True))
    busy: float = min(threads / _ENOUGH_THREADS, 1) ** _STARVATION
    if tiling.intrinsic is None:
        return busy * _SIMT_RATE / (1 + _SIMT_LOAD * (1 / down + 1 / along))
    if tiling.uses_warp_groups:
        return tiling.intrinsic.rate / (1 + _WARP_GROUP_LOAD / tiling.sizes[1])
    return busy * tiling.intrinsic.rate / (1 + _WARP_LOAD * (1 / down + 1 / along))
