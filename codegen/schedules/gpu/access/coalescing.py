"""This module numbers the points of a nest so that neighbouring threads touch neighbouring memory.

The loop along which most accesses are contiguous goes last, and is cut into *vectors*: the few
neighbouring points that one thread loads and stores at once. For `x[j, i]` of 64 by 8 f32:

    for i in 0..8:                  for number in 0..128:      # one for each thread
      for j in 0..64:        ->       j, i = number // 2, number % 2 * 4
        use x[j, i]                   use x[j, i : i + 4]

The tuning choice `run-length` is the width of a vector.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from refc.codegen.choices import Choices
from refc.codegen.schedules.body import Element, elements_in, stride
from refc.codegen.schedules.gpu.access.vectorization import addresses_at, as_vectors, preload
from refc.codegen.schedules.gpu.hardware import BUSY_THREADS, VECTOR_BYTES
from refc.codegen.schedules.gpu.rounding import powers_of_two
from refc.codegen.schedules.sizes import is_multiple, points_in, size_of
from refc.codegen.schedules.vectors import Point
from refc.dialects.scalar import expression
from refc.dialects.scalar.expression import ZERO, Apply, Index, Loop, Scalar
from refc.dialects.scalar.indices import unravel
from refc.lowering.analysis.estimates import estimate

WIDEST_VECTOR = 32  # So many 4-bit numbers fill 16 bytes.
_USUAL_WIDTH = 4  # So many f32 do.
_MOST_NODES = 150  # A longer formula is bound by arithmetic, so it is not repeated for a vector.
_MOST_PACKED = 4  # An index divided by more than this picks a block's scale, and not a packed byte.


@dataclass(frozen=True)
class IterationSpace:
    """The points of some nested loops, numbered in vectors of `width` along the last loop."""

    loops: tuple[Index, ...]
    width: int = 1

    @staticmethod
    def vectorized(
        loops: Sequence[Index], roots: Sequence[Scalar], most: int = _USUAL_WIDTH
    ) -> "IterationSpace":
        """Returns the space with the best width, up to `most`, that divides the last loop."""
        if not loops:
            return IterationSpace(())
        while not is_multiple(size_of(loops[-1]), most):
            most //= 2
        return IterationSpace(tuple(loops), best_width(loops[-1], roots, most))

    def tuned(
        self, choices: Choices, most: int = WIDEST_VECTOR, prefix: str = ""
    ) -> "IterationSpace":
        """Lets a hint or the tuner narrow the vectors. By default they are at most `most` wide."""
        default, options = min(self.width, most), powers_of_two(1, self.width)
        return IterationSpace(self.loops, choices.pick(f"{prefix}run-length", default, options))

    @property
    def sizes(self) -> list[Index]:
        return [size_of(x) // (self.width if x is self.loops[-1] else 1) for x in self.loops]

    @property
    def count(self) -> Index:
        """The number of vectors."""
        return expression.product(self.sizes)

    def points(self, outer: Point, number: Index, roots: Sequence[Scalar] = ()) -> list[Point]:
        """Returns the points of one vector. What `roots` read there is loaded in wide accesses."""
        index = [outer.b.named(i, "i") for i in unravel(number, self.sizes)]
        if self.width == 1:
            return [outer.at(self.loops, index)]
        *rest, last = index
        points = [outer.at(self.loops, [*rest, last * self.width + k]) for k in range(self.width)]
        return preload(points, roots) if roots else points


def contiguous_last(loops: Sequence[Index], roots: Sequence[Scalar]) -> tuple[Index, ...]:
    """Moves the loop along which `roots` are most contiguous to the end."""
    best = max(reversed(loops), key=lambda loop: contiguity(loop, roots), default=ZERO)
    return tuple(sorted(loops, key=lambda loop: loop is best))


def contiguity(loop: Index, roots: Sequence[Scalar]) -> int:
    """Counts the accesses that are contiguous along `loop`, less those that are strided."""
    strides = [_mean_stride(element.address, loop) for element in elements_in(*roots)]
    return sum(1 if distance <= 1 else -1 for distance in strides if distance)


def _mean_stride(address: Index, loop: Index) -> float:
    """Returns how far the address moves in a step. It is 0.5 for two elements to a byte."""
    if (step := stride(address, loop)) is not None:
        return abs(step)
    first, third = (
        expression.substitute([address], {loop: expression.constant(n)})[0] for n in (0, 2)
    )
    distance = (third - first).known
    return math.inf if distance is None else abs(distance) / 2


def dominant_accesses(roots: Sequence[Scalar]) -> list[Element]:
    """Returns the accesses that touch the most elements, and so make most of the traffic."""

    def footprint(element: Element) -> int:
        parts = expression.nodes([element.address])
        points = math.prod(estimate(x.size) for x in parts if isinstance(x, Loop))
        # A scale for each block of 32 is read at every point, but there are few such scales.
        divisions = [x for x in parts if isinstance(x, Apply) and x.primitive in ("div", "rem")]
        divided = {x.args for x in divisions if x.primitive == "div"}
        divided -= {x.args for x in divisions if x.primitive == "rem"}
        return points // math.prod(
            y.known for _, y in divided if y.known and y.known > _MOST_PACKED
        )

    footprints = {element: footprint(element) for element in elements_in(*roots)}
    most = max(footprints.values(), default=0)
    return [element for element, count in footprints.items() if count == most]


def best_width(loop: Index, roots: Sequence[Scalar], most: int) -> int:
    """Returns the fewest points along `loop` that make the dominant accesses as wide as can be."""
    if len(expression.nodes(roots)) > _MOST_NODES:
        return 1
    elements = dominant_accesses(roots)
    others = {x: x for x in expression.nodes(elements) if isinstance(x, Loop)}
    best, best_bytes = 1, 0
    for width in powers_of_two(2, most):
        found = addresses_at([others | {loop: loop * width + k} for k in range(width)], elements)
        accesses = (y for at in found for x in elements if isinstance(y := at.get(x), Element))
        size = max(
            (len(x) * x[0].type.bytes for x in as_vectors(accesses) if len(x) > 1), default=0
        )
        if size > best_bytes:
            best, best_bytes = width, size
        if size == VECTOR_BYTES or (size == 0 and width >= _USUAL_WIDTH):
            break
    return best


def widest_worthwhile(loops: Sequence[Index]) -> int:
    """Returns the widest vector that is worth its code. Little work gains more from threads."""
    points = points_in(loops).known
    is_small = points is not None and points < _USUAL_WIDTH * BUSY_THREADS
    return _USUAL_WIDTH if is_small else WIDEST_VECTOR
