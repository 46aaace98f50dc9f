"""This module lists the scalar operations that everything lowers to, each with its NumPy meaning.

All are total: integer arithmetic wraps, and `spec/numerics.md` says what the corner cases give.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from refc.dialects.core.types import BOOL, ElementType, complex_type, integer_type
from refc.dialects.scalar.fused import fused_multiply_add
from refc.elements import Array, bits_of, kind_of, rounded


@dataclass(frozen=True)
class Primitive:
    arity: int
    meaning: Callable[..., Any]
    ops: dict[str, str]  # This names its MLIR op for each kind of element that it takes.


def _is_float(x: Array) -> bool:
    return kind_of(x.dtype) == "f"


def _as(kind: str, x: Array) -> Array:
    return np.asarray(x).view(f"{kind}{x.dtype.itemsize}")


def _divide(x: Array, y: Array) -> Any:
    if _is_float(x):
        return x / y
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _remainder(x: Array, y: Array) -> Any:
    return np.fmod(x, y) if _is_float(x) else np.where(y == 0, x, np.fmod(x, y))


def _extreme(choose: np.ufunc, merge_bits: np.ufunc) -> Callable[[Array, Array], Any]:
    """Returns a minimum or a maximum in which NaN wins, and -0 is below +0."""

    def meaning(x: Array, y: Array) -> Any:
        if not _is_float(x):
            return choose(x, y)
        # Equal floats can differ only in the sign bit of a zero.
        return np.where(x == y, merge_bits(_as("u", x), _as("u", y)).view(x.dtype), choose(x, y))

    return meaning


def _shift(shift: np.ufunc, kind: str) -> Callable[[Array, Array], Any]:
    """Returns a shift. Like NumPy's, it shifts everything out if the count is out of range."""
    return lambda x, count: shift(_as(kind, x), _as(kind, count)).view(x.dtype)


def _integer_power(base: Array, exponent: Array) -> Any:
    power = np.power(_as("u", base), _as("u", exponent)).view(base.dtype)
    return np.where((exponent < 0) & (np.abs(base) != 1), np.zeros_like(base), power)


def _leading_zeros(x: Array) -> Any:
    smeared = _as("u", x)
    for step in (1, 2, 4, 8, 16, 32):
        smeared = smeared | (smeared >> step)
    return np.bitwise_count(~smeared).astype(x.dtype)


