"""The schedule for sort: a stable merge sort of each row, between two halves of scratch memory."""

from refc.codegen.schedules.body import Store, addressed, element_of_buffer
from refc.codegen.schedules.dispatch import Dispatch
from refc.codegen.schedules.vectors import Point
from refc.dialects import linalg
from refc.dialects.core.op import Value
from refc.dialects.core.types import INDEX, element_of
from refc.dialects.linalg.nest import loops_over
from refc.dialects.scalar.expression import Index, minimum, select
from refc.dialects.tensor import sizes_of

_CYCLES_PER_ELEMENT = 200


def emit(dispatch: Dispatch, op: linalg.Sort) -> None:
    b, sizes = dispatch.b, sizes_of(op.ins[0])
    index = loops_over(sizes)
    length, along = sizes[op.dimension], index[op.dimension]
    across = [loop for d, loop in enumerate(index) if d != op.dimension]
    counts = [size for d, size in enumerate(sizes) if d != op.dimension]
    # One more element, since a merge looks at the one after an exhausted run.
    rows = [dispatch.scratch(element_of(value), 2 * length + 1, "row") for value in op.ins]
    with dispatch.distribute(counts, length * _CYCLES_PER_ELEMENT) as position:
        row = Point(b).at(across, position)
        with b.loop("k", 0, length) as k:
            sources = [element_of_buffer(dispatch, value, index) for value in op.ins]
            for pointer, value in zip(rows, row.at([along], [k]).evaluate(sources), strict=True):
                b.store(pointer, k, value)
        sorted_at = _merge_sort(dispatch, op, rows, length)
        with b.loop("k", 0, length) as k:
            places = [element_of_buffer(dispatch, result, index) for result in op.results]
            values = [b.load(pointer, sorted_at + k) for pointer in rows]
            row.at([along], [k]).store(list(map(Store, places, values)))


def _merge_sort(dispatch: Dispatch, op: linalg.Sort, rows: list[Value], length: Index) -> Index:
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
                [is_before] = Point(b).evaluate(addressed(dispatch, [op.precedes(rights, lefts)]))
                takes_right = b.named((i >= middle) | ((j < end) & is_before), "takes_right")
                for row, x, y in zip(rows, lefts, rights, strict=True):
                    b.store(row, length - source + out, select(takes_right, y, x))
                left.set(i + 1 - takes_right.to(INDEX))
                right.set(j + takes_right.to(INDEX))
        width.set(2 * run)
        half.set(length - source)
    return half.get()
