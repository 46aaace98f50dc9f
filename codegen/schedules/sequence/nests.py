"""This module emits one nest of a sequence: unrolled if it is tiny, and otherwise as loops."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from refc.codegen.schedules.body import Element
from refc.codegen.schedules.reducers import combined
from refc.codegen.schedules.sequence.packing import FUNCTIONS, in_vectors
from refc.codegen.schedules.sequence.storage import Buffer, Storage, fits_registers
from refc.dialects import linalg
from refc.dialects.core.op import Value
from refc.dialects.core.types import type_of
from refc.dialects.linalg.nest import Nest, combiners
from refc.dialects.scalar.expression import (
    FALSE,
    Apply,
    Captured,
    Index,
    Read,
    Scalar,
    all_of,
    constant,
    nodes,
    reads_in,
    rewrite,
    select,
    substitute,
)
from refc.dialects.scalar.indices import loops_at, ravel
from refc.lowering.analysis.grouping import Stage, as_epilogue
from refc.lowering.analysis.unrolling import is_unrolled

# A computed index picks among so many scalars by selects. More of them go through memory.
_MOST_CHOICES = 4

_Point = dict[Scalar, Scalar]  # This binds what is known at one point of a nest.


def emit_nest(storage: Storage, op: linalg.Structured) -> None:
    nest = op.nest
    if not is_unrolled(nest):
        _emit_as_loops(storage, op, nest)
    elif not nest.destinations:
        points = _unrolled(Reader(storage), nest)
        for n, result in enumerate(op.results):
            storage.define(result, [values[n] for values in points])
    elif _can_scatter_by_selects(nest):
        _scatter_by_selects(storage, op, nest)
    else:
        _scatter_by_stores(storage, op, nest)


class Reader:
    """Evaluates the reads of one op, and loads each element once."""

    def __init__(self, storage: Storage) -> None:
        self.storage, self._loaded, self._spilled = storage, dict[Element, Scalar](), set[Value]()

    def resolve(self, roots: Sequence[Scalar], bound: Mapping[Scalar, Scalar]) -> list[Scalar]:
        """Returns the expressions with `bound` put in, and a scalar in place of each read."""
        # Substituting first folds the selects of a concatenation, so its dead reads cost nothing.
        return rewrite(substitute(roots, bound), self._read)

    def evaluate(self, roots: Sequence[Scalar], bound: Mapping[Scalar, Scalar]) -> list[Scalar]:
        return list(map(self.storage.computed, self.resolve(roots, bound)))

    def from_scalars(self, node: Scalar) -> Scalar:
        """Replaces a read by the scalar that it picks, if it has few to pick from."""
        if isinstance(node, Read) and not isinstance(
            held := self.storage.held[node.tensor], Buffer
        ):
            choices = _choices(node.args, type_of(node.tensor).static_shape)
            if len(choices) <= _MOST_CHOICES:
                found = held[choices[0][0]] if choices else constant(0, node.type)
                for position, is_picked in choices[1:]:
                    found = select(is_picked, held[position], found)
                return found
        return node

    def give_pointer(self, tensor: Value) -> None:
        """Lets the dispatch address `tensor`, and spills it only once."""
        if tensor not in self._spilled:
            self._spilled.add(tensor)
            self.storage.give_pointer(tensor)

    def _read(self, node: Scalar) -> Scalar:
        if not isinstance(node := self.from_scalars(node), Read):
            return node
        self.give_pointer(node.tensor)
        place = self.storage.dispatch.element(node.tensor, node.args)
        if place.guard is FALSE:
            return constant(0, node.type)
        if place not in self._loaded:
            self._loaded[place] = self.storage.b.load(place.pointer, place.address, 1, place.guard)
        return self._loaded[place]


def _choices(index: Sequence[Index], shape: Sequence[int]) -> list[tuple[int, Scalar]]:
    """Returns each row-major position that `index` may be at, with the test that it is."""
    ranges = (
        [n for n in range(size) if i.known in (None, n)]
        for i, size in zip(index, shape, strict=True)
    )
    return [
        (ravel(map(constant, at), shape).known or 0, all_of(map(Scalar.eq, index, at)))
        for at in itertools.product(*ranges)
    ]


def _points(loops: Sequence[Index], sizes: Sequence[Index]) -> Iterator[_Point]:
    """Yields the counters of `loops` at each of their points, in order."""
    for point in itertools.product(*(range(size.known or 0) for size in sizes)):
        yield loops_at(loops, map(constant, point))


def _unrolled(reader: Reader, nest: Nest) -> list[list[Scalar]]:
    """Returns the elements of a map's or a reduction's results, for each parallel point."""
    split, steps, found = nest.parallel, list(nest.values), []
    if nest.initial and (reductions := combiners(steps)):
        pairs = zip(reductions, nest.accumulators, strict=True)
        steps = [combined(primitive, so_far, term) for (primitive, term), so_far in pairs]
    outers = list(_points(nest.loops[:split], nest.sizes[:split]))
    inners = list(_points(nest.loops[split:], nest.sizes[split:]))
    rows = [[outer | inner for inner in inners] for outer in outers]
    _with_functions(reader, nest, [point for row in rows for point in row])
    for outer, row in zip(outers, rows, strict=True):
        values = reader.evaluate(nest.initial, outer)
        for point in row:
            held = dict(zip(nest.accumulators, values, strict=False))
            values = reader.evaluate(steps, point | held)
        found.append(values)
    return found


def _with_functions(reader: Reader, nest: Nest, points: list[_Point]) -> list[_Point]:
    """Computes each function such as `exp` for all points at once, and binds it at each point."""
    storage = reader.storage
    for node in nodes(nest.values):
        is_function = isinstance(node, Apply) and node.primitive in FUNCTIONS
        if is_function and set(nest.accumulators).isdisjoint(nodes([node])):
            calls = [node.with_args(tuple(reader.evaluate(node.args, x))) for x in points]
            results = in_vectors(storage.b, calls, storage.lanes(node.type))
            for point, result in zip(points, results, strict=True):
                point[node] = result
    return points


def _can_scatter_by_selects(nest: Nest) -> bool:
    first = nest.destinations[0]
    computed = (
        size or 0
        for index, size in zip(nest.target, type_of(first).shape, strict=True)
        if any(isinstance(node, Read | Captured) for node in nodes([index]))
    )
    return fits_registers(first) and math.prod(computed) <= 2 * _MOST_CHOICES


def _scatter_by_selects(storage: Storage, op: linalg.Structured, nest: Nest) -> None:
    reader, tensors = Reader(storage), [list(storage.elements(x)) for x in nest.destinations]
    for point in _with_functions(reader, nest, list(_points(nest.loops, nest.sizes))):
        index = reader.resolve(nest.target, point)
        if not (choices := _choices(index, op.type.static_shape)):
            continue
        olds = [elements[choices[0][0]] for elements in tensors]
        for position, is_picked in choices[1:]:
            olds = [select(is_picked, x[position], y) for x, y in zip(tensors, olds, strict=True)]
        news = reader.evaluate(nest.values, point | dict(zip(nest.accumulators, olds, strict=True)))
        for elements, new in zip(tensors, news, strict=True):
            for position, is_picked in choices:
                elements[position] = select(is_picked, new, elements[position])
    for result, elements in zip(op.results, tensors, strict=True):
        storage.define(result, elements)


def _scatter_by_stores(storage: Storage, op: linalg.Structured, nest: Nest) -> None:
    b, reader = storage.b, Reader(storage)
    _give_buffers(storage, op, nest)
    for point in _with_functions(reader, nest, list(_points(nest.loops, nest.sizes))):
        index = reader.resolve(nest.target, point)
        places = [storage.dispatch.element(result, index) for result in op.results]
        if (is_inside := places[0].guard) is FALSE:
            continue
        olds = [b.load(place.pointer, place.address, 1, is_inside) for place in places]
        news = reader.evaluate(nest.values, point | dict(zip(nest.accumulators, olds, strict=True)))
        for place, new in zip(places, news, strict=True):
            b.store(place.pointer, place.address, new, 1, is_inside)


def _emit_as_loops(storage: Storage, op: linalg.Structured, nest: Nest) -> None:
    reader = Reader(storage)

    def without_tiny_reads(node: Scalar) -> Scalar:
        is_fixed = isinstance(node, Read) and all(i.known is not None for i in node.args)
        return reader.from_scalars(node) if is_fixed else node

    nest = nest.with_roots(rewrite(nest.roots, without_tiny_reads))
    for node in reads_in(*nest.roots):
        reader.give_pointer(node.tensor)
    _give_buffers(storage, op, nest)
    outputs = as_epilogue([Stage(nest, tuple(op.results))])
    assert outputs is not None
    storage.emit_loops(storage.dispatch.flatten(nest, outputs))


def _give_buffers(storage: Storage, op: linalg.Structured, nest: Nest) -> None:
    for result in op.results:
        buffer = (storage.buffer_to_update if nest.destinations else storage.new_buffer)(result, op)
        storage.hold(result, buffer)