def _round_half_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _rounded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a version of `function` that computes in f64 and rounds once."""
    return lambda *xs: rounded(function(*(x.astype(np.float64) for x in xs)), xs[0].dtype)


def _complex(real: Array, imag: Array) -> Any:
    pairs = np.stack(np.broadcast_arrays(real, imag), axis=-1).copy(order="C")
    return pairs.view(f"c{2 * real.itemsize}")[..., 0]


def _float(op: str, function: Callable[..., Any], arity: int = 1) -> Primitive:
    return Primitive(arity, _rounded(function), {"f": f"math.{op}"})


def _arith(meaning: Callable[..., Any], **ops: str) -> Primitive:
    return Primitive(2, meaning, {k: f"arith.{op}" for kinds, op in ops.items() for k in kinds})


def _comparison(meaning: np.ufunc) -> Primitive:
    return _arith(meaning, f="cmpf", iub="cmpi")


COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
PRIMITIVES = {
    "add": _arith(np.add, f="addf", iu="addi"),
    "sub": _arith(np.subtract, f="subf", iu="subi"),
    "mul": _arith(np.multiply, f="mulf", iu="muli"),
    "div": _arith(_divide, f="divf", i="divsi", u="divui"),
    "rem": _arith(_remainder, f="remf", i="remsi", u="remui"),
    "max": _arith(_extreme(np.maximum, np.bitwise_and), f="maximumf", i="maxsi", u="maxui"),
    "min": _arith(_extreme(np.minimum, np.bitwise_or), f="minimumf", i="minsi", u="minui"),
    "and": _arith(np.bitwise_and, iub="andi"),
    "or": _arith(np.bitwise_or, iub="ori"),
    "xor": _arith(np.bitwise_xor, iub="xori"),
    "shift_left": _arith(_shift(np.left_shift, "u"), iu="shli"),
    "shift_right_logical": _arith(_shift(np.right_shift, "u"), iu="shrui"),
    "shift_right_arithmetic": _arith(_shift(np.right_shift, "i"), iu="shrsi"),
    "eq": _comparison(np.equal),
    "ne": _comparison(np.not_equal),
    "lt": _comparison(np.less),
    "le": _comparison(np.less_equal),
    "gt": _comparison(np.greater),
    "ge": _comparison(np.greater_equal),
    "select": Primitive(3, np.where, dict.fromkeys("fiubc", "arith.select")),
    "neg": Primitive(1, np.negative, {"f": "arith.negf"}),
    "abs": Primitive(1, np.abs, {"f": "math.absf", "i": "math.absi"}),
    "popcount": Primitive(
        1,
        lambda x: np.bitwise_count(_as("u", x)).astype(x.dtype),
        dict.fromkeys("iu", "math.ctpop"),
    ),
    "leading_zeros": Primitive(1, _leading_zeros, dict.fromkeys("iu", "math.ctlz")),
    "integer_power": Primitive(2, _integer_power, dict.fromkeys("iu", "math.ipowi")),
    "fma": Primitive(3, fused_multiply_add, {"f": "math.fma"}),
    "copysign": Primitive(2, np.copysign, {"f": "math.copysign"}),
    "complex": Primitive(2, _complex, {"f": "complex.create"}),
    "real": Primitive(1, np.real, {"c": "complex.re"}),
    "imag": Primitive(1, np.imag, {"c": "complex.im"}),
    "floor": _float("floor", np.floor),
    "ceil": _float("ceil", np.ceil),
    "round_even": _float("roundeven", np.rint),
    "round_away": _float("round", _round_half_away),
    "sqrt": _float("sqrt", np.sqrt),
    "rsqrt": _float("rsqrt", lambda x: 1 / np.sqrt(x)),
    "cbrt": _float("cbrt", np.cbrt),
    "exp": _float("exp", np.exp),
    "expm1": _float("expm1", np.expm1),
    "log": _float("log", np.log),
    "log1p": _float("log1p", np.log1p),
    "pow": _float("powf", np.power, 2),
    "sin": _float("sin", np.sin),
    "cos": _float("cos", np.cos),
    "tan": _float("tan", np.tan),
    "atan2": _float("atan2", np.arctan2, 2),
    "tanh": _float("tanh", np.tanh),
    "erf": _float("erf", np.vectorize(math.erf, [np.float64])),
    "erfc": _float("erfc", np.vectorize(math.erfc, [np.float64])),
}

# Booleans add as `or` and multiply as `and`.
ON_BOOLEANS = {"add": "or", "max": "or", "mul": "and", "min": "and"}

# A device's host can compute these between dispatches, on booleans and signed integers.
HOST_PRIMITIVES = (
    *("add", "sub", "mul", "div", "rem", "min", "max", "and", "or", "xor"),
    *(*COMPARISONS, "select", "convert"),
)


def result_of(primitive: str, operand: ElementType) -> ElementType:
    """Returns the type that a primitive other than a cast gives, from that of its last operand."""
    if primitive in COMPARISONS:
        return BOOL
    if primitive in ("real", "imag"):
        return operand.part
    return complex_type(operand) if primitive == "complex" else operand


def compute(primitive: str, arguments: list[Any], result: ElementType) -> Array:
    """Evaluates any primitive on arrays, the two casts included."""
    arrays = [np.asarray(argument) for argument in arguments]
    with np.errstate(all="ignore"):
        if primitive == "convert":
            return _convert(arrays[0], result)
        if primitive == "bitcast":
            return arrays[0].view(result.dtype)
        if bits_of(arrays[-1].dtype) < 16 and arrays[-1].dtype.kind not in "biu":
            return _compute_small(primitive, arrays, result)
        return np.asarray(PRIMITIVES[primitive].meaning(*arrays), result.dtype)


def converted(x: Any, type: ElementType) -> Array:
    """Rounds, wraps or saturates an array to another element type, as `convert` does."""
    return compute("convert", [x], type)


def _compute_small(primitive: str, arrays: list[Array], result: ElementType) -> Array:
    """Computes on a type that NumPy lacks by widening it, and then rounds or wraps."""
    meaning, x = PRIMITIVES[primitive].meaning, arrays[-1]
    if primitive == "select":
        return np.asarray(meaning(*arrays), result.dtype)
    if _is_float(x):
        return _convert(np.asarray(meaning(*(x.astype(np.float64) for x in arrays))), result)
    spare = 8 - bits_of(x.dtype)
    wide = [x.astype(f"{kind_of(x.dtype)}1") for x in arrays]
    if primitive in ("shift_right_logical", "popcount", "leading_zeros"):
        wide = [_as("u", x) & (0xFF >> spare) for x in wide]
    elif primitive == "shift_right_arithmetic":
        wide = [(_as("i", x) << spare) >> spare for x in wide]
    value = np.asarray(meaning(*wide))
    return _convert(np.asarray(value - spare) if primitive == "leading_zeros" else value, result)


def _convert(x: Array, to: ElementType) -> Array:
    if x.dtype.kind == "V" or bits_of(x.dtype) == 8:  # ml_dtypes cannot cast all its types.
        x = x.astype(np.float32 if _is_float(x) else np.int16)
    if to.is_float:
        return rounded(x, to.dtype)
    if _is_float(x) and to.is_integer:  # This truncates and saturates, and NaN gives 0.
        whole = integer_type(max(to.bits, 8), to.kind == "i").dtype
        least, greatest = (np.array(limit, whole) for limit in to.limits)
        wide = np.nan_to_num(x.astype(np.float64))
        inside = np.where(wide >= greatest, greatest, wide.astype(whole))
        x = np.where(wide <= least, least, inside)
    if to.is_integer and to.bits < 8:
        return np.asarray(x.astype(np.uint8) & (2**to.bits - 1)).view(to.dtype)
    return x.astype(to.dtype)
