"""A thread that takes a run of neighbouring points, so that it can load and store them at once."""

from collections.abc import Sequence
from dataclasses import dataclass

from refc.codegen.choices import Choices
from refc.codegen.schedules.body import Element, Store, elements_in, stride
from refc.codegen.schedules.dispatch import size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects import workgroup
from refc.dialects.core.types import BOOL, lanes_type
from refc.dialects.scalar.expression import (
    TRUE,
    ZERO,
    Index,
    Scalar,
    captured,
    nodes,
    product,
    terms_of,
)
from refc.dialects.scalar.indices import unravel

_WIDEST_BYTES = 16
_MOST_NODES = (
    150  # of a formula that is repeated for each point: a longer one is bound by arithmetic
)


def contiguous_last(loops: Sequence[Index], roots: Sequence[Scalar]) -> tuple[Index, ...]:
    """The loops in an order in which neighbouring threads touch neighbouring memory."""
    best = max(reversed(loops), key=lambda loop: contiguity(loop, roots), default=ZERO)
    return tuple(sorted(loops, key=lambda loop: loop is best))


def contiguity(loop: Index, roots: Sequence[Scalar]) -> int:
    """Counts the accesses that follow `loop` through memory, less those that jump."""
    steps = [stride(element.address, loop) for element in elements_in(*roots)]
    return sum(1 if step in (1, -1) else 0 if step == 0 else -1 for step in steps)


def _is_aligned(element: Element, loop: Index, length: int) -> bool:
    terms, offset = terms_of(element.address - loop)
    fits = element.type is not BOOL and 1 < length <= _WIDEST_BYTES // element.type.bytes
    is_plain = element.guard is TRUE and stride(element.address, loop) == 1
    return fits and is_plain and all(factor % length == 0 for factor in (*terms.values(), offset))


@dataclass(frozen=True)
class Runs:
    """The points of some loops, in runs of `length` along the last."""

    loops: tuple[Index, ...]
    length: int = 1

    @staticmethod
    def widest(loops: Sequence[Index], roots: Sequence[Scalar]) -> "Runs":
        for length in (4, 2) if loops and len(nodes(roots)) <= _MOST_NODES else ():
            divides = (size_of(loops[-1]) % length).known == 0
            if divides and any(_is_aligned(x, loops[-1], length) for x in elements_in(*roots)):
                return Runs(tuple(loops), length)
        return Runs(tuple(loops))

    def as_chosen(self, choices: Choices, prefix: str = "") -> "Runs":
        """These, or shorter ones."""
        lengths = (length for length in (1, 2) if length < self.length)
        return Runs(self.loops, choices.pick(f"{prefix}run-length", self.length, lengths))

    @property
    def sizes(self) -> list[Index]:
        return [size_of(x) // (self.length if x is self.loops[-1] else 1) for x in self.loops]

    @property
    def count(self) -> Index:
        return product(self.sizes)

    def at(self, point: Point, number: Index, roots: Sequence[Scalar] = ()) -> list[Point]:
        """The points of one run. What `roots` read for all of them at once is already loaded."""
        b = point.b
        index = [b.named(i, "i") for i in unravel(number, self.sizes)]
        if self.length == 1:
            return [point.at(self.loops, index)]
        *outer, first = index
        loop = self.loops[-1]
        points = [
            point.at(self.loops, [*outer, first * self.length + k]) for k in range(self.length)
        ]
        for element in elements_in(*roots):
            if _is_aligned(element, loop, self.length):
                wide = b.load(
                    element.pointer, points[0].evaluate([element.address])[0], self.length
                )
                values = [b.shuffle(wide, wide, [k]) for k in range(self.length)]
            elif loop not in nodes([element]):
                values = points[0].evaluate([element]) * self.length
            else:
                continue
            points = [p.at([element], [x]) for p, x in zip(points, values, strict=True)]
        return points

    def store(self, points: Sequence[Point], stores: Sequence[Store]) -> None:
        if self.length == 1 or not all(
            _is_aligned(s.place, self.loops[-1], self.length) for s in stores
        ):
            for point in points:
                point.store(stores)
            return
        b = points[0].b
        columns = zip(*(point.evaluate([s.value for s in stores]) for point in points), strict=True)
        for (place, _), values in zip(stores, columns, strict=True):
            type = lanes_type(self.length, place.type)
            packed = b.insert(workgroup.Pack.build(type, elements=list(map(b.emit, values))))
            [address] = points[0].evaluate([place.address])
            b.store(place.pointer, address, captured(packed.result), self.length)


def read_by(stores: Sequence[Store]) -> list[Scalar]:
    """What must be computed to make the stores."""
    return [root for place, value in stores for root in (*place.args, value)]
