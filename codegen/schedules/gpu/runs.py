"""A thread that takes a run of neighbouring points, so that it can load and store them at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from refc.codegen.choices import Choices
from refc.codegen.schedules.body import Element, Store, elements_in, stride
from refc.codegen.schedules.gpu.accesses import (
    WIDEST_BYTES,
    chunks,
    placed,
    store_together,
    with_loads,
)
from refc.codegen.schedules.gpu.workgroups import BUSY_THREADS
from refc.codegen.schedules.sizes import estimate, points_in, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.scalar.expression import (
    ZERO,
    Apply,
    Index,
    Loop,
    Scalar,
    constant,
    nodes,
    product,
    substitute,
)
from refc.dialects.scalar.indices import unravel

LONGEST_RUN = 32  # 16 bytes of 4-bit numbers
_MOST_NODES = 150  # of a formula that is repeated for each point


def contiguous_last(loops: Sequence[Index], roots: Sequence[Scalar]) -> tuple[Index, ...]:
    """The loops in an order in which neighbouring threads touch neighbouring memory."""
    best = max(reversed(loops), key=lambda loop: contiguity(loop, roots), default=ZERO)
    return tuple(sorted(loops, key=lambda loop: loop is best))


def contiguity(loop: Index, roots: Sequence[Scalar]) -> int:
    """Counts the accesses that follow `loop` through memory, less those that jump."""
    paces = [_pace(element.address, loop) for element in elements_in(*roots)]
    return sum(0 if pace == 0 else 1 if pace <= 1 else -1 for pace in paces)


def _pace(address: Index, loop: Index) -> float:
    """How far the address moves in a step. Two steps are taken, for two elements to a byte."""
    if (step := stride(address, loop)) is not None:
        return abs(step)
    first, third = (substitute([address], {loop: constant(n)})[0] for n in (0, 2))
    distance = (third - first).known
    return math.inf if distance is None else abs(distance) / 2


def streamed(roots: Sequence[Scalar]) -> list[Element]:
    """The accesses that vary with the most points, and so make most of the traffic."""

    def reach(element: Element) -> int:
        parts = nodes([element.address])
        points = math.prod(estimate(x.size) for x in parts if isinstance(x, Loop))
        # A scale for each block of 32 is read at every point, but there are few of them.
        divisions = [x for x in parts if isinstance(x, Apply) and x.primitive in ("div", "rem")]
        divided = {x.args for x in divisions if x.primitive == "div"}
        divided -= {x.args for x in divisions if x.primitive == "rem"}
        return points // math.prod(y.known for _, y in divided if y.known and y.known > 4)

    reaches = {element: reach(element) for element in elements_in(*roots)}
    most = max(reaches.values(), default=0)
    return [element for element, count in reaches.items() if count == most]


@dataclass(frozen=True)
class Runs:
    """The points of some loops, in runs of `length` along the last."""

    loops: tuple[Index, ...]
    length: int = 1

    @staticmethod
    def widest(loops: Sequence[Index], roots: Sequence[Scalar], most: int = 4) -> "Runs":
        """The shortest runs that make the widest accesses, and that divide the last loop."""
        if not loops:
            return Runs(())
        while (size_of(loops[-1]) % most).known != 0:
            most //= 2
        return Runs(tuple(loops), best_length(loops[-1], roots, most))

    def as_chosen(self, choices: Choices, prefix: str = "", most: int = LONGEST_RUN) -> "Runs":
        """These, or shorter ones. By default they have up to `most` points."""
        lengths = (1 << n for n in range(self.length.bit_length()))
        default = min(self.length, most)
        return Runs(self.loops, choices.pick(f"{prefix}run-length", default, lengths))

    @property
    def sizes(self) -> list[Index]:
        return [size_of(x) // (self.length if x is self.loops[-1] else 1) for x in self.loops]

    @property
    def count(self) -> Index:
        return product(self.sizes)

    def points(self, point: Point, number: Index) -> list[Point]:
        """Those of one run."""
        index = [point.b.named(i, "i") for i in unravel(number, self.sizes)]
        if self.length == 1:
            return [point.at(self.loops, index)]
        *outer, first = index
        return [point.at(self.loops, [*outer, first * self.length + k]) for k in range(self.length)]

    def at(self, point: Point, number: Index, roots: Sequence[Scalar] = ()) -> list[Point]:
        """The points of one run. What `roots` read for all of them at once is already loaded."""
        points = self.points(point, number)
        return with_loads(points, roots) if self.length > 1 and roots else points

    def store(self, points: Sequence[Point], stores: Sequence[Store]) -> None:
        store_together(points, stores)


def best_length(loop: Index, roots: Sequence[Scalar], most: int) -> int:
    """Of a run along `loop`: the shortest whose streamed accesses are as wide as can be."""
    if len(nodes(roots)) > _MOST_NODES:  # arithmetic is the limit then
        return 1
    elements = streamed(roots)
    others = {x: x for x in nodes(elements) if isinstance(x, Loop)}
    best, widest = 1, 0
    for length in (1 << n for n in range(1, most.bit_length())):
        run = placed([others | {loop: loop * length + k} for k in range(length)], elements)
        found = chunks(y for at in run for x in elements if isinstance(y := at.get(x), Element))
        width = max((len(x) * x[0].type.bytes for x in found if len(x) > 1), default=0)
        if width > widest:
            best, widest = length, width
        if width == WIDEST_BYTES or (width == 0 and length >= 4):
            break
    return best


def longest_for(loops: Sequence[Index]) -> int:
    """The longest run that is worth its code. For little work, more threads gain more."""
    points = points_in(loops).known
    return 4 if points is not None and points < 4 * BUSY_THREADS else LONGEST_RUN


def read_by(stores: Sequence[Store]) -> list[Scalar]:
    """What must be computed to make the stores."""
    return [root for place, value in stores for root in (*place.args, value)]
