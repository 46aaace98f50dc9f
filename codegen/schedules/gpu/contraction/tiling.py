"""This module lists the legal tilings of a contraction, and the MMA intrinsics that suit it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from refc.codegen.machine import Gpu, MmaIntrinsic
from refc.codegen.schedules.gpu.contraction.layouts import Layout, SwizzledLayout
from refc.codegen.schedules.gpu.contraction.mma import BlockMma, SimtMma
from refc.codegen.schedules.gpu.contraction.operands import MatrixOperand, narrowed
from refc.codegen.schedules.gpu.contraction.tensor_cores import (
    SQUARE,
    WARP_GROUP_ROWS,
    WarpGroupMma,
    WarpMma,
)
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.gpu.hardware import REGISTERS, RESERVED_SHARED_BYTES, VECTOR_BYTES
from refc.codegen.schedules.gpu.rounding import log2, powers_of_two
from refc.dialects.core.op import Value
from refc.dialects.core.types import ELEMENTS
from refc.dialects.kernel.tensor_cores import LINE_BYTES, SUM_TYPES, SWIZZLE_BYTES, WARP_GROUP
from refc.dialects.kernel.workgroup import WARP
from refc.dialects.scalar.expression import Apply, Scalar
from refc.dialects.stablehlo.dot_algorithm import to_tf32

# A thread's registers hold so many sums, and so many elements on their way to shared memory.
_MOST_SIMT_SUMS, _MOST_TENSOR_CORE_SUMS, _MOST_STAGED = 64, 128, 64
# Beside those, a thread needs about so many registers with each kind of MMA, and so many in all.
_SIMT_REGISTERS, _WARP_REGISTERS, _WARP_GROUP_REGISTERS = 32, 64, 48
_FEWEST_REGISTERS, _MOST_REGISTERS = 64, 256
_LONGEST_SIMT_SIDE, _LONGEST_TENSOR_CORE_SIDE = 128, 256  # These bound a workgroup's tile.
_LONGEST_THREAD_SIDE = 16  # This bounds a thread's register tile.
_WARP_GROUP_COLUMNS = 32  # A warp group's tile may be any multiple of this wide.
# A tile is deep by default unless it passes through registers of which many sums leave few free.
_SHALLOW, _DEEP, _DEEPEST, _FEW_SUMS = 16, 32, 64, 16
_MOST_STAGES = 8


def intrinsics_for(
    gpu: Gpu, operands: Sequence[MatrixOperand]
) -> Iterator[tuple[MmaIntrinsic, list[MatrixOperand]]]:
    """Yields the intrinsics that give exactly these products, with the operands in their types."""
    for intrinsic in gpu.products:
        values = [(x, _in_type(intrinsic.element, x.value)) for x in operands]
        taken = [replace(x, value=value) for x, value in values if value is not None]
        is_k_major = all(operand.axis == 1 for operand in taken)
        if len(taken) == len(operands) and (is_k_major or intrinsic.allows_transposed):
            yield intrinsic, taken


def _in_type(element: str, x: Scalar) -> Scalar | None:
    if x.type is not SUM_TYPES[element]:
        return None
    if element == "tf32":
        return x if isinstance(x, Apply) and to_tf32(x.args[-1].to(x.type)) is x else None
    return narrowed(x, ELEMENTS[element])


@dataclass(frozen=True)
class MmaTiling(ABC):
    """The base of a contraction's and of attention's tilings. An intrinsic of None is SIMT."""

    gpu: Gpu
    intrinsic: MmaIntrinsic | None
    operands: Sequence[MatrixOperand]

    @property
    @abstractmethod
    def grid(self) -> tuple[int, int]:
        """The rows and columns of the grid of warps on tensor cores, and otherwise of threads."""

    @property
    def uses_warp_groups(self) -> bool:
        return self.intrinsic is not None and self.intrinsic.threads == WARP_GROUP

    def layout(self, operand: MatrixOperand, across: int, depth: int) -> Layout:
        kind = SwizzledLayout if self.intrinsic else Layout
        return kind(operand.value.type, (across, depth), operand.axis)

    def allocate(self, dispatch: GpuDispatch, size: int) -> Value:
        """Allocates `size` bytes of shared memory, for the tiles and then for the epilogue."""
        element = self.operands[0].value.type
        alignment = {"alignment": SWIZZLE_BYTES} if self.intrinsic else {}
        return dispatch.shared(element, size // element.bytes, "blocks", **alignment)

    def block_mma(self, dispatch: GpuDispatch, layouts: Sequence[Layout]) -> BlockMma:
        if self.intrinsic is None:
            return SimtMma(dispatch, layouts, self.grid)
        if self.uses_warp_groups:
            return WarpGroupMma(dispatch, layouts, self.intrinsic.element)
        return WarpMma(dispatch, layouts, self.intrinsic.element, self.grid)


@dataclass(frozen=True)
class Tiling(MmaTiling):
    """A contraction's tiling. Its fields are chosen in order, and are 0 until then."""

    threads: int = 0
    sizes: tuple[int, int] = 0, 0  # A workgroup's tile has so many rows and columns,
    depth: int = 0  # and the operands' tiles take so many steps of the sum.
    stages: int = 0  # Shared memory holds so many tiles of each operand.
    splits: int = 1  # So many workgroups share the sum.

    @property
    def element_bytes(self) -> int:
        return self.operands[0].value.type.bytes

    @property
    def is_async(self) -> bool:
        return all(operand.is_async_on(self.gpu) for operand in self.operands)

    @property
    def layouts(self) -> list[Layout]:
        pairs = zip(self.operands, self.sizes, strict=True)
        return [self.layout(operand, size, self.depth) for operand, size in pairs]

    @property
    def stage_bytes(self) -> int:
        return sum(layout.bytes for layout in self.layouts)

    @property
    def fewest_stages(self) -> int:
        """One tile is loaded while one is multiplied. A warp group has one more still in flight."""
        return 3 if self.uses_warp_groups else 2

    @property
    def grid(self) -> tuple[int, int]:
        if self.intrinsic is None:
            down = 1 << log2(self.threads) // 2
            return down, self.threads // down
        # A warp loads the least if its share of the tile is square.
        warps, (rows, columns) = self.threads // WARP, self.sizes
        grids = [(down, warps // down) for down in powers_of_two(1, warps)]
        return min(grids, key=lambda grid: rows / grid[0] + columns / grid[1])

    @property
    def resident(self) -> int:
        """The number of workgroups that a multiprocessor holds, if they waste no registers."""
        words = self._sums * max(self.element_bytes // 4, 1)
        others = _SIMT_REGISTERS + words
        if self.intrinsic:
            others = _WARP_GROUP_REGISTERS if self.uses_warp_groups else _WARP_REGISTERS
        registers = min(max(words + others + self._staged, _FEWEST_REGISTERS), _MOST_REGISTERS)
        shared_bytes = self.stages * self.stage_bytes + RESERVED_SHARED_BYTES
        by_memory = (self.gpu.shared_bytes + RESERVED_SHARED_BYTES) // shared_bytes
        return max(min(REGISTERS // (registers * self.threads), by_memory), 1)

    @property
    def _sums(self) -> int:
        return math.prod(self.sizes) // self.threads

    @property
    def _staged(self) -> int:
        """The number of elements that a thread holds in registers on their way to shared memory."""
        pairs = zip(self.operands, self.sizes, strict=True)
        return sum(n for x, n in pairs if not x.is_async_on(self.gpu)) * self.depth // self.threads

    @property
    def _fits(self) -> bool:
        has_room = self.fewest_stages * self.stage_bytes <= self.gpu.shared_bytes
        return has_room and self._staged <= _MOST_STAGED

    # Each of these methods makes one more choice, in every legal way.

    def with_each_size(self) -> Iterator["Tiling"]:
        """Yields a tiling for each workgroup size and each tile that fits, at the usual depth."""
        for threads in powers_of_two(
            self.intrinsic.threads if self.intrinsic else 1, self.gpu.threads
        ):
            staffed = replace(self, threads=threads)
            for sizes in staffed._legal_sizes():
                if (tiling := replace(staffed, sizes=sizes)._at_usual_depth())._fits:
                    yield tiling

    def with_each_depth(self) -> list["Tiling"]:
        if self.intrinsic:
            return [replace(self, depth=LINE_BYTES // self.element_bytes)]
        depths = powers_of_two(VECTOR_BYTES // self.element_bytes, _DEEPEST)
        tilings = [replace(self, depth=depth) for depth in depths]
        return [tiling for tiling in tilings if tiling._fits] or tilings[:1]

    def with_each_stage_count(self) -> list["Tiling"]:
        # Registers hold only one tile, so more stages gain nothing without asynchronous copies.
        most = min(self.gpu.shared_bytes // self.stage_bytes, _MOST_STAGES) if self.is_async else 0
        counts = range(self.fewest_stages, max(most, self.fewest_stages) + 1)
        return [replace(self, stages=count) for count in counts]

    def _at_usual_depth(self) -> "Tiling":
        wanted = _DEEP if self.is_async or self._sums <= _FEW_SUMS else _SHALLOW
        legal = self.with_each_depth()
        return next((x for x in reversed(legal) if x.depth <= wanted), legal[0])

    def _legal_sizes(self) -> Iterator[tuple[int, int]]:
        (fewest_rows, most_rows), (fewest_columns, most_columns) = map(self._side_limits, (0, 1))
        if self.uses_warp_groups:
            fewest_rows = max(fewest_rows, self.threads // WARP_GROUP * WARP_GROUP_ROWS)
        most_sums = _MOST_TENSOR_CORE_SUMS if self.intrinsic else _MOST_SIMT_SUMS
        for rows in powers_of_two(fewest_rows, most_rows):
            least, most = fewest_columns, min(most_columns, most_sums * self.threads // rows)
            if self.intrinsic:  # Each warp has at least a square.
                least = max(least, SQUARE * SQUARE * self.threads // WARP // rows)
            widths = set(powers_of_two(least, most))
            if self.uses_warp_groups:
                step = max(least, _WARP_GROUP_COLUMNS)
                widths.update(range(step, most + 1, step))
            yield from ((rows, columns) for columns in sorted(widths))

    def _side_limits(self, side: int) -> tuple[int, int]:
        if self.intrinsic:
            line = SQUARE if self.operands[side].axis == 1 else LINE_BYTES // self.element_bytes
            return line, _LONGEST_TENSOR_CORE_SIDE
        threads = self.grid[side]
        least = max(threads, VECTOR_BYTES // self.element_bytes)
        return least, min(_LONGEST_THREAD_SIDE * threads, _LONGEST_SIMT_SIDE)
