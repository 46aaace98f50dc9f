"""Generates cases that need every bit of their types.

A sum has terms of one sign, so its error in any order is within a known share of the result. A
contraction asks for the precision `HIGHEST`, since by default the spec allows bf16 or tf32.
"""

from collections.abc import Iterator

import numpy as np

from refc.conformance.suite import algebra, elementwise, indexing, reductions
from refc.conformance.suite.case import EQUAL, Case, Tolerance
from refc.conformance.suite.meanings import MEANINGS
from refc.conformance.suite.values import Draw, approximately, limits, narrowed, widened
from refc.conformance.suite.writing import case, extends
from refc.elements import Array

_FLOATS = ("f32", "f64")
_HIGHEST = ", precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"
# A transform or a solver may be off by this many ULP of its largest result.
_SOLVER_ULPS = 256


def _terms(draw: Draw, *shape: int) -> Array:
    """Draws positive numbers with low bits. If floats are rounded to tf32, all get smaller."""
    if draw.kind == "i":
        half = limits(draw.dtype).bits // 2
        return draw.of(draw.uniform(2 ** (half - 5), 2 ** (half - 4), *shape).astype(np.int64))
    parts = draw.whole(8, 15, 2, *shape) / 8 + draw.uniform(2**-12, 2**-11, 2, *shape)
    return draw.of(parts[0] + 1j * parts[1] if draw.kind == "c" else parts[0])


def _for_sum(draw: Draw, depth: int) -> Tolerance:
    """Allows an ULP for each term, which covers hardware that truncates, and a few for products."""
    if draw.kind == "i":
        return EQUAL
    return Tolerance(
        rtol=(depth + 2) * (4 if draw.kind == "c" else 1) * float(limits(draw.dtype).eps)
    )


@extends("dot_general dot", "precision", *_FLOATS, "complex<f32>", "i32", "i64")
def products(draw: Draw) -> Iterator[Case]:
    # The large one is there since libraries take their fastest path only from some size on.
    for variant, rows, depth, columns in (("short", 5, 3, 6), ("long", 67, 71, 69)):
        x, y = _terms(draw, rows, depth), _terms(draw, depth, columns)
        result = draw.of(algebra.contracted("ik,kj->ij", x, y))
        stated = algebra.dot_numbers("ik,kj->ij") if draw.op.endswith("general") else ""
        stated = (stated + _HIGHEST).removeprefix(", ")
        near = _for_sum(draw, depth)
        yield case(draw, "precision", [x, y], [result], stated, variant=variant, tolerance=near)


def _to_widen(draw: Draw, *shape: int) -> tuple[Array, str]:
    """Returns whole numbers, and the wider type that their sums of products need."""
    most, wider = (127, "i32") if draw.kind == "i" else (15, "f32")
    return draw.of(draw.whole(most // 2, most, *shape)), wider


@extends("dot_general", "precision", "i8", "f16", "bf16")
def widening_product(draw: Draw) -> Iterator[Case]:
    (x, wider), (y, _) = _to_widen(draw, 19, 131), _to_widen(draw, 131, 21)
    result = narrowed(algebra.contracted("ik,kj->ij", x, y), wider)
    stated = algebra.dot_numbers("ik,kj->ij")
    yield case(draw, "precision", [x, y], [result], stated, variant=f"to-{wider}", tolerance=EQUAL)


@extends("convolution", "precision", *_FLOATS)
def convolution(draw: Draw) -> Iterator[Case]:
    for variant, side, channels, filters in (("short", 5, 2, 3), ("long", 17, 16, 32)):
        x, kernel = _terms(draw, 1, side, side, channels), _terms(draw, 3, 3, channels, filters)
        result, stated = algebra.convolved(x, kernel)
        near = _for_sum(draw, 9 * channels)._replace(atol=algebra.winograd_error(draw, x, kernel))
        given, wanted = [x, kernel], [draw.of(result)]
        yield case(
            draw, "precision", given, wanted, stated + _HIGHEST, variant=variant, tolerance=near
        )


@extends("convolution", "precision", "i8")
def widening_convolution(draw: Draw) -> Iterator[Case]:
    (x, wider), (kernel, _) = _to_widen(draw, 1, 5, 6, 8), _to_widen(draw, 3, 3, 8, 4)
    result, stated = algebra.convolved(x, kernel)
    yield case(draw, "precision", [x, kernel], [narrowed(result, wider)], stated, variant="to-i32")


def _addends(draw: Draw, *shape: int) -> Array:
    """Draws terms whose sums need nearly all the bits of an integer too."""
    x = _terms(draw, *shape)
    return draw.of(widened(x) ** 2 + 1) if draw.kind == "i" else x


@extends("reduce", "precision", *_FLOATS, "i32", "i64")
def reduce(draw: Draw) -> Iterator[Case]:
    yield reductions.reduction_case(
        draw, "precision", "add", _addends(draw, 9, 67), (1,), tolerance=_for_sum(draw, 67)
    )


@extends("reduce_window", "precision", *_FLOATS)
def reduce_window(draw: Draw) -> Iterator[Case]:
    x, near = _addends(draw, 2, 9, 11), _for_sum(draw, 9)
    yield reductions.pooling_case(draw, "precision", "add", x, tolerance=near)


@extends("scatter", "precision", *_FLOATS)
def scatter(draw: Draw) -> Iterator[Case]:
    x, updates = _addends(draw, 5, 6), _addends(draw, 20, 6)
    yield indexing.adding_rows(draw, "precision", x, updates, tolerance=_for_sum(draw, 21))


@extends("cholesky triangular_solve fft", "precision", *_FLOATS)
def solvers(draw: Draw) -> Iterator[Case]:
    given, exact, more = algebra.posed(draw, 8)
    atol = _SOLVER_ULPS * float(limits(draw.dtype).eps) * float(abs(exact).max())
    yield case(draw, "precision", given, [exact], tolerance=Tolerance(atol=atol), **more)


def _function(draw: Draw) -> Iterator[Case]:
    """The pool of an elementwise op is mostly round numbers, which lose nothing in fewer bits."""
    meaning = MEANINGS[draw.op]
    operands, result = elementwise.evaluated(meaning, draw, list(draw.varied(meaning.arity, 251)))
    is_finite = np.isfinite(widened(result))
    given, wanted = [x[is_finite] for x in operands], [result[is_finite]]
    # Near a zero of the function, the error of reducing its argument is not small beside it.
    near = (
        EQUAL if meaning.is_rounded_once else approximately(draw.dtype, max(meaning.scale, 1 / 64))
    )
    if is_finite.any():
        yield case(draw, "precision", given, wanted, tolerance=near, is_elementwise=True)


extends("add subtract multiply divide sqrt", "precision", *_FLOATS, "f16", "bf16")(_function)
for _op, _meaning in MEANINGS.items():
    if not _meaning.is_rounded_once and _op != "chlo.polygamma":
        extends(_op, "precision", *_FLOATS)(_function)
