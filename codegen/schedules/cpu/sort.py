"""The schedule for sort. Each row gets a radix sort if it can, and else a merge sort."""

from refc.codegen.builder import lane_numbers
from refc.codegen.schedules.body import Store
from refc.codegen.schedules.cpu.radix import RadixSort
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.sort_keys import Piece, key_pieces
from refc.codegen.schedules.vectors import Point
from refc.dialects import linalg
from refc.dialects.core.op import Value
from refc.dialects.core.types import INDEX, element_of
from refc.dialects.linalg.nest import accumulators, loops_over
from refc.dialects.scalar.expression import TRUE, Index, minimum, select, substitute
from refc.dialects.upstream.tensor import sizes_of

_CYCLES_PER_ELEMENT = 50
_SHORTEST_RADIX_ROW = 48  # for each piece of the key


class _Sort:
    def __init__(self, dispatch: CpuDispatch, op: linalg.Sort) -> None:
        self.dispatch, self.b, self.op = dispatch, dispatch.b, op
        sizes = sizes_of(op.ins[0])
        index = loops_over(sizes)
        self.length, self.along = sizes[op.dimension], index[op.dimension]
        self.across = [loop for d, loop in enumerate(index) if d != op.dimension]
        self.counts = [size for d, size in enumerate(sizes) if d != op.dimension]
        self.sources, self.places = (
            [dispatch.element(value, index) for value in values] for values in (op.ins, op.results)
        )

    def by_merging(self, row: Point) -> None:
        b, length, along = self.b, self.length, self.along
        # One more element, since a merge looks at the one after an exhausted run.
        rows = [self.dispatch.scratch(element_of(x), 2 * length + 1, "row") for x in self.op.ins]
        with b.loop("k", 0, length) as k:
            for pointer, value in zip(
                rows, row.at([along], [k]).evaluate(self.sources), strict=True
            ):
                b.store(pointer, k, value)
        sorted_at = _merge_sort(self.dispatch, self.op, rows, length)
        with b.loop("k", 0, length) as k:
            values = [b.load(pointer, sorted_at + k) for pointer in rows]
            row.at([along], [k]).store(list(map(Store, self.places, values)))

    def by_digits(self, row: Point, pieces: list[Piece]) -> None:
        b, along, radix = self.b, self.along, RadixSort(self.dispatch, self.length)
        elements = dict(
            zip(accumulators([x.type for x in self.sources]), self.sources, strict=True)
        )
        for n, (value, bits) in enumerate(pieces):
            [key] = self.dispatch.addressed(substitute([value], elements))
            lanes = 1 if n else self.dispatch.machine.lanes(key.type)
            for here in row.along(along, 0, self.length, lanes, "k"):
                at = radix.position(here.first) if n else here.first + lane_numbers(lanes)
                [high] = here.at([along], [at]).evaluate([key])
                b.store(radix.words, here.first, high.to(INDEX) << 32 | at, lanes, here.mask)
            radix.sort(bits)
        with b.loop("k", 0, self.length) as k:
            values = row.at([along], [radix.position(k)]).evaluate(self.sources)
            row.at([along], [k]).store(list(map(Store, self.places, values)))


def emit(dispatch: CpuDispatch, op: linalg.Sort) -> None:
    sort, pieces = _Sort(dispatch, op), key_pieces(op)
    is_long = ~TRUE
    if pieces and dispatch.choices.uses("radix-sort"):
        is_long = (sort.length >= _SHORTEST_RADIX_ROW * len(pieces)) & (sort.length < 2**31)
    with dispatch.distribute(sort.counts, sort.length * _CYCLES_PER_ELEMENT) as position:
        row = Point(dispatch.b).at(sort.across, position)
        if pieces and is_long is not ~TRUE:
            with dispatch.b.when(is_long):
                sort.by_digits(row, pieces)
        if is_long is not TRUE:
            with dispatch.b.when(~is_long):
                sort.by_merging(row)


def _merge_sort(dispatch: CpuDispatch, op: linalg.Sort, rows: list[Value], length: Index) -> Index:
    """Sorts the first half of each row. Returns the offset of the half that ends up sorted."""
    b = dispatch.b
    width, half = b.variable(1, "width"), b.variable(0, "half")
    with b.as_long_as(lambda: width.get() < length):
        run, source = width.get(), half.get()
        with b.loop("start", 0, length, 2 * run) as start:
            middle = b.named(minimum(start + run, length), "middle")
            end = b.named(minimum(start + 2 * run, length), "end")
            left, right = b.variable(start, "left"), b.variable(middle, "right")
            with b.loop("out", start, end) as out:
                i, j = left.get(), right.get()
                lefts, rights = ([b.load(row, source + at) for row in rows] for at in (i, j))
                [is_before] = Point(b).evaluate(dispatch.addressed([op.precedes(rights, lefts)]))
                takes_right = b.named((i >= middle) | ((j < end) & is_before), "takes_right")
                for row, x, y in zip(rows, lefts, rights, strict=True):
                    b.store(row, length - source + out, select(takes_right, y, x))
                left.set(i + 1 - takes_right.to(INDEX))
                right.set(j + takes_right.to(INDEX))
        width.set(2 * run)
        half.set(length - source)
    return half.get()
