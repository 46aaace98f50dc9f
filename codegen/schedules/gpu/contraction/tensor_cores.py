"""This module multiplies tiles on tensor cores, by a warp's `mma` or by a warp group's `wgmma`.

PTX fixes which thread holds what. A warp's accumulators are *atoms* of 16 rows by 8 columns, which
is what one `mma` gives. In an atom, lane `4 * line + pair` has the columns `2 * pair` and the next,
of the rows `line` and `line + 8`. Operands are loaded for 16 rows or columns at once, so two atoms
side by side make a *square*.
"""

from abc import abstractmethod
from collections.abc import Sequence

from refc.codegen.builder import Variable
from refc.codegen.schedules.gpu.contraction.layouts import Layout, SharedTile, SwizzledLayout
from refc.codegen.schedules.gpu.contraction.mma import BlockMma, Fragment
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, INDEX
from refc.dialects.kernel import tensor_cores
from refc.dialects.kernel.tensor_cores import SUM_TYPES, WARP_GROUP, WORD
from refc.dialects.kernel.workgroup import WARP
from refc.dialects.scalar.expression import ZERO, Index, Scalar, captured, clamp, constant

SQUARE = 16
WARP_GROUP_ROWS = 64  # One `wgmma` computes so many rows.
_DEPTH_BYTES = 32  # One instruction takes so much of each row and column along the sum.

# A left operand in registers has four words for each square of rows and each instruction's depth.
InRegisters = Sequence[Sequence[Sequence[Variable]]]


class TensorCoreMma(BlockMma):
    def __init__(
        self,
        dispatch: GpuDispatch,
        layouts: Sequence[Layout],
        element: str,
        rows: Sequence[Index],
        columns: Sequence[Index],
    ) -> None:
        """The warp's squares start at each of `rows` and each of `columns`."""
        super().__init__(dispatch, layouts)
        self.element, self.rows, self.columns = element, rows, columns
        self.lane, self.depth = dispatch.thread % WARP, _DEPTH_BYTES // layouts[0].element.bytes
        self.atoms = [
            [self.new_sums(4, SUM_TYPES[element]) for _ in range(2 * len(columns))] for _ in rows
        ]
        # Bytes are transposed in pairs. That leaves one half of a square with its even rows or
        # columns, and the other half with its odd ones.
        rows_alternate, columns_alternate = (
            not x.is_k_major and x.element.bytes == 1 for x in layouts
        )
        line, pair = self.lane // 4, self.lane % 4
        self.row_partners, self.fragments = [1, 2], []
        self.row_padding = (16 if columns_alternate else 8) // (2 if rows_alternate else 1)
        for top, atoms in zip(rows, self.atoms, strict=True):
            for half in (0, 1):
                row = top + (2 * line + half if rows_alternate else line + 8 * half)
                for start, left, right in zip(columns, atoms[::2], atoms[1::2], strict=True):
                    (a, b), (c, d) = (atom[2 * half : 2 * half + 2] for atom in (left, right))
                    if columns_alternate:
                        self.fragments.append(Fragment(row, start + 4 * pair, [a, c, b, d]))
                    else:
                        self.fragments.append(Fragment(row, start + 2 * pair, [a, b]))
                        self.fragments.append(Fragment(row, start + 8 + 2 * pair, [c, d]))

    def as_left_operand(self) -> InRegisters:
        """Rounds the sums. Threads hold a square of them just as they do of a left operand."""

        def word(pair: Sequence[Variable]) -> Variable:
            low, high = (self.b.emit(total.get()) for total in pair)
            op = tensor_cores.RoundPair.build(WORD, low=low, high=high, factors=self.element)
            return self.b.variable(captured(self.b.insert(op).result), "word")

        rows = [[word(x[n : n + 2]) for x in atoms for n in (0, 2)] for atoms in self.atoms]
        return [[words[n : n + 4] for n in range(0, len(words), 4)] for words in rows]

    @abstractmethod
    def multiply(
        self, left: SharedTile | InRegisters, right: SharedTile, overwrites: bool = False
    ) -> None: ...


