"""This module loads a contraction's operands into shared memory, a tile at a time.

An operand that is only read is copied there asynchronously, where the device can do so. Any other
passes through registers, which evaluate its formula. So padding, transposes, windows and the
dequantisation of weights cost no extra pass. Past its ends, an operand is zero.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from refc.codegen.machine import Gpu
from refc.codegen.schedules.body import Element, elements_in, stride
from refc.codegen.schedules.gpu.access.coalescing import IterationSpace, contiguity
from refc.codegen.schedules.gpu.access.vectorization import store_vector
from refc.codegen.schedules.gpu.contraction.layouts import SharedTile, index_divmod
from refc.codegen.schedules.gpu.dispatch import GpuDispatch
from refc.codegen.schedules.sizes import is_multiple, points_in, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import ElementType
from refc.dialects.kernel import tensor_cores
from refc.dialects.scalar.expression import (
    TRUE,
    Apply,
    Constant,
    Index,
    Scalar,
    all_of,
    constant,
    minimum,
    nodes,
    select,
    terms_of,
)

_COPY_BYTES = 16, 8, 4  # An asynchronous copy has one of these sizes.

# A loaded chunk lists its points, with what the operand reads bound, and whether each is inside it.
_Chunk = list[tuple[Point, Scalar]]


def narrowed(x: Scalar, type: ElementType) -> Scalar | None:
    """Returns `x` in a narrower type, if that loses nothing because it was only widened."""
    match x:
        case Constant():
            return x.to(type) if x.to(type).to(x.type) is x else None
        case Apply(primitive="convert", args=(source,)):
            is_byte = source.type.is_integer and source.type.bits <= 8
            is_exact = source.type is type or (is_byte and type.is_float and x.type.is_float)
            return source.to(type) if is_exact else None
        case Apply(primitive="select", args=(condition, if_true, if_false)):
            first, second = narrowed(if_true, type), narrowed(if_false, type)
            return None if first is None or second is None else select(condition, first, second)
    return None


@dataclass(frozen=True)
class MatrixOperand:
    """One side of a matrix product: a formula, over the loops across it and those along the sum."""

    value: Scalar
    loops: tuple[tuple[Index, ...], tuple[Index, ...]]
    needs_k_major: bool = False  # Its tiles are K-major, however it lies in memory.

    @cached_property
    def axis(self) -> int:
        """The axis along which its tiles' lines run, which is the one contiguous in memory."""
        across, along = (contiguity(loops[-1], [self.value]) for loops in self.loops)
        return int(along >= across or self.needs_k_major)

    @cached_property
    def padded_read(self) -> tuple[Element, Scalar] | None:
        """An element and a condition, if the operand is that element there, and zero elsewhere."""
        x, holds = self.value, TRUE
        while isinstance(x, Apply) and x.primitive == "select" and x.args[2] is constant(0, x.type):
            x, holds = x.args[1], holds & x.args[0]
        return (x, holds & x.guard) if isinstance(x, Element) else None

    @cached_property
    def copy_width(self) -> int:
        """The number of elements that one asynchronous copy can take, or 0."""
        if self.padded_read is None:
            return 0
        (element, holds), loop = self.padded_read, self.loops[self.axis][-1]
        terms, offset = terms_of(element.address - loop)
        is_contiguous = stride(element.address, loop) == 1 and loop not in nodes([holds])
        numbers = (*terms.values(), offset, size_of(loop).known or 1)
        for width in (size // element.type.bytes for size in _COPY_BYTES):
            if width == 1 or (width and is_contiguous and all(n % width == 0 for n in numbers)):
                return width
        return 0

    def is_async_on(self, gpu: Gpu) -> bool:
        return gpu.copies_async and self.copy_width > 0


@dataclass(frozen=True)
class TileLoader:
    """One thread's share of loading an operand's tiles. `point` binds the batch's loops."""

    dispatch: GpuDispatch
    operand: MatrixOperand
    point: Point

    @property
    def is_async(self) -> bool:
        return self.operand.is_async_on(self.dispatch.gpu)

    def start(
        self, tile: SharedTile, origin: Sequence[Index], exists: Scalar = TRUE
    ) -> Callable[[], None]:
        """Starts to load the tile at `origin`, which is a multiple of the tile's extents.

        Returns a function that finishes, so that work in between hides the wait for memory. Loads
        into registers happen even if no such tile `exists`, as a branch would hold up that work.
        """
        b, layout, threads = self.dispatch.b, tile.layout, self.dispatch.threads
        width = self.operand.copy_width if self.is_async else layout.chunk
        in_line = layout.extents[layout.axis] // width
        count, loaded = in_line * layout.lines, []
        with b.when(exists if self.is_async else TRUE):
            for first in range(0, count, threads):
                number, is_mine = self.dispatch.thread + first, TRUE
                if first + threads > count:
                    number, is_mine = minimum(number, count - 1), number < count
                line, along = index_divmod(number, in_line)
                corner = (line, along * width) if layout.is_k_major else (along * width, line)
                at = [x + y for x, y in zip(origin, corner, strict=True)]
                if self.is_async:
                    with b.when(is_mine):
                        self._copy(tile, tile.slot(*corner), at)
                else:
                    loaded.append((is_mine, tile.slot(*corner), self._load(tile, at)))
        return partial(self._store, tile, loaded)

    def _vector(
        self, tile: SharedTile, at: Sequence[Index], width: int, roots: Sequence[Scalar] = ()
    ) -> tuple[list[Point], Scalar]:
        """Returns the points of a vector, clamped to the operand, and whether it lay inside."""
        axis, loops, clamped, inside = tile.layout.axis, self.operand.loops, [], []
        for d, x in enumerate(at):
            total, unit = points_in(loops[d]), width if d == axis else 1
            is_whole = is_multiple(total, tile.layout.extents[d])
            inside.append(TRUE if is_whole else x < total)
            clamped.append(
                index_divmod(x, unit)[0] if is_whole else minimum(x, total - unit) // unit
            )
        line = self.point.at_position(loops[1 - axis], clamped[1 - axis], "i")
        return IterationSpace(loops[axis], width).points(line, clamped[axis], roots), all_of(inside)

    def _copy(self, tile: SharedTile, slot: Index, at: Sequence[Index]) -> None:
        assert self.operand.padded_read
        b, (element, holds), width = (
            self.dispatch.b,
            self.operand.padded_read,
            self.operand.copy_width,
        )
        points, is_inside = self._vector(tile, at, width)
        address, holds = points[0].evaluate([element.address, holds])
        op = tensor_cores.CopyAsync.build(
            target=b.offset(tile.memory, slot),
            source=b.offset(element.pointer, address),
            is_inside=b.emit(is_inside & holds),
            bytes=width * element.type.bytes,
        )
        b.insert(op)

    def _load(self, tile: SharedTile, at: Sequence[Index]) -> _Chunk:
        value, axis, chunk = self.operand.value, tile.layout.axis, tile.layout.chunk
        width = IterationSpace.vectorized(self.operand.loops[axis], [value], chunk).width
        reads, found = elements_in(value), []
        for skipped in range(0, chunk, width):
            moved = [x + skipped if d == axis else x for d, x in enumerate(at)]
            points, is_inside = self._vector(tile, moved, width, [value])
            found += [(x.at(reads, x.evaluate(reads)), is_inside) for x in points]
        return found

    def _store(self, tile: SharedTile, loaded: Sequence[tuple[Scalar, Index, _Chunk]]) -> None:
        b, value = self.dispatch.b, self.operand.value
        for is_mine, slot, chunk in loaded:
            with b.when(is_mine):
                values = [select(is_inside, x.evaluate([value])[0], 0) for x, is_inside in chunk]
                store_vector(b, tile.memory, slot, values)


def commit_copies(loaders: Sequence[TileLoader]) -> None:
    """Makes one group of the asynchronous copies that have started since the last commit."""
    if any(loader.is_async for loader in loaders):
        loaders[0].dispatch.b.insert(tensor_cores.CommitCopies.build())


def wait_for_copies(loaders: Sequence[TileLoader], pending: int) -> None:
    """Waits for all groups of asynchronous copies but the last `pending`."""
    if any(loader.is_async for loader in loaders):
        loaders[0].dispatch.b.insert(tensor_cores.AwaitCopies.build(pending=pending))
