"""Fetches the factors of a contraction into shared memory, a block at a time.

A factor that is only read is copied there asynchronously, where the device can do so. Any other
passes through registers, which evaluate its formula. So padding, transposes, windows and the
decoding of narrow weights cost no extra pass. Past its ends, a factor is zero.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

from refc.codegen.schedules.body import Element, elements_in, stride
from refc.codegen.schedules.gpu.accesses import store_run
from refc.codegen.schedules.gpu.blocks import Block, split
from refc.codegen.schedules.gpu.runs import Runs, contiguity
from refc.codegen.schedules.gpu.workgroups import Workgroups
from refc.codegen.schedules.sizes import points_in, size_of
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


def narrowed(x: Scalar, type: ElementType) -> Scalar | None:
    """`x` in a narrower type, if it was only widened from that."""
    if isinstance(x, Constant):
        return x.to(type) if x.to(type).to(x.type) is x else None
    if isinstance(x, Apply) and x.primitive == "convert":
        [source] = x.args
        is_exact = source.type.is_integer and source.type.bits <= 8 and type.is_float
        return source.to(type) if source.type is type or (is_exact and x.type.is_float) else None
    if isinstance(x, Apply) and x.primitive == "select":
        first, second = (narrowed(arg, type) for arg in x.args[1:])
        return None if first is None or second is None else select(x.args[0], first, second)
    return None


@dataclass(frozen=True)
class Factor:
    value: Scalar
    loops: tuple[tuple[Index, ...], tuple[Index, ...]]  # across it, and along the sum
    is_read_along_sum: bool = False  # however it lies in memory

    def as_value(self, value: Scalar) -> Self:
        return replace(self, value=value)

    @cached_property
    def axis(self) -> int:
        """The one along which it lies in memory."""
        across, depth = (contiguity(loops[-1], [self.value]) for loops in self.loops)
        return int(depth >= across or self.is_read_along_sum)

    @cached_property
    def stored(self) -> tuple[Element, Scalar] | None:
        """If it is an element where a condition holds, and else zero: those two."""
        x, holds = self.value, TRUE
        while isinstance(x, Apply) and x.primitive == "select" and x.args[2] is constant(0, x.type):
            x, holds = x.args[1], holds & x.args[0]
        return (x, holds & x.guard) if isinstance(x, Element) else None

    @cached_property
    def copied(self) -> int:
        """How many elements one asynchronous copy can take, or 0."""
        if self.stored is None:
            return 0
        (element, holds), loop = self.stored, self.loops[self.axis][-1]
        terms, offset = terms_of(element.address - loop)
        is_plain = stride(element.address, loop) == 1 and loop not in nodes([holds])
        for length in (size // element.type.bytes for size in (16, 8, 4)):
            numbers = (*terms.values(), offset, size_of(loop).known or 1)
            if length == 1 or (length and is_plain and all(n % length == 0 for n in numbers)):
                return length
        return 0


@dataclass(frozen=True)
class Fetch:
    """One thread's share of fetching a factor's blocks. `point` fixes the factor's other loops."""

    groups: Workgroups
    factor: Factor
    point: Point

    @property
    def is_async(self) -> bool:
        return self.groups.gpu.copies_async and self.factor.copied > 0

    def start_if(self, exists: Scalar, block: Block, origin: Sequence[Index]) -> Callable[[], None]:
        """Loads into registers happen in any case, as a branch would hold up what follows."""
        with self.groups.b.when(exists if self.is_async else TRUE):
            return self.start(block, origin)

    def start(self, block: Block, origin: Sequence[Index]) -> Callable[[], None]:
        """Gives a function that finishes, so that other work can hide the wait for memory.

        Each of `origin` is a multiple of the block's extent.
        """
        layout, threads = block.layout, self.groups.threads
        length = self.factor.copied if self.is_async else layout.chunk
        in_line = layout.extents[layout.axis] // length
        count, stores = in_line * layout.extents[1 - layout.axis], []
        for first in range(0, count, threads):
            number = self.groups.thread + first
            is_mine = TRUE if first + threads <= count else number < count
            line, along = split(number if is_mine is TRUE else minimum(number, count - 1), in_line)
            corner = (line, along * length) if layout.axis else (along * length, line)
            at = [x + y for x, y in zip(origin, corner, strict=True)]
            if self.is_async:
                with self.groups.b.when(is_mine):
                    self._copy(block, block.slot(*corner), at)
            else:
                stores.append((is_mine, block.slot(*corner), self._load(block, at)))
        return partial(self._store, block, stores)

    def _run(
        self, block: Block, at: Sequence[Index], runs: Runs, roots: Sequence[Scalar] = ()
    ) -> tuple[list[Point], Scalar]:
        """The points of a run, or of the nearest one in the factor, and whether it is inside."""
        axis, held, inside = block.layout.axis, [], []
        for d, (x, loops) in enumerate(zip(at, self.factor.loops, strict=True)):
            total, unit = points_in(loops), runs.length if d == axis else 1
            is_whole = (total % block.layout.extents[d]).known == 0
            inside.append(TRUE if is_whole else x < total)
            held.append(split(x, unit)[0] if is_whole else minimum(x, total - unit) // unit)
        [outer] = Runs(self.factor.loops[1 - axis]).at(self.point, held[1 - axis])
        return runs.at(outer, held[axis], roots), all_of(inside)

    def _copy(self, block: Block, slot: Index, at: Sequence[Index]) -> None:
        assert self.factor.stored
        b, (element, holds), length = self.groups.b, self.factor.stored, self.factor.copied
        points, is_inside = self._run(block, at, Runs(self.factor.loops[self.factor.axis], length))
        address, holds = points[0].evaluate([element.address, holds])
        op = tensor_cores.CopyAsync.build(
            target=b.offset(block.memory, slot),
            source=b.offset(element.pointer, address),
            is_inside=b.emit(is_inside & holds),
            bytes=length * element.type.bytes,
        )
        b.insert(op)

    def _load(self, block: Block, at: Sequence[Index]) -> list[tuple[Point, Scalar]]:
        """Each point of a chunk, with what the factor reads there, and whether it is inside."""
        value, axis, chunk = self.factor.value, block.layout.axis, block.layout.chunk
        runs, reads = Runs.widest(self.factor.loops[axis], [value], chunk), elements_in(value)
        found = []
        for skipped in range(0, chunk, runs.length):
            moved = [x + skipped * (d == axis) for d, x in enumerate(at)]
            points, is_inside = self._run(block, moved, runs, [value])
            found += [(x.at(reads, x.evaluate(reads)), is_inside) for x in points]
        return found

    def _store(
        self, block: Block, stores: Sequence[tuple[Scalar, Index, list[tuple[Point, Scalar]]]]
    ) -> None:
        for is_mine, slot, chunk in stores:
            with self.groups.b.when(is_mine):
                values = [
                    select(keeps, x.evaluate([self.factor.value])[0], 0) for x, keeps in chunk
                ]
                store_run(self.groups.b, block.memory, slot, values)


def commit(groups: Workgroups, fetches: Sequence[Fetch]) -> None:
    """Ends a batch of fetches."""
    if any(fetch.is_async for fetch in fetches):
        groups.b.insert(tensor_cores.CommitCopies.build())


def await_all_but(groups: Workgroups, fetches: Sequence[Fetch], pending: int) -> None:
    if any(fetch.is_async for fetch in fetches):
        groups.b.insert(tensor_cores.AwaitCopies.build(pending=pending))
