"""Generates cases of elementwise ops, from all combinations of values that have a result."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from refc.conformance.spelling import named, spelled
from refc.conformance.suite.case import CORNERS, EQUAL, IDENTICAL, Case, Tolerance
from refc.conformance.suite.meanings import MEANINGS, Meaning, signed
from refc.conformance.suite.values import (
    Draw,
    approximately,
    corners_of,
    fits,
    is_narrow,
    limits,
    narrowed,
    pool,
    widened,
)
from refc.conformance.suite.writing import case, covers, full_names
from refc.elements import Array, raw

_MOST_COMBINATIONS = 1100  # If an op has more combinations of values, this many are sampled.
_DIRECTIONS = ("EQ", "NE", "GE", "GT", "LE", "LT")


def by_corner(
    draw: Draw, operands: list[Array], results: list[Array], attributes: str = "", **more: Any
) -> Iterator[Case]:
    """Splits the elements of these vectors into one case for each corner."""
    corners = corners_of(operands, results)
    for corner in CORNERS:
        chosen = corners == corner
        if chosen.any() or corner == "empty":
            given, wanted = ([x[chosen] for x in side] for side in (operands, results))
            joins = corner != "empty"
            yield case(draw, corner, given, wanted, attributes, is_elementwise=joins, **more)


def combinations(draw: Draw, arity: int) -> list[Array]:
    values = pool(draw.dtype)
    indices = np.indices((len(values),) * arity).reshape(arity, -1)
    if indices.shape[1] > _MOST_COMBINATIONS:
        indices = draw.whole(0, len(values) - 1, arity, _MOST_COMBINATIONS)
    return [values[row] for row in indices]


def evaluated(meaning: Meaning, draw: Draw, operands: list[Array]) -> tuple[list[Array], Array]:
    """Returns the operands that have a defined result, and those results."""
    defined, result = (_on_integers if draw.kind in "iu" else _on_numbers)(meaning, draw, operands)
    return [x[defined] for x in operands], result


def _on_integers(meaning: Meaning, draw: Draw, operands: list[Array]) -> tuple[Array, Array]:
    """Leaves out each overflow, which is implementation-defined and may even trap."""
    assert meaning.integers
    bits = limits(draw.dtype).bits
    exact = [meaning.integers(*xs, bits=bits) for xs in zip(*map(widened, operands), strict=True)]
    results = np.array([x or 0 for x in exact], object)
    if meaning.gives_bits:
        results = np.array([signed(x, bits) for x in results], object)
        results = results % 2**bits if draw.kind == "u" else results
    defined = np.array([x is not None for x in exact], bool) & fits(results, draw.dtype)
    return defined, draw.of(results[defined])


def _on_numbers(meaning: Meaning, draw: Draw, operands: list[Array]) -> tuple[Array, Array]:
    assert meaning.numbers
    wide = list(map(widened, operands))
    defined = meaning.domain(*wide) if meaning.domain else np.ones(len(wide[0]), bool)
    exact = meaning.numbers(*(x[defined] for x in wide))
    if exact.dtype == bool:
        return defined, exact
    if is_narrow(draw.dtype):  # IEEE 754 does not say how these types round or overflow.
        kept = fits(exact, draw.dtype)
    elif draw.kind == "c":
        kept = np.isfinite(exact)
    else:  # An approximation of nearly the greatest number may overflow.
        share = abs(exact) / float(limits(draw.dtype).max)
        kept = meaning.is_rounded_once | ~((share > 1 / 2) & (share < 2))
    defined[defined] = kept
    result = draw.of(exact[kept])
    return defined, result.real if meaning.gives_reals and draw.kind == "c" else result


def _tolerance(meaning: Meaning, draw: Draw) -> Tolerance:
    if draw.kind == "c":
        return approximately(draw.dtype, scale=1)
    is_exact = draw.kind != "f" or meaning.is_rounded_once
    tolerance = EQUAL if is_exact else approximately(draw.dtype, meaning.scale)
    return tolerance._replace(signed_zeros=meaning.has_signed_zeros)


def _by_meaning(draw: Draw) -> Iterator[Case]:
    meaning = MEANINGS[draw.op]
    operands, result = evaluated(meaning, draw, combinations(draw, meaning.arity))
    yield from by_corner(draw, operands, [result], tolerance=_tolerance(meaning, draw))
    if draw.op == "stablehlo.clamp":
        least, most = draw.of(1), draw.of(3)
        x = draw.of([0, 1, 2, 3, 4])
        yield case(draw, "ordinary", [least, x, most], [x[[1, 1, 2, 3, 3]]], variant="scalars")


for _op, _meaning in MEANINGS.items():
    covers(_op, _meaning.kinds, _meaning.narrow)(_by_meaning)


def _comparisons(op: str, dialect: str, compare_type: str = "") -> str:
    """Returns code that has one result for each direction of comparison."""
    rest = f", compare_type = #{dialect}<comparison_type {compare_type}>" if compare_type else ""
    lines, operands = [], {"%x0": "$x0", "%x1": "$x1"}
    for n, direction in enumerate(_DIRECTIONS):
        attributes = f"comparison_direction = #{dialect}<comparison_direction {direction}>{rest}"
        lines.append(spelled(op, operands, {f"%y{n}": f"$y{n}"}, attributes))
    return "\n".join(lines)


def _compared(x: Array, y: Array) -> list[Array]:
    return [getattr(operator, name.lower())(widened(x), widened(y)) for name in _DIRECTIONS]


@covers("compare", narrow=True)
def compare(draw: Draw) -> Iterator[Case]:
    x, y = combinations(draw, 2)
    yield from by_corner(draw, [x, y], _compared(x, y), code=_comparisons(draw.op, "stablehlo"))
    if draw.kind == "f" and not is_narrow(draw.dtype):
        # The spec leaves open how `totalOrder` combines with equality, for two zeros or NaNs.
        is_clear = ~(((x == 0) & (y == 0)) | ((x != x) & (y != y)))
        operands = [x[is_clear], y[is_clear]]
        keys = [raw(abs(z)).astype(np.int64) * np.where(np.signbit(z), -1, 1) for z in operands]
        code = _comparisons(draw.op, "stablehlo", "TOTALORDER")
        yield from by_corner(draw, operands, _compared(*keys), code=code, variant="total-order")


@covers("select", narrow=True)
def select(draw: Draw) -> Iterator[Case]:
    x, y = combinations(draw, 2)
    chosen = draw.whole(0, 1, len(x)).astype(bool)
    yield from by_corner(draw, [chosen, x, y], [np.where(chosen, x, y)])
    x, y = draw.varied(5), draw.varied(5)
    yield case(draw, "ordinary", [np.array(False), x, y], [y], variant="scalar")


def _complex(real: Array, imaginary: Array) -> Array:
    pairs = np.stack(np.broadcast_arrays(real, imaginary), -1)
    return pairs.view(f"c{2 * real.itemsize}")[..., 0]


@covers("complex", only=("f32", "f64"))
def complex_(draw: Draw) -> Iterator[Case]:
    x, y = combinations(draw, 2)
    yield from by_corner(draw, [x, y], [_complex(x, y)])


def _next_after(x: Array, y: Array) -> Array:
    """Returns the next float after `x` towards `y`. `x` must be finite and not 0."""
    outward = (widened(y) > widened(x)) == (widened(x) > 0)
    return np.where(x == y, x, np.where(outward, raw(x) + 1, raw(x) - 1).view(x.dtype))


@covers("chlo.next_after", "f")
def next_after(draw: Draw) -> Iterator[Case]:
    x, y = combinations(draw, 2)
    least = np.copysign(float(limits(draw.dtype).smallest_subnormal), widened(y))
    result = np.where((x == 0) & (y != 0), draw.of(least), _next_after(x, y))
    result[(x != x) | (y != y)] = np.nan
    yield from by_corner(draw, [x, y], [result], tolerance=EQUAL)


@covers("chlo.constant_like", "if")
def constant_like(draw: Draw) -> Iterator[Case]:
    value = f"value = 3{'.0' * (draw.kind == 'f')} : {draw.dtype}"
    for corner, x in draw.tensors(2, 3):
        yield case(draw, corner, [x], [np.full_like(x, 3)], value)


_BROADCAST = {
    f"chlo.broadcast_{name.partition('.')[2]}": MEANINGS[name]
    for name in full_names(
        "add subtract multiply divide remainder power atan2 maximum minimum and or xor shift_left "
        "shift_right_arithmetic shift_right_logical chlo.polygamma chlo.zeta"
    )
}


def _broadcast_operands(draw: Draw) -> Iterator[tuple[str, str, list[Array], list[Array], str]]:
    """Yields a corner, a variant, the operands, the broadcast operands and the attributes.

    Every op has a defined result for each pair of these numbers.
    """
    left, right = ([0, 1, 1], [1, 0, 0, 1]) if draw.kind == "b" else ([3, 4, 5], [1, 2, 3, 2])
    x, y = draw.of(left), draw.of(right)
    for corner, column in (("ordinary", x[:, None]), ("empty", x[:0, None])):
        yield corner, "", [column, y], list(np.broadcast_arrays(column, y)), ""
    # CHLO's own decomposition broadcasts only to the last dimensions.
    rows, placed = np.stack([x] * len(y), 1), named(broadcast_dimensions=[1])
    yield "ordinary", "dimensions", [rows, y], list(np.broadcast_arrays(rows, y)), placed


def _broadcasting(draw: Draw) -> Iterator[Case]:
    for corner, variant, given, (x, y), attributes in _broadcast_operands(draw):
        if meaning := _BROADCAST.get(draw.op):
            result = evaluated(meaning, draw, [x.ravel(), y.ravel()])[1].reshape(x.shape)
            tolerance = _tolerance(meaning, draw)
        else:
            result = (_complex if draw.op.endswith("complex") else _next_after)(x, y)
            tolerance = IDENTICAL
        yield case(draw, corner, given, [result], attributes, variant=variant, tolerance=tolerance)


for _op, _meaning in _BROADCAST.items():
    covers(_op, _meaning.kinds)(_broadcasting)
covers("chlo.broadcast_next_after", "f")(_broadcasting)
covers("chlo.broadcast_complex", only=("f32", "f64"))(_broadcasting)


@covers("chlo.broadcast_compare")
def broadcast_compare(draw: Draw) -> Iterator[Case]:
    for corner, variant, operands, (x, y), _ in _broadcast_operands(draw):
        if not variant:
            yield case(draw, corner, operands, _compared(x, y), code=_comparisons(draw.op, "chlo"))


@covers("chlo.broadcast_select")
def broadcast_select(draw: Draw) -> Iterator[Case]:
    for corner, x in draw.tensors(3, 4):
        chosen, y = narrowed([1, 0, 0, 1], "i1"), draw.varied(len(x), 1)
        yield case(draw, corner, [chosen, x, y], [np.where(chosen, x, y)])
