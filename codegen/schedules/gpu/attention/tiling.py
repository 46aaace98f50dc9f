"""This module chooses attention's intrinsic, a workgroup's queries, and the keys in a tile."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from refc.codegen.schedules.gpu.contraction.layouts import Layout
from refc.codegen.schedules.gpu.contraction.operands import MatrixOperand, narrowed
from refc.codegen.schedules.gpu.contraction.tensor_cores import SQUARE, WARP_GROUP_ROWS
from refc.codegen.schedules.gpu.contraction.tiling import MmaTiling, intrinsics_for
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.gpu.hardware import MULTIPROCESSORS, REGISTERS, RESERVED_SHARED_BYTES
from refc.codegen.schedules.gpu.rounding import ceil_power_of_two, powers_of_two
from refc.codegen.schedules.sizes import divide_up, points_in
from refc.dialects.core.types import F32
from refc.dialects.kernel.workgroup import WARP
from refc.dialects.scalar.expression import Index

_SIMT_THREADS_IN_A_ROW = 16  # Without tensor cores, at most so many threads share a query.
_SIMT_UNIT = 4  # Without them, the keys of a tile and a head's size are multiples of this.
_LONGEST_SIMT_SIDE, _LONGEST_SIDE = 64, 128  # These bound the queries and the keys of a tile.
# A thread's registers hold so many sums of both products, weights, and elements being loaded.
_MOST_SIMT_HELD, _MOST_HELD = 96, 192
_OTHER_REGISTERS = 32  # It needs about so many beside its sums.
_FLAG_BYTES = 1024  # The all-reduce of the flags for skipping takes so much shared memory.
_WANTED_WAVES = 3  # Tiles are short enough to fill the device so many times.
_WANTED_RESIDENT = 2  # Then one workgroup's softmax hides behind the other's products.


@dataclass(frozen=True)
class AttentionTiling(MmaTiling):
    """A tiling whose operands are the queries, the keys and the values."""

    queries: int = 0
    keys: int = 0

    @property
    def threads(self) -> int:
        if self.intrinsic:  # A warp has 16 whole rows, so that its weights stay in its registers.
            return self.queries // SQUARE * WARP
        in_row = min(self.keys, _SIMT_THREADS_IN_A_ROW)
        return min(self.gpu.threads, max(self.queries * in_row // 2, 1))

    @property
    def grid(self) -> tuple[int, int]:
        if self.intrinsic:
            return self.queries // SQUARE, 1
        in_row = min(self.keys, _SIMT_THREADS_IN_A_ROW, self.threads)
        return self.threads // in_row, in_row

    @property
    def layouts(self) -> list[Layout]:
        """The tiles of queries, keys, weights and values. Heads are padded with zeros."""
        query, key, value = self.operands
        unit = SQUARE if self.intrinsic else _SIMT_UNIT
        depth = _padded(query.loops[1], unit)
        values = self.layout(value, _padded(value.loops[0], max(unit, self.grid[1])), self.keys)
        weights = replace(values, extents=(self.queries, self.keys), axis=1)
        return [
            self.layout(query, self.queries, depth),
            self.layout(key, self.keys, depth),
            weights,
            values,
        ]

    @property
    def stages(self) -> int:
        """Without asynchronous copies, the next keys and values can wait in registers."""
        is_copied = any(operand.is_async_on(self.gpu) for operand in self.operands[1:])
        return 2 if is_copied or self.uses_warp_groups else 1

    @property
    def shared_bytes(self) -> int:
        queries, keys, weights, values = (layout.bytes for layout in self.layouts)
        return queries + self.stages * (keys + values) + (0 if self.intrinsic else weights)

    @property
    def resident(self) -> int:
        """The number of workgroups that should share a multiprocessor, or 0 to leave that open."""
        if not self.uses_warp_groups:
            return 0
        sums = self.queries * (self.keys + self.layouts[3].extents[0]) // self.threads
        taken = self.shared_bytes + _FLAG_BYTES + RESERVED_SHARED_BYTES
        by_memory = self.gpu.shared_bytes // taken
        return max(min(by_memory, REGISTERS // ((sums + _OTHER_REGISTERS) * self.threads)), 1)

    @property
    def fits(self) -> bool:
        _, keys, _, values = self.layouts
        # Each key has a score, and a weight of half a register.
        held = self.queries * (self.keys * 3 // 2 + values.extents[0])
        if not all(operand.is_async_on(self.gpu) for operand in self.operands[1:]):
            held += self.keys * (keys.extents[1] + values.extents[0])
        most = _MOST_HELD if self.intrinsic else _MOST_SIMT_HELD
        softmax_bytes = self.queries * self.grid[1] * F32.bytes
        has_room = self.shared_bytes + softmax_bytes + _FLAG_BYTES <= self.gpu.shared_bytes
        return has_room and held <= most * self.threads

    def with_each_size(self) -> list["AttentionTiling"]:
        least, most = (SQUARE, _LONGEST_SIDE) if self.intrinsic else (1, _LONGEST_SIMT_SIDE)
        heights = powers_of_two(WARP_GROUP_ROWS if self.uses_warp_groups else least, most)
        widths = powers_of_two(max(least, _SIMT_UNIT), most)
        sized = (replace(self, queries=x, keys=y) for x in heights for y in widths)
        return [tiling for tiling in sized if tiling.fits]


def _padded(loops: Sequence[Index], unit: int) -> int:
    return divide_up(points_in(loops).known or 1, unit) * unit


def choose_tiling(
    dispatch: GpuDispatch,
    operands: Sequence[MatrixOperand],
    may_round: bool,
    heads: int,
    queries: int,
    keys: int,
) -> AttentionTiling:
    """Chooses for these estimated sizes. Tensor cores need `may_round`, to narrow the weights."""
    gpu, pick, (query, key, value), kinds = dispatch.gpu, dispatch.choices.pick, operands, []
    for intrinsic, taken in intrinsics_for(gpu, (query, key)):
        element = taken[0].value.type
        if may_round and element.bits == 16 and (x := narrowed(value.value, element)) is not None:
            kinds.append(AttentionTiling(gpu, intrinsic, [*taken, replace(value, value=x)]))
    simt = AttentionTiling(gpu, None, [replace(query, needs_k_major=True), key, value])
    # If workgroups have one thread, no tile fits its registers, and it takes the smallest.
    smallest = [replace(simt, queries=1, keys=_SIMT_UNIT)]
    options = next(filter(None, (kind.with_each_size() for kind in (*kinds, simt))), smallest)
    filling = heads * queries / MULTIPROCESSORS / _WANTED_WAVES
    tallest = ceil_power_of_two(min(queries, filling), SQUARE, _LONGEST_SIDE)
    widest = ceil_power_of_two(keys, SQUARE, _LONGEST_SIDE)

    def merit(tiling: AttentionTiling) -> tuple[float, ...]:
        """Large tiles load the least, but they must leave work for every multiprocessor."""
        excess = max(tiling.queries / tallest, 1) * max(tiling.keys / widest, 1)
        reuse = 1 / (1 / tiling.queries + 1 / tiling.keys)
        return -excess, min(tiling.resident, _WANTED_RESIDENT), reuse, tiling.queries

    rows = pick("block-rows", max(options, key=merit).queries, (x.queries for x in options))
    options = [tiling for tiling in options if tiling.queries == rows]
    columns = pick("block-columns", max(options, key=merit).keys, (x.keys for x in options))
    return replace(options[0], keys=columns)
