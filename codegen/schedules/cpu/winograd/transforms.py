"""This module emits the three transforms of Winograd's minimal filtering algorithm F(m, 3).

The m results of a filter of 3 taps take m + 2 products, and not 3m. The filter is evaluated as a
polynomial at m + 2 points, and the pixels are multiplied by the transpose of the matrix that
interpolates from those points. The points are 0, infinity, and pairs of opposite numbers. A pair
shares the even and the odd part of each sum, which halves the work.

On two axes, each transform runs along one and then along the other. Every value is a vector, whose
lanes are channels or filters. All the kernels of a program share these functions.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from numpy.polynomial.polynomial import polyfromroots

from refc.codegen.builder import KernelBuilder
from refc.dialects.core.op import Value
from refc.dialects.scalar.expression import Index, Scalar, fma

TAPS = 3
# These are the positive points for each m. The usual 1 and 2 err twice as much as this pair, which
# was the best in a search over sixteenths. Such short fractions keep the pixels' transform exact.
POINTS = {2: (1.0,), 4: (11 / 16, 3 / 2)}

_Line = Sequence[Scalar]


@dataclass(frozen=True)
class Transforms:
    """The transforms for tiles that have `side` results along each of so many `axes`."""

    side: int
    axes: int
    lanes: int

    @property
    def span(self) -> int:
        """The number of pixels that a tile reads along an axis. They make up its patch."""
        return self.side + TAPS - 1

    @property
    def points(self) -> int:
        """The number of values in a transformed patch or filter. Each takes one matrix product."""
        return int(self.span**self.axes)

    @property
    def taps(self) -> int:
        return int(TAPS**self.axes)

    def of_patch(self, b: KernelBuilder, *arguments: Value | Index | int) -> None:
        self._call(b, "patch", self._pixels, self.span, arguments)

    def of_filters(self, b: KernelBuilder, *arguments: Value | Index | int) -> None:
        self._call(b, "filters", self.weights, TAPS, arguments)

    def of_products(self, b: KernelBuilder, *arguments: Value | Index | int) -> None:
        """Emits the inverse transform. Each result goes where its window starts in a patch."""
        self._call(b, "products", self._results, self.span, arguments)

    def _call(
        self,
        caller: KernelBuilder,
        name: str,
        transform: Callable[[_Line], _Line],
        length: int,
        arguments: Sequence[Value | Index | int],
    ) -> None:
        """Emits a call that transforms so many `columns`, whose elements lie some steps apart."""

        def define(
            b: KernelBuilder,
            source: Value,
            source_step: Index,
            target: Value,
            target_step: Index,
            columns: Index,
        ) -> None:
            with b.loop("j", 0, columns, self.lanes) as j:
                rows = []
                for row in range(length ** (self.axes - 1)):
                    places = (j + source_step * (row * length + n) for n in range(length))
                    line = transform([b.load(source, at, self.lanes) for at in places])
                    rows.append([b.named(value, "line") for value in line])
                for n, column in enumerate(zip(*rows, strict=True)):
                    for row, value in enumerate(transform(column) if self.axes > 1 else column):
                        b.store(target, j + target_step * (row * self.span + n), value, self.lanes)

        names = "source", "source_step", "target", "target_step", "columns"
        name = f"transform_{name}_{'x'.join([str(self.side)] * self.axes)}"
        caller.call(name, arguments, define, names, inline=False, shared=True)

    # Each transform along one axis lists its points in this order: 0, the pairs, and infinity.

    def weights(self, taps: _Line) -> _Line:
        pairs = (_pair(_dot([1, x * x], taps[::2]), x, taps[1]) for x in POINTS[self.side])
        return [taps[0], *(value for pair in pairs for value in pair), taps[-1]]

    def _pixels(self, pixels: _Line) -> _Line:
        """Weighs the pixels by the coefficients of polynomials that vanish at the other points."""
        squares = [x * x for x in POINTS[self.side]]
        pairs = list[Scalar]()
        for x in POINTS[self.side]:
            others = polyfromroots([square for square in squares if square != x * x])
            pairs += _pair(_dot(others, pixels[2:-1:2]), x, _dot(others, pixels[1:-1:2]))
        everywhere = polyfromroots(squares)
        return [_dot(everywhere, pixels[::2]), *pairs, _dot(everywhere, pixels[1::2])]

    def _results(self, products: _Line) -> _Line:
        """Sums the products by the powers of their points, over Lagrange's denominators."""
        positive = POINTS[self.side]
        finite = [0, *positive, *(-x for x in positive)]
        scales = {x: 1 / math.prod(x - y for y in finite if y != x) for x in finite}
        pairs = list(zip(products[1:-1:2], products[2:-1:2], strict=True))
        even, odd = [x + y for x, y in pairs], [x - y for x, y in pairs]
        return [
            _dot(
                [scales[0] * (n == 0), *(scales[x] * x**n for x in positive), n == self.side - 1],
                [products[0], *(odd if n % 2 else even), products[-1]],
            )
            for n in range(self.side)
        ]


def _pair(even: Scalar, point: float, odd: Scalar) -> tuple[Scalar, Scalar]:
    return _plus(even, point, odd), _plus(even, -point, odd)


def _plus(total: Scalar, factor: float, value: Scalar) -> Scalar:
    if abs(factor) == 1:
        return total + value if factor > 0 else total - value
    return fma(value, factor, total)


def _dot(factors: Iterable[float], values: _Line) -> Scalar:
    """Returns the sum of products. It starts from a factor of 1 if it can, to save a multiply."""
    terms = [(float(factor), x) for factor, x in zip(factors, values, strict=True) if factor]
    (factor, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in others:
        total = _plus(total, factor, value)
    return total
