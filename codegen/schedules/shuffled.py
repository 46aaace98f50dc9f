"""This module loads and stores lanes that lie apart, by whole vectors and shuffles.

A gather or a scatter costs a few cycles for each lane. Where the distances between the lanes are
known at compile time, a few contiguous accesses cover them all, and shuffles sort the lanes out:

    gather x[0, 2, 4, 6]    ->    shuffle(load x[0:4], load x[3:7], [0, 2, 5, 7])

No access reaches outside the range of the addresses that the lanes would have touched.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from refc.codegen.builder import KernelBuilder, Lane
from refc.dialects.core.op import Value
from refc.dialects.scalar.evaluation import evaluate
from refc.dialects.scalar.expression import (
    FALSE,
    TRUE,
    Apply,
    Constant,
    Index,
    Scalar,
    all_of,
    captured,
    linear,
    nodes,
    terms_of,
)

_MAX_WINDOWS = 12  # This bounds the size of the code.
_MIN_LANES_PER_WINDOW = 4 / 3  # With fewer, a gather is as quick.


class Window(NamedTuple):
    """A contiguous access. `places` says where in it each of the lanes that it serves lies."""

    start: int
    width: int
    places: dict[int, int]


def windows_over(
    offsets: Mapping[int, int], lanes: int, may_share: bool = True
) -> list[Window] | None:
    """Covers each lane's offset with windows, or returns None if that takes too many.

    Unless they `may_share` an element, lanes with equal offsets get different windows.
    """
    low, end = min(offsets.values(), default=0), max(offsets.values(), default=0) + 1
    width = lanes if end - low >= lanes else 1 << (end - low).bit_length() - 1
    left, windows = dict(offsets), list[Window]()
    while left and width > 1 and len(windows) < min(_MAX_WINDOWS, lanes // _MIN_LANES_PER_WINDOW):
        start = min(*left.values(), end - width)
        places = {lane: at - start for lane, at in left.items() if at < start + width}
        if not may_share:
            places = {lane: place for place, lane in _first_lanes(places).items()}
        windows.append(Window(start, width, places))
        left = {lane: at for lane, at in left.items() if lane not in places}
    return windows if windows and not left else None


def _first_lanes(places: Mapping[int, int]) -> dict[int, int]:
    return {places[lane]: lane for lane in sorted(places, reverse=True)}


class ShuffledAccess(NamedTuple):
    """An access to the `windows` after `base`, by those of the `lanes` for which `mask` holds."""

    b: KernelBuilder
    base: Index
    windows: list[Window]
    lanes: int
    mask: Scalar

    def load(self, pointer: Value) -> Scalar:
        b, lanes, result = self.b, self.lanes, None
        for window in self.windows:
            flags, places = TRUE if self.mask is TRUE else self._flags(window), window.places
            part = b.load(pointer, self.base + window.start, window.width, flags)
            if result is None or window.width < lanes:
                part = self._picked(part, [places.get(n, n % window.width) for n in range(lanes)])
                places = {lane: lane for lane in places}
            picks = [lanes + places[n] if n in places else n for n in range(lanes)]
            result = part if result is None else b.shuffle(result, part, picks)
        assert result is not None
        return result

    def store(self, pointer: Value, value: Scalar) -> None:
        b, vector = self.b, captured(self.b.vector(value, self.lanes))
        for window in self.windows:
            is_whole = self.mask is TRUE and len(window.places) == window.width
            part = self._picked(vector, [lane % self.lanes for lane in self._owners(window)])
            flags = TRUE if is_whole else self._flags(window)
            b.store(pointer, self.base + window.start, part, window.width, flags)

    def _picked(self, vector: Scalar, picks: list[int]) -> Scalar:
        is_same = picks == list(range(self.b.lanes(vector)))
        return vector if is_same else self.b.shuffle(vector, vector, picks)

    def _owners(self, window: Window) -> list[int]:
        """Returns the first lane that touches each element, or `lanes` if none does."""
        first = _first_lanes(window.places)
        return [first.get(place, self.lanes) for place in range(window.width)]

    def _flags(self, window: Window) -> Scalar:
        mask, unset = (captured(self.b.vector(x, self.lanes)) for x in (self.mask, FALSE))
        return self.b.shuffle(mask, unset, self._owners(window))


def shuffled_access(
    b: KernelBuilder, address: Index, lanes: int, tail: Scalar, guard: Scalar
) -> ShuffledAccess | None:
    """Plans an access by the lanes where `guard` and `tail`, a mask of the first few, both hold."""
    terms, offset = terms_of(address)
    fixed = {term: factor for term, factor in terms.items() if _is_fixed(term, lanes)}
    base = linear(((x, factor) for x, factor in terms.items() if x not in fixed), offset)
    if b.lanes(base) > 1:
        return None
    tests = [*conjuncts(guard), tail]
    varying = [test for test in tests if not _is_fixed(test, lanes)]
    is_used = _in_lanes(all_of(test for test in tests if test not in varying), lanes)
    distances = _in_lanes(linear(fixed.items()), lanes)
    offsets = {lane: distances[lane] for lane in range(lanes) if is_used[lane]}
    # A shared element is loaded if its first lane needs it, which is right only for a tail's mask.
    may_share = all(test is tail or b.lanes(test) == 1 for test in varying)
    windows = windows_over(offsets, lanes, may_share)
    return ShuffledAccess(b, base, windows, lanes, all_of(varying)) if windows else None


def _is_fixed(x: Scalar, lanes: int) -> bool:
    """Returns whether `x` follows from the lanes' numbers alone."""
    return all(
        node.lanes == lanes if isinstance(node, Lane) else isinstance(node, Constant)
        for node in nodes([x])
        if not node.args
    )


def _in_lanes(x: Scalar, lanes: int) -> list[int]:
    [values] = evaluate([x], {}, lambda lane, _: np.arange(lanes, dtype=lane.type.dtype))
    return list(np.broadcast_to(values, lanes).tolist())


def conjuncts(test: Scalar) -> Iterator[Scalar]:
    if isinstance(test, Apply) and test.primitive == "and":
        for part in test.args:
            yield from conjuncts(part)
    else:
        yield test