class WarpMma(TensorCoreMma):
    """The warps form a grid. Each loads its part of both tiles into registers, for `kernel.mma`."""

    def __init__(
        self, dispatch: GpuDispatch, layouts: Sequence[Layout], element: str, grid: Sequence[int]
    ) -> None:
        warp = dispatch.thread // WARP
        height, width = (x.extents[0] // warps for x, warps in zip(layouts, grid, strict=True))
        rows = [warp // grid[1] * height + n for n in range(0, height, SQUARE)]
        columns = [warp % grid[1] * width + n for n in range(0, width, SQUARE)]
        super().__init__(dispatch, layouts, element, rows, columns)

    def multiply(
        self, left: SharedTile | InRegisters, right: SharedTile, overwrites: bool = False
    ) -> None:
        if overwrites:
            self.clear()
        for n, k in enumerate(range(0, right.layout.extents[1], self.depth)):
            if isinstance(left, SharedTile):
                lefts = [self._load_square(left, row, k, is_left=True) for row in self.rows]
            else:
                lefts = [[word.get() for word in row[n]] for row in left]
            for square, column in enumerate(self.columns):
                words = self._load_square(right, column, k, is_left=False)
                for a, atoms in zip(lefts, self.atoms, strict=True):
                    self._mma(atoms[2 * square], a, words[:2])
                    self._mma(atoms[2 * square + 1], a, words[2:])

    def _mma(self, atom: list[Variable], a: Sequence[Scalar], b: Sequence[Scalar]) -> None:
        left, right, sums = (list(map(self.b.emit, x)) for x in (a, b, [x.get() for x in atom]))
        types = [SUM_TYPES[self.element]] * 4
        op = tensor_cores.Mma.build(*types, a=left, b=right, c=sums, factors=self.element)
        for total, result in zip(atom, self.b.insert(op).results, strict=True):
            total.set(captured(result))

    def _load_square(self, tile: SharedTile, first: Index, k: int, is_left: bool) -> list[Scalar]:
        """Loads the four words of 16 rows or columns, in the order that the instruction takes."""
        b, layout, lane = self.b, tile.layout, self.lane
        assert isinstance(layout, SwizzledLayout)
        # Each word is one half across the operand and one half along the sum. The left operand's
        # words go across first.
        quarters = [(n % 2, n // 2) if is_left else (n // 2, n % 2) for n in range(4)]
        if not layout.is_k_major and layout.element.bytes == 4:  # `ldmatrix` cannot transpose it.
            at = [(first + 8 * x + lane // 4, k + 4 * y + lane % 4) for x, y in quarters]
            return [b.load(tile.memory, tile.slot(*x)).bitcast(WORD) for x in at]
        if not layout.is_k_major and layout.element.bytes == 1:
            pairs = self._load_matrices(tile, tile.start + layout.in_line(k + lane, first))
            return [self._every_other_byte(pairs[2 * y], pairs[2 * y + 1], x) for x, y in quarters]
        slow, fast = lane // 16, lane // 8 % 2
        across, along = (fast, slow) if is_left else (slow, fast)
        corner = [first + 8 * across, k + layout.chunk * along]
        corner[1 - layout.axis] += lane % 8
        return self._load_matrices(tile, tile.slot(*corner))

    def _load_matrices(self, tile: SharedTile, slot: Index) -> list[Scalar]:
        line, transposes = self.b.offset(tile.memory, slot), not tile.layout.is_k_major
        op = tensor_cores.LoadMatrices.build(*[WORD] * 4, line=line, is_transposed=transposes)
        return list(map(captured, self.b.insert(op).results))

    def _every_other_byte(self, low: Scalar, high: Scalar, first: int) -> Scalar:
        low_word, high_word, picks = self.b.emit(low), self.b.emit(high), range(first, 8, 2)
        op = tensor_cores.PickBytes.build(WORD, low=low_word, high=high_word, bytes=tuple(picks))
        return captured(self.b.insert(op).result)


class WarpGroupMma(TensorCoreMma):
    """Each warp group has whole rows. Its products read shared memory, asynchronously."""

    in_flight = 1

    def __init__(self, dispatch: GpuDispatch, layouts: Sequence[Layout], element: str) -> None:
        b, groups, group = dispatch.b, dispatch.threads // WARP_GROUP, ZERO
        if groups > 1:
            number = captured(b.insert(tensor_cores.WarpGroup.build(I32)).result).to(INDEX)
            group = b.named(clamp(number, 0, groups - 1), "group")
        height = layouts[0].extents[0] // groups
        self._tops = [group * height + n for n in range(0, height, WARP_GROUP_ROWS)]
        rows = [top + dispatch.thread % WARP_GROUP // WARP * SQUARE for top in self._tops]
        columns = [constant(n) for n in range(0, layouts[1].extents[0], SQUARE)]
        super().__init__(dispatch, layouts, element, rows, columns)

    def barrier(self) -> None:
        self.b.insert(tensor_cores.ShareWithTensorCores.build())
        super().barrier()

    def multiply(
        self, left: SharedTile | InRegisters, right: SharedTile, overwrites: bool = False
    ) -> None:
        b = self.b
        words = [] if isinstance(left, SharedTile) else [x for row in left for y in row for x in y]
        b.insert(tensor_cores.BeginProducts.build(variables=[x.slot for x in (*self.sums, *words)]))
        for n, k in enumerate(range(0, right.layout.extents[1], self.depth)):
            for row, (top, atoms) in enumerate(zip(self._tops, self.atoms, strict=True)):
                descriptors = [self._descriptor(right, ZERO, k)]
                if isinstance(left, SharedTile):
                    descriptors.insert(0, self._descriptor(left, top, k))
                    a = [descriptors[0][0]]
                else:
                    a = [b.emit(word.get()) for word in left[row][n]]
                pointers, skipped, panels = zip(*descriptors, strict=True)
                op = tensor_cores.GroupMma.build(
                    a=a,
                    b=pointers[-1],
                    skipped=skipped,
                    sums=[total.slot for atom in atoms for total in atom],
                    factors=self.element,
                    panels=panels,
                    overwrites=overwrites and n == 0,
                )
                b.insert(op)
        b.insert(tensor_cores.CommitProducts.build())

    def _descriptor(self, tile: SharedTile, first: Index, k: int) -> tuple[Value, Value, int]:
        """Returns a pointer that all steps share, the bytes from it to step `k`, and a panel's."""
        layout, size = tile.layout, tile.layout.element.bytes
        assert isinstance(layout, SwizzledLayout)
        pointer = self.b.offset(tile.memory, tile.slot(first, 0))
        skipped = self.b.emit((layout.slot(ZERO, constant(k)) * size).to(I32))
        return pointer, skipped, 0 if layout.is_k_major else layout.panel * size

    def wait(self, pending: int = 0) -> None:
        sums = [] if pending else [total.slot for total in self.sums]
        self.b.insert(tensor_cores.AwaitProducts.build(variables=sums, pending=pending))
