"""Tiles on tensor cores. A warp holds its sums in patches of 16 rows by 8 columns.

In a patch, thread `4 * line + pair` of the warp has columns `2 * pair` and the next, of the rows
`line` and `line + 8`.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence

from refc.codegen.builder import Variable
from refc.codegen.machine import Multiplier
from refc.codegen.schedules.gpu.blocks import Block, Layout, Swizzled
from refc.codegen.schedules.gpu.tiles import Sums, T, Tile
from refc.codegen.schedules.gpu.workgroups import Workgroups
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, INDEX
from refc.dialects.kernel import tensor_cores
from refc.dialects.kernel.tensor_cores import SUM_TYPES, WARP_GROUP, WORD
from refc.dialects.kernel.workgroup import WARP
from refc.dialects.scalar.expression import ZERO, Index, Scalar, captured, clamp, constant

# The left factor in registers: for each 16 rows and each instruction's steps, four words.
Words = Sequence[Sequence[Sequence[Variable]]]
_STEP_BYTES = 32  # of a line along the sum, for one instruction


class OnTensorCores(Tile):
    layout = Swizzled

    def __init__(
        self,
        groups: Workgroups,
        layouts: Sequence[Layout],
        factors: str,
        firsts: Sequence[Sequence[Index]],
    ) -> None:
        """`firsts` are the rows, and the columns, at which the warp's squares of 16 start."""
        super().__init__(groups, [layout.extents[0] for layout in layouts])
        self.factors, self.firsts, self.lane = factors, firsts, groups.thread % WARP
        self.steps = _STEP_BYTES // layouts[0].element.bytes
        self.patches = [
            [self.fresh(4, SUM_TYPES[factors]) for _ in range(2 * len(firsts[1]))]
            for _ in firsts[0]
        ]
        # Bytes are turned in pairs. That leaves one half of a square with its even rows or columns,
        # and the other half with its odd ones.
        rows_mix, columns_mix = (x.axis == 0 and x.element.bytes == 1 for x in layouts)
        line, pair = self.lane // 4, self.lane % 4
        self.sharers, self.skew, self.runs = [1, 2], (8 << columns_mix) >> rows_mix, []
        for top, patches in zip(firsts[0], self.patches, strict=True):
            for half in (0, 1):
                row = top + (2 * line + half if rows_mix else line + 8 * half)
                for n, start in enumerate(firsts[1]):
                    (a, b), (c, d) = (
                        x[2 * half : 2 * half + 2] for x in patches[2 * n : 2 * n + 2]
                    )
                    if columns_mix:
                        self.runs.append(Sums(row, start + 4 * pair, [a, c, b, d]))
                    else:
                        self.runs.append(Sums(row, start + 2 * pair, [a, b]))
                        self.runs.append(Sums(row, start + 8 + 2 * pair, [c, d]))

    def as_factor(self) -> Words:
        """The sums, rounded: threads hold two patches just as they do 16 steps of a factor."""

        def word(pair: Sequence[Variable]) -> Variable:
            low, high = (self.b.emit(total.get()) for total in pair)
            op = tensor_cores.RoundPair.build(WORD, low=low, high=high, factors=self.factors)
            return self.b.variable(captured(self.b.insert(op).result), "word")

        rows = [[word(x[n : n + 2]) for x in patches for n in (0, 2)] for patches in self.patches]
        return [[words[n : n + 4] for n in range(0, len(words), 4)] for words in rows]

    @abstractmethod
    def multiply(self, left: Block | Words, right: Block, overwrites: bool = False) -> None: ...


