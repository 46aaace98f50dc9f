"""This schedule sorts each row on its own, with a stable sort, and distributes the rows.

A comparator can be any formula, which only a comparison sort can follow. Most compare integer
keys, as JAX's does for floats too, and then the positions are sorted by key, and x is gathered:

                                      for each row:                         # distributed
    y = sort(x, comparator)   ->        if it has integer keys, and few results are needed:
                                          insert each key and its position in vector registers
                                        else if it has integer keys and is long:
                                          radix-sort the positions that may be needed
                                        else:
                                          copy x to scratch, merge-sort it there, and copy it to y
"""

from collections.abc import Callable

from refc.codegen.builder import lane_numbers
from refc.codegen.schedules.body import Store
from refc.codegen.schedules.cpu.insertion import fits_registers, insertion_sort
from refc.codegen.schedules.cpu.radix import POSITION_BITS, RadixSort
from refc.codegen.schedules.cpu.sample_sort import keep_own_range
from refc.codegen.schedules.cpu.tasks import MANY_THREADS, CpuDispatch
from refc.codegen.schedules.selection import Schedule
from refc.codegen.schedules.sort_keys import Piece, key_pieces
from refc.codegen.schedules.vectors import Point, Span
from refc.dialects import linalg
from refc.dialects.core.op import Value
from refc.dialects.core.types import INDEX, element_of
from refc.dialects.flow import DispatchKind
from refc.dialects.linalg.nest import accumulators, loops_over
from refc.dialects.scalar.expression import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Index,
    Scalar,
    clamp,
    minimum,
    select,
    substitute,
)
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.estimates import estimated_count

_CYCLES_PER_ELEMENT = 50
_CYCLES_PER_INSERTION = 10
_MIN_SELECTION_RATIO = 4  # A row is first cut down if it is this many times what is needed.
_MIN_SHARED_LENGTH = 1 << 15  # A shorter row is sorted before other threads could help.
_MOST_PARTS = 32  # Each part scans the whole row, so more would hardly be faster.
_MIN_RADIX_LENGTH = 48  # For each piece of the key, it takes so many elements to repay the counts.


def match(dispatch: CpuDispatch) -> linalg.Sort | None:
    return next((op for op in dispatch.ops if isinstance(op, linalg.Sort)), None)


