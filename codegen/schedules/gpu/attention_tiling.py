"""Chooses how many queries a workgroup takes, how many keys at a time, and on which instruction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from refc.codegen.choices import Choices
from refc.codegen.machine import Gpu, Multiplier
from refc.codegen.schedules.gpu.blocks import Layout, Swizzled
from refc.codegen.schedules.gpu.factors import Factor, narrowed
from refc.codegen.schedules.gpu.tiling import multipliers
from refc.codegen.schedules.gpu.tiling_choice import MULTIPROCESSORS
from refc.codegen.schedules.gpu.workgroups import power_of_two, powers_of_two
from refc.codegen.schedules.sizes import points_in
from refc.dialects.core.types import F32
from refc.dialects.kernel.tensor_cores import WARP_GROUP
from refc.dialects.scalar.expression import Index

_MOST_ALONG = 16  # threads that share a row, without tensor cores
_MOST_HELD = 192  # a thread's sums of both products, its weights, and what it is fetching
_VOTE_BYTES = 1024


@dataclass(frozen=True)
class AttentionTiling:
    gpu: Gpu
    multiplier: Multiplier | None
    factors: Sequence[Factor]  # the queries, the keys and the values
    queries: int = 0  # of a block
    keys: int = 0

    @property
    def is_by_groups(self) -> bool:
        return self.multiplier is not None and self.multiplier.threads == WARP_GROUP

    @property
    def threads(self) -> int:
        """On tensor cores a warp has 16 whole rows, so that its weights stay in its registers."""
        if self.multiplier:
            return 2 * self.queries
        return min(self.gpu.threads, max(self.queries * min(self.keys, _MOST_ALONG) // 2, 1))

    @property
    def grid(self) -> tuple[int, int]:
        """Of the warps on tensor cores, and else of the threads."""
        if self.multiplier:
            return self.queries // 16, 1
        along = min(self.keys, _MOST_ALONG, self.threads)
        return self.threads // along, along

    @property
    def layouts(self) -> list[Layout]:
        """Of the queries, the keys, the weights and the values. Heads are padded with zeros."""
        query, key, value = self.factors
        kind, unit = (Swizzled, 16) if self.multiplier else (Layout, 4)
        depth = _padded(query.loops[1], unit)
        width = _padded(value.loops[0], max(unit, self.grid[1]))
        return [
            kind(query.value.type, (self.queries, depth), query.axis),
            kind(key.value.type, (self.keys, depth), key.axis),
            kind(value.value.type, (self.queries, self.keys), 1),
            kind(value.value.type, (width, self.keys), value.axis),
        ]

    @property
    def is_async(self) -> bool:
        return self.gpu.copies_async and all(factor.copied for factor in self.factors[1:])

    @property
    def stages(self) -> int:
        """Without copies, the next keys and values can wait in registers."""
        is_copied = self.gpu.copies_async and any(factor.copied for factor in self.factors[1:])
        return 2 if is_copied or self.is_by_groups else 1

    @property
    def block_bytes(self) -> int:
        queries, keys, weights, values = (layout.bytes for layout in self.layouts)
        return queries + self.stages * (keys + values) + (0 if self.multiplier else weights)

    @property
    def resident(self) -> int:
        """Workgroups that should share a multiprocessor, so that one's softmax hides behind
        another's products."""
        if not self.is_by_groups:
            return 0
        registers = (self.keys + self.layouts[3].extents[0]) // 2 + 32
        by_memory = self.gpu.shared_bytes // (self.block_bytes + 2 * _VOTE_BYTES)
        return max(min(by_memory, (1 << 16) // (registers * self.threads)), 1)

    @property
    def fits(self) -> bool:
        _, keys, _, values = self.layouts
        held = self.queries * (self.keys * 3 // 2 + values.extents[0])
        if not self.is_async:
            held += self.keys * (keys.extents[1] + values.extents[0])
        most = _MOST_HELD if self.multiplier else _MOST_HELD // 2
        board = self.queries * self.grid[1] * F32.bytes
        has_room = self.block_bytes + board + _VOTE_BYTES <= self.gpu.shared_bytes
        return has_room and held <= most * self.threads


def _padded(loops: Sequence[Index], unit: int) -> int:
    return -(-(points_in(loops).known or 1) // unit) * unit


def choose(
    gpu: Gpu, factors: Sequence[Factor], may_round: bool, estimates: Sequence[int], choices: Choices
) -> AttentionTiling:
    """`estimates` count the heads, the queries and the keys. With `may_round`, the weights may be
    rounded to the type of the values, as tensor cores need."""
    (heads, queries, keys), kinds = estimates, []
    for multiplier, taken in multipliers(gpu, factors[:2]):
        element = taken[0].value.type
        if (
            may_round
            and element.bits == 16
            and (value := narrowed(factors[2].value, element)) is not None
        ):
            kinds.append(AttentionTiling(gpu, multiplier, [*taken, factors[2].as_value(value)]))
    plain = AttentionTiling(gpu, None, [replace(factors[0], is_read_along_sum=True), *factors[1:]])

    def options(kind: AttentionTiling) -> list[AttentionTiling]:
        least = 64 if kind.is_by_groups else 16 if kind.multiplier else 1
        most = 128 if kind.multiplier else 64
        heights, widths = (
            powers_of_two(least, most),
            powers_of_two(16 if kind.multiplier else 4, most),
        )
        sized = (replace(kind, queries=x, keys=y) for x in heights for y in widths)
        return [tiling for tiling in sized if tiling.fits]

    # One thread has no block that fits its registers, and takes the smallest.
    found = next(filter(None, map(options, (*kinds, plain))), [replace(plain, queries=1, keys=4)])
    tallest = min(
        power_of_two(queries, 16, 128),
        power_of_two(heads * queries / MULTIPROCESSORS / 3, 16, 128),
    )
    widest = power_of_two(keys, 16, 128)

    def merit(tiling: AttentionTiling) -> tuple[float, ...]:
        """Large blocks load the least, but must leave work for every multiprocessor."""
        excess = max(tiling.queries / tallest, 1) * max(tiling.keys / widest, 1)
        return (
            -excess,
            min(tiling.resident, 2),
            1 / (1 / tiling.queries + 1 / tiling.keys),
            tiling.queries,
        )

    rows = choices.pick("block-rows", max(found, key=merit).queries, (x.queries for x in found))
    found = [tiling for tiling in found if tiling.queries == rows]
    columns = choices.pick("block-columns", max(found, key=merit).keys, (x.keys for x in found))
    return replace(found[0], keys=columns)
