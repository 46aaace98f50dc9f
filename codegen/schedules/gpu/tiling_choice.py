"""Chooses a contraction's tiling by a model of its time on a large GPU, in cycles.

The constants are fitted to an H100.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from refc.codegen.choices import Choices
from refc.codegen.machine import Gpu
from refc.codegen.schedules.gpu.factors import Factor
from refc.codegen.schedules.gpu.tiling import Tiling, multipliers
from refc.dialects.kernel.workgroup import WARP

MULTIPROCESSORS = 132
_MULTIPLY_ADDS = 128  # of plain floats, in a cycle of one multiprocessor
_BYTES_A_CYCLE = 55  # from the second cache, to one multiprocessor
_LATENCY = 1150  # of a block from memory
_START = 3100  # of a workgroup
_SECOND_ROUND = 5200
_LEAVING_BYTES = 24  # of sums that leave a multiprocessor in a cycle
_OVERLAPPED = 0.6  # the share of that which another workgroup's products do not hide
_SHARED_LOAD = 1.05  # the cost of loading a factor from shared memory, beside a multiply-add
_MATRIX_LOAD = 16  # the same on tensor cores, for warps that work alone
_GROUP_LOAD = 42  # and for a warp group, which reads the left factor anew for each instruction
_STARVING = 0.15  # how the rate falls with under 256 threads on a multiprocessor

_FEWEST_THREADS, _MOST_PIECES, _MOST_WAVES = 128, 256, 4


class Extents(NamedTuple):
    """Of a contraction. They are estimates, where sizes are dynamic."""

    batch: int
    rows: int
    columns: int
    depth: int
    epilogue: float  # its cost, beside a plain store's

    def blocks(self, tiling: Tiling) -> int:
        height, width = tiling.sizes
        return max(self.batch * math.ceil(self.rows / height) * math.ceil(self.columns / width), 1)

    def steps(self, tiling: Tiling) -> int:
        return max(math.ceil(self.depth / tiling.depth), 1)


def cycles(tiling: Tiling, extents: Extents) -> float:
    height, width = map(min, tiling.sizes, (extents.rows, extents.columns))
    each = math.ceil(extents.blocks(tiling) * tiling.pieces / MULTIPROCESSORS)
    together = min(each, tiling.resident)
    multiplying = math.prod(tiling.sizes) / _rate(tiling, together * tiling.threads)
    reading = (height + width) * tiling.factors[0].value.type.bytes / _BYTES_A_CYCLE
    working = together * tiling.depth * max(multiplying, reading)
    waiting = _LATENCY / (tiling.stages - tiling.fewest_stages + 1)
    steps = math.ceil(extents.steps(tiling) / tiling.pieces)
    leaving = each * 4 * height * width / _LEAVING_BYTES
    exposed = leaving * extents.epilogue * (_OVERLAPPED if together > 1 else 1)
    first = each / together * (_START + steps * math.hypot(working, waiting)) + exposed
    return first + (_SECOND_ROUND + leaving if tiling.pieces > 1 else 0)


def _rate(tiling: Tiling, threads: int) -> float:
    """Multiply-adds in a cycle. Small shares load more from shared memory for each."""
    down, along = (size / count for size, count in zip(tiling.sizes, tiling.grid, strict=True))
    busy: float = min(threads / 256, 1) ** _STARVING
    if tiling.multiplier is None:
        return busy * _MULTIPLY_ADDS / (1 + _SHARED_LOAD * (1 / down + 1 / along))
    if tiling.is_by_groups:
        return tiling.multiplier.rate / (1 + _GROUP_LOAD / tiling.sizes[1])
    return busy * tiling.multiplier.rate / (1 + _MATRIX_LOAD * (1 / down + 1 / along))


def _splits(tiling: Tiling, extents: Extents) -> Iterator[Tiling]:
    """Those whose workgroups fill a few whole waves."""
    blocks, steps = extents.blocks(tiling), extents.steps(tiling)
    wanted = (waves * MULTIPROCESSORS // blocks for waves in range(_MOST_WAVES + 1))
    for pieces in sorted({min(max(n, 1), steps, _MOST_PIECES) for n in wanted}):
        yield replace(tiling, pieces=math.ceil(steps / math.ceil(steps / pieces)))


def _best(options: Sequence[Tiling], extents: Extents) -> Tiling:
    """With the stages, where those are still open, and the pieces that suit it."""
    staged = (y for x in options for y in ([x] if x.stages else x.stagings()))
    splits = (split for tiling in staged for split in _splits(tiling, extents))
    return min(splits, key=lambda tiling: cycles(tiling, extents))


def choose(gpu: Gpu, factors: Sequence[Factor], extents: Extents, choices: Choices) -> Tiling:
    """Each choice narrows the options, and its default is that of the best which is left."""
    kinds = [Tiling(gpu, *kind) for kind in multipliers(gpu, factors)]
    kinds = kinds or [Tiling(gpu, None, factors)]
    staffed = [replace(kind, threads=n) for kind in kinds for n in kind.legal_threads()]
    options = [shape for tiling in staffed for shape in tiling.shapes()]
    leader = _best([tiling for tiling in options if tiling.threads >= _FEWEST_THREADS], extents)

    def narrow(name: str, of: Callable[[Tiling], int], least: int = 0) -> None:
        """Values below `least` are legal, but not worth trying."""
        nonlocal options, leader
        legal = sorted(set(map(of, options)))
        value = choices.pick(name, of(leader), (x for x in legal if x >= least), legal)
        options = [tiling for tiling in options if of(tiling) == value]
        leader = leader if of(leader) == value else _best(options, extents)

    narrow("workgroup-size", lambda x: x.threads, WARP)
    narrow("block-rows", lambda x: x.sizes[0], 8)
    narrow("block-columns", lambda x: x.sizes[1], 8)
    if len(kinds) > 1:
        narrow("warp-groups", lambda x: int(x.is_by_groups))
    options = [replace(options[0], depth=n) for n in options[0].legal_depths()]
    narrow("block-depth", lambda x: x.depth, 8)
    options = options[0].stagings()
    narrow("stages", lambda x: x.stages)
    tried = 1, max(leader.pieces // 2, 1), min(2 * leader.pieces, _MOST_PIECES)
    pieces = choices.pick("pieces", leader.pieces, tried, range(1, _MOST_PIECES + 1))
    return replace(leader, pieces=pieces)