def emit(dispatch: CpuDispatch, op: linalg.Sort) -> None:
    sort, pieces, uses = _Sort(dispatch, op), key_pieces(op) or [], dispatch.choices.uses
    by_keys, kept, cycles = FALSE, op.needed or sort.length.known or 0, _CYCLES_PER_ELEMENT
    inserts = (
        pieces and fits_registers(dispatch.machine, kept, len(pieces)) and uses("insertion-sort")
    )
    if inserts:
        by_keys, cycles = TRUE, _CYCLES_PER_INSERTION
    elif pieces and uses("radix-sort"):
        by_keys = sort.length >= _MIN_RADIX_LENGTH * len(pieces)
    by_keys &= sort.length < 2**31  # Both of those sorts count in i32.
    rows, parts = estimated_count(sort.row_counts), ONE
    is_long = (sort.length < _MIN_SHARED_LENGTH) is not TRUE and rows < MANY_THREADS
    if is_long and by_keys is not FALSE and not op.needed and uses("sample-sort"):
        parts = clamp(dispatch.threads // max(rows, 1), 1, _MOST_PARTS)
        parts = select(by_keys & (sort.length >= _MIN_SHARED_LENGTH), parts, 1)
    with dispatch.distribute([*sort.row_counts, parts], sort.length * cycles) as (*index, part):
        row = Point(dispatch.b).at(sort.rows, index)
        if by_keys is not FALSE:
            with dispatch.b.when(by_keys):
                if inserts:
                    sort.insertion_sort(row, pieces, kept)
                else:
                    sort.radix_sort(row, pieces, part, parts)
        if by_keys is not TRUE:
            with dispatch.b.when(~by_keys):
                sort.merge_sort(row)


class _Sort:
    """Emits the sort of one row, which runs `along` one loop and has `length` elements."""

    def __init__(self, dispatch: CpuDispatch, op: linalg.Sort) -> None:
        self.dispatch, self.b, self.op = dispatch, dispatch.b, op
        self.row_counts = list(sizes_of(op.ins[0]))
        self.rows = list(loops_over(self.row_counts))
        self.sources = [dispatch.element(value, self.rows) for value in op.ins]
        self.targets = [dispatch.element(value, self.rows) for value in op.results]
        self.length, self.along = self.row_counts.pop(op.dimension), self.rows.pop(op.dimension)

    def insertion_sort(self, row: Point, pieces: list[Piece], kept: int) -> None:
        order = insertion_sort(self.dispatch, row, self.along, self._keys(pieces), kept)
        self._gather(row, lambda k: self.b.load(order, k).to(INDEX))

    def radix_sort(self, row: Point, pieces: list[Piece], part: Index, parts: Index) -> None:
        """Sorts the elements in one of so many ranges of the keys."""
        b, along, radix = self.b, self.along, RadixSort(self.dispatch, self.length)
        keys, needed = self._keys(pieces), self.op.needed
        selects = needed and not (self.length < _MIN_SELECTION_RATIO * needed).known
        if selects:
            radix.select(lambda k: row.at([along], [k]).evaluate(keys)[-1], pieces[-1].bits, needed)
        start, is_alone, is_shared = ZERO, len(pieces) == 1, parts is not ONE
        if is_shared:
            start = keep_own_range(
                self.dispatch, radix, row, along, keys[-1], is_alone, part, parts
            )
        for n, (key, (_, bits)) in enumerate(zip(keys, pieces, strict=True)):
            # Once there is an order or a selection, the keys are read by way of its positions.
            is_indirect = n or selects or is_shared
            lanes = 1 if is_indirect else self.dispatch.machine.lanes(key.type)
            has_entries = is_shared and is_alone
            for here in () if has_entries else row.along(along, 0, radix.length, lanes, "k"):
                at = radix.position(here.first) if is_indirect else here.first + lane_numbers(lanes)
                [piece] = here.at([along], [at]).evaluate([key])
                entry = (piece.to(INDEX) << POSITION_BITS) | at
                b.store(radix.entries, here.first, entry, lanes, here.mask)
            radix.sort(bits)
        self._gather(row, radix.position, Span(start, radix.length) if is_shared else None)

    def _keys(self, pieces: list[Piece]) -> list[Scalar]:
        placeholders = accumulators([x.type for x in self.sources])
        elements = dict(zip(placeholders, self.sources, strict=True))
        return self.dispatch.addressed(substitute([piece.value for piece in pieces], elements))

    def _gather(
        self, row: Point, position: Callable[[Index], Index], own: Span | None = None
    ) -> None:
        """Stores as each needed or `own` result the element that was at its `position`."""
        count = minimum(self.op.needed, self.length) if self.op.needed else self.length
        start, count = own or (ZERO, count)
        with self.b.loop("k", 0, count) as k:
            values = row.at([self.along], [position(k)]).evaluate(self.sources)
            row.at([self.along], [start + k]).store(list(map(Store, self.targets, values)))

    def merge_sort(self, row: Point) -> None:
        b, length, along = self.b, self.length, self.along
        # Each buffer has two halves, and one more element, since a merge reads past a spent run.
        buffers = [self.dispatch.scratch(element_of(x), 2 * length + 1, "row") for x in self.op.ins]
        with b.loop("k", 0, length) as k:
            values = row.at([along], [k]).evaluate(self.sources)
            for buffer, value in zip(buffers, values, strict=True):
                b.store(buffer, k, value)
        sorted_half = self._merge_passes(buffers)
        with b.loop("k", 0, length) as k:
            values = [b.load(buffer, sorted_half + k) for buffer in buffers]
            row.at([along], [k]).store(list(map(Store, self.targets, values)))

    def _merge_passes(self, buffers: list[Value]) -> Index:
        """Merges ever longer runs from one half into the other. Returns where the result starts."""
        b, length = self.b, self.length
        width, half = b.variable(1, "width"), b.variable(0, "half")
        with b.while_loop(lambda: width.get() < length):
            run, source = width.get(), half.get()
            with b.loop("start", 0, length, 2 * run) as start:
                middle = b.named(minimum(start + run, length), "middle")
                end = b.named(minimum(start + 2 * run, length), "end")
                left, right = b.variable(start, "left"), b.variable(middle, "right")
                with b.loop("out", start, end) as out:
                    i, j = left.get(), right.get()
                    lefts, rights = ([b.load(x, source + at) for x in buffers] for at in (i, j))
                    test = self.dispatch.addressed([self.op.precedes(rights, lefts)])
                    [is_before] = Point(b).evaluate(test)
                    takes_right = b.named((i >= middle) | ((j < end) & is_before), "takes_right")
                    for buffer, x, y in zip(buffers, lefts, rights, strict=True):
                        b.store(buffer, length - source + out, select(takes_right, y, x))
                    left.set(i + 1 - takes_right.to(INDEX))
                    right.set(j + takes_right.to(INDEX))
            width.set(2 * run)
            half.set(length - source)
        return half.get()


SCHEDULE = Schedule(
    DispatchKind.SORT, match, emit, inner_switches=("insertion-sort", "radix-sort", "sample-sort")
)