class OnWarps(OnTensorCores):
    """The warps are a grid. Each loads its part of both blocks into registers, for `kernel.mma`."""

    def __init__(
        self, groups: Workgroups, layouts: Sequence[Layout], factors: str, grid: Sequence[int]
    ) -> None:
        warp = groups.thread // WARP
        places = warp // grid[1], warp % grid[1]
        shares = [layout.extents[0] // warps for layout, warps in zip(layouts, grid, strict=True)]
        firsts = [
            [place * share + n for n in range(0, share, 16)]
            for place, share in zip(places, shares, strict=True)
        ]
        super().__init__(groups, layouts, factors, firsts)

    def multiply(self, left: Block | Words, right: Block, overwrites: bool = False) -> None:
        if overwrites:
            self.clear()
        for n, step in enumerate(range(0, right.layout.extents[1], self.steps)):
            if isinstance(left, Block):
                lefts = [self._square(0, left, first, step) for first in self.firsts[0]]
            else:
                lefts = [[word.get() for word in row[n]] for row in left]
            for column, first in enumerate(self.firsts[1]):
                words = self._square(1, right, first, step)
                for a, patches in zip(lefts, self.patches, strict=True):
                    self._add(patches[2 * column], a, words[:2])
                    self._add(patches[2 * column + 1], a, words[2:])

    def _add(self, patch: list[Variable], a: Sequence[Scalar], b: Sequence[Scalar]) -> None:
        left, right, held = (list(map(self.b.emit, x)) for x in (a, b, [x.get() for x in patch]))
        types = [SUM_TYPES[self.factors]] * 4
        op = tensor_cores.Mma.build(*types, a=left, b=right, c=held, factors=self.factors)
        for total, result in zip(patch, self.b.insert(op).results, strict=True):
            total.set(captured(result))

    def _square(self, side: int, block: Block, first: Index, step: int) -> list[Scalar]:
        """The words of 16 rows or columns, in the order in which that side's operand has them."""
        b, layout, lane = self.b, block.layout, self.lane
        assert isinstance(layout, Swizzled)
        order = 1 if side else -1  # of the halves across, and of the halves along the sum
        quarters = [divmod(n, 2)[::order] for n in range(4)]
        if layout.axis == 0 and layout.element.bytes == 4:
            at = [(first + 8 * x + lane // 4, step + 4 * y + lane % 4) for x, y in quarters]
            return [b.load(block.memory, block.slot(*x)).bitcast(WORD) for x in at]
        if layout.axis == 0 and layout.element.bytes == 1:
            pairs = self._matrices(block, block.start + layout.in_line(step + lane, first), True)
            return [self._every_other(pairs[2 * y], pairs[2 * y + 1], x) for x, y in quarters]
        across, along = (lane // 16, lane // 8 % 2)[::order]
        corner = [first + 8 * across, step + layout.chunk * along]
        corner[1 - layout.axis] += lane % 8
        return self._matrices(block, block.slot(*corner), layout.axis == 0)

    def _matrices(self, block: Block, slot: Index, is_transposed: bool) -> list[Scalar]:
        line = self.b.offset(block.memory, slot)
        op = tensor_cores.LoadMatrices.build(*[WORD] * 4, line=line, is_transposed=is_transposed)
        return list(map(captured, self.b.insert(op).results))

    def _every_other(self, low: Scalar, high: Scalar, first: int) -> Scalar:
        low_word, high_word, picks = self.b.emit(low), self.b.emit(high), range(first, 8, 2)
        op = tensor_cores.PickBytes.build(WORD, low=low_word, high=high_word, bytes=tuple(picks))
        return captured(self.b.insert(op).result)


class OnWarpGroups(OnTensorCores):
    """Each warp group has whole rows. Its products read the blocks themselves, while it goes on."""

    lag = 1
    ROWS = 64  # of one instruction

    def __init__(self, groups: Workgroups, layouts: Sequence[Layout], factors: str) -> None:
        share = layouts[0].extents[0] * WARP_GROUP // groups.threads
        group = ZERO
        if groups.threads > WARP_GROUP:
            number = captured(groups.b.insert(tensor_cores.WarpGroup.build(I32)).result).to(INDEX)
            group = groups.b.named(clamp(number, 0, groups.threads // WARP_GROUP - 1), "group")
        self._tops = [group * share + n for n in range(0, share, self.ROWS)]
        rows = [top + groups.thread % WARP_GROUP // WARP * 16 for top in self._tops]
        columns = [constant(n) for n in range(0, layouts[1].extents[0], 16)]
        super().__init__(groups, layouts, factors, [rows, columns])

    def barrier(self) -> None:
        self.b.insert(tensor_cores.ShareWithTensorCores.build())
        super().barrier()

    def multiply(self, left: Block | Words, right: Block, overwrites: bool = False) -> None:
        b = self.b
        words = [] if isinstance(left, Block) else [x for row in left for y in row for x in y]
        lent = [x.slot for x in (*self.totals, *words)]
        b.insert(tensor_cores.BeginProducts.build(variables=lent))
        for n, step in enumerate(range(0, right.layout.extents[1], self.steps)):
            for row, (top, patches) in enumerate(zip(self._tops, self.patches, strict=True)):
                blocks = [self._described(right, ZERO, step)]
                if isinstance(left, Block):
                    blocks.insert(0, self._described(left, top, step))
                    a = [blocks[0][0]]
                else:
                    a = [b.emit(word.get()) for word in left[row][n]]
                op = tensor_cores.GroupMma.build(
                    a=a,
                    b=blocks[-1][0],
                    skipped=[skipped for _, skipped, _ in blocks],
                    sums=[total.slot for patch in patches for total in patch],
                    factors=self.factors,
                    panels=tuple(panel for _, _, panel in blocks),
                    overwrites=overwrites and n == 0,
                )
                b.insert(op)
        b.insert(tensor_cores.CommitProducts.build())

    def _described(self, block: Block, first: Index, step: int) -> tuple[Value, Value, int]:
        """A pointer that all steps share, the bytes from it to this step, and those of a panel."""
        layout, size = block.layout, block.layout.element.bytes
        assert isinstance(layout, Swizzled)
        pointer = self.b.offset(block.memory, block.slot(first, 0))
        skipped = self.b.emit((layout.slot(ZERO, constant(step)) * size).to(I32))
        return pointer, skipped, 0 if layout.axis else layout.panel * size

    def multiply_during(
        self, work: Callable[[], T], blocks: Sequence[Block], overwrites: bool = False
    ) -> T:
        self.multiply(blocks[0], blocks[1], overwrites)
        return work()

    def await_earlier(self) -> None:
        self.b.insert(tensor_cores.AwaitProducts.build(pending=self.lag))

    def take_back(self) -> None:
        totals = [total.slot for total in self.totals]
        self.b.insert(tensor_cores.AwaitProducts.build(variables=totals, pending=0))


def tile_on(
    groups: Workgroups, multiplier: Multiplier, layouts: Sequence[Layout], grid: Sequence[int]
) -> OnTensorCores:
    """`grid` is that of the warps, if they work alone."""
    if multiplier.threads == WARP_GROUP:
        return OnWarpGroups(groups, layouts, multiplier.factors)
    return OnWarps(groups, layouts, multiplier.factors, grid)
