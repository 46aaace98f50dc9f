"""The ways in which a contraction can be cut into blocks, and the instructions that fit it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from refc.codegen.machine import Gpu, Multiplier
from refc.codegen.schedules.gpu.blocks import CHUNK_BYTES, Layout, Swizzled
from refc.codegen.schedules.gpu.factors import Factor, narrowed
from refc.codegen.schedules.gpu.tiles import grid_of
from refc.codegen.schedules.gpu.workgroups import powers_of_two
from refc.dialects.core.types import ELEMENTS
from refc.dialects.kernel.tensor_cores import LINE_BYTES, SUM_TYPES, WARP_GROUP
from refc.dialects.kernel.workgroup import WARP
from refc.dialects.scalar.expression import Apply, Scalar
from refc.dialects.stablehlo.dot_algorithm import to_tf32

_MOST_SUMS, _MOST_ON_TENSOR_CORES = 64, 128  # of one thread, which has only so many registers
_MOST_FETCHED = 64  # the same, for the elements of a block that pass through them
_MOST_STAGES = 8


def _as_factor_of(name: str, x: Scalar) -> Scalar | None:
    if x.type is not SUM_TYPES[name]:
        return None
    if name == "tf32":
        return x if isinstance(x, Apply) and to_tf32(x.args[-1].to(x.type)) is x else None
    return narrowed(x, ELEMENTS[name])


def multipliers(gpu: Gpu, factors: Sequence[Factor]) -> Iterator[tuple[Multiplier, list[Factor]]]:
    """The instructions that give exactly these products, each with the factors as it takes them."""
    for multiplier in gpu.products:
        values = [_as_factor_of(multiplier.factors, factor.value) for factor in factors]
        taken = [f.as_value(x) for f, x in zip(factors, values, strict=True) if x is not None]
        is_turned = any(factor.axis == 0 for factor in taken)
        if len(taken) == len(factors) and (multiplier.turns_factors or not is_turned):
            yield multiplier, taken


@dataclass(frozen=True)
class Tiling:
    gpu: Gpu
    multiplier: Multiplier | None
    factors: Sequence[Factor]
    threads: int = 0
    sizes: tuple[int, int] = 0, 0  # the rows and the columns of a block
    depth: int = 0  # its steps of the sum
    stages: int = 0  # blocks of each factor in shared memory
    pieces: int = 1  # workgroups that share the sum

    @property
    def is_by_groups(self) -> bool:
        return self.multiplier is not None and self.multiplier.threads == WARP_GROUP

    @property
    def is_async(self) -> bool:
        return self.gpu.copies_async and all(factor.copied for factor in self.factors)

    @property
    def layouts(self) -> list[Layout]:
        kind = Swizzled if self.multiplier else Layout
        pairs = zip(self.factors, self.sizes, strict=True)
        return [kind(x.value.type, (size, self.depth), x.axis) for x, size in pairs]

    @property
    def stage_bytes(self) -> int:
        return sum(layout.bytes for layout in self.layouts)

    @property
    def grid(self) -> tuple[int, int]:
        """Of the threads, or on tensor cores of the warps, whose shares should be square."""
        if self.multiplier is None:
            return grid_of(self.threads)
        warps, (rows, columns) = self.threads // WARP, self.sizes
        grids = [(down, warps // down) for down in powers_of_two(1, warps)]
        return min(grids, key=lambda grid: rows / grid[0] + columns / grid[1])

    @property
    def sums(self) -> int:
        return math.prod(self.sizes) // self.threads

    @property
    def resident(self) -> int:
        """How many workgroups a multiprocessor holds, if they take no needless registers."""
        words = self.sums * max(self.factors[0].value.type.bytes // 4, 1)
        others = 48 if self.is_by_groups else 64 if self.multiplier else 32 + words
        registers = min(max(words + others + self._fetched, 64), 256)
        by_memory = (self.gpu.shared_bytes + 1024) // (self.stages * self.stage_bytes + 1024)
        return max(min((1 << 16) // (registers * self.threads), by_memory), 1)

    @property
    def _fetched(self) -> int:
        """The elements that a thread holds in registers on their way."""
        pairs = zip(self.factors, self.sizes, strict=True)
        through = sum(size for x, size in pairs if not (self.gpu.copies_async and x.copied))
        return through * self.depth // self.threads

    def legal_threads(self) -> list[int]:
        return powers_of_two(self.multiplier.threads if self.multiplier else 1, self.gpu.threads)

    def legal_rows(self) -> list[int]:
        least, most = self._limits(0)
        return powers_of_two(max(least, self.threads // 2 * self.is_by_groups), most)

    def legal_columns(self) -> list[int]:
        """Beside its rows. A warp group takes widths between the powers of two as well."""
        (least, most), rows = self._limits(1), self.sizes[0]
        most_sums = _MOST_ON_TENSOR_CORES if self.multiplier else _MOST_SUMS
        if self.multiplier:  # each warp has a square at least
            least = max(least, 8 * self.threads // rows)
        most = min(most, most_sums * self.threads // rows)
        between = range(0, most + 1, max(least, 32))[1:] if self.is_by_groups else ()
        return sorted({*powers_of_two(least, most), *between})

    def _limits(self, side: int) -> tuple[int, int]:
        factor, threads = self.factors[side], grid_of(self.threads)[side]
        if self.multiplier:
            return 16 if factor.axis else LINE_BYTES // factor.value.type.bytes, 256
        return max(threads, CHUNK_BYTES // factor.value.type.bytes), min(16 * threads, 128)

    def legal_depths(self) -> list[int]:
        size = self.factors[0].value.type.bytes
        if self.multiplier:
            return [LINE_BYTES // size]
        depths = powers_of_two(CHUNK_BYTES // size, 64)
        return [x for x in depths if replace(self, depth=x).fits] or depths[:1]

    @property
    def fewest_stages(self) -> int:
        return 2 + self.is_by_groups

    @property
    def fits(self) -> bool:
        has_room = self.fewest_stages * self.stage_bytes <= self.gpu.shared_bytes
        return has_room and self._fetched <= _MOST_FETCHED

    def stagings(self) -> list["Tiling"]:
        """Registers hold only one block, so more stages would gain nothing without copies."""
        most = min(self.gpu.shared_bytes // self.stage_bytes, _MOST_STAGES) if self.is_async else 0
        counts = range(self.fewest_stages, max(most, self.fewest_stages) + 1)
        return [replace(self, stages=count) for count in counts]

    def with_depth(self) -> "Tiling":
        wanted = 32 if self.is_async or self.sums <= 16 else 16
        legal = self.legal_depths()
        return replace(self, depth=max((x for x in legal if x <= wanted), default=legal[0]))

    def shapes(self) -> list["Tiling"]:
        """With each size of block that fits its threads, at the usual depth."""
        tall = (replace(self, sizes=(rows, 0)) for rows in self.legal_rows())
        sized = (
            replace(x, sizes=(x.sizes[0], n)).with_depth() for x in tall for n in x.legal_columns()
        )
        return [tiling for tiling in sized if tiling.fits]
