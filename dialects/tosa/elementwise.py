"""This module defines TOSA's elementwise ops. Each has a NumPy meaning beside its formula."""

from collections.abc import Callable
from operator import invert
from typing import Any, ClassVar

import numpy as np

from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.constraints import literal, rank_of, shape_of, stretched_size
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, attribute_kind
from refc.dialects.core.op import Operand, Property, Value, define_op
from refc.dialects.core.types import BOOL, I32, ElementType, Shape, type_of
from refc.dialects.scalar.elementwise import ElementwiseOp
from refc.dialects.scalar.expression import Scalar, apply, clamp, constant, select
from refc.dialects.scalar.formulas.elementary import logistic
from refc.dialects.scalar.formulas.floats import Formula
from refc.dialects.scalar.primitives import PRIMITIVES
from refc.dialects.tosa.base import ANY, INTEGERS, NUMBERS, Ordering, Tosa, centred, element, wide
from refc.elements import Array, info_of, raw, rounded


class Elementwise(Tosa, ElementwiseOp):
    """The inputs broadcast as NumPy's do. TOSA 1.0 wants equal ranks, and older versions do not."""

    kinds: ClassVar[str] = NUMBERS
    input_count: ClassVar[int] = 1  # The operands after these are parameters.
    input1 = Operand()

    @property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(self.operands)[: self.input_count]

    def check_elements(self) -> ElementType | None:
        """Checks the inputs' element types, and returns the result's if they decide it."""
        self.takes(self.kinds, *self.inputs)
        is_narrow = element(self.input1).is_integer and element(self.input1).bits < 8
        self.require(not is_narrow, "its integers have at least 8 bits")
        return element(self.input1)

    def broadcast_shape(self) -> Shape:
        rank = max(map(rank_of, self.inputs))
        aligned = [(1,) * (rank - rank_of(x)) + shape_of(x) for x in self.inputs]
        return tuple(stretched_size(self, *sizes) for sizes in zip(*aligned, strict=True))

    def check(self) -> None:
        self.gives(self.broadcast_shape(), self.check_elements())

    def evaluate(self, env: Interpreter) -> Any:
        return self.narrowed(self.on_arrays(*env.all(self.operands)))


class Binary(Elementwise):
    input_count = 2
    input2 = Operand()


class Comparison(Binary):
    def check_elements(self) -> ElementType:
        super().check_elements()
        return BOOL


def _define(
    base: type[Elementwise],
    name: str,
    kinds: str,
    meaning: Callable[..., Any],
    formula: Formula | str,
) -> None:
    """Defines an op from its NumPy meaning, and the formula or primitive that it compiles to."""

    def on_arrays(_: Elementwise, *xs: Array) -> Any:
        return meaning(*(wide(x) if x.dtype.kind in "fV" else x for x in xs))

    def on_scalars(_: Elementwise, *xs: Scalar) -> Scalar:
        return apply(formula, *xs) if isinstance(formula, str) else formula(*xs)

    define_op(f"tosa.{name}", base, kinds=kinds, on_arrays=on_arrays, formula=on_scalars)


def _divide(x: Array, y: Array) -> Any:
    """Divides towards zero. TOSA leaves a division by 0 open, and refc always gives -1."""
    x, y = wide(x), wide(y)
    quotient = x // y
    return np.where(y == 0, -1, quotient + ((quotient < 0) & (quotient * y != x)))


def _leading_zeros(x: Array) -> Any:
    return sum((raw(x) >> bit == 0).astype(np.int64) for bit in range(8 * x.itemsize))


_define(Elementwise, "abs", "if", np.abs, "abs")
_define(Elementwise, "bitwise_not", INTEGERS, np.invert, invert)
_define(Elementwise, "ceil", "f", np.ceil, "ceil")
_define(Elementwise, "clz", INTEGERS, _leading_zeros, "leading_zeros")
_define(Elementwise, "cos", "f", np.cos, "cos")
_define(Elementwise, "erf", "f", PRIMITIVES["erf"].meaning, "erf")
_define(Elementwise, "exp", "f", np.exp, "exp")
_define(Elementwise, "floor", "f", np.floor, "floor")
_define(Elementwise, "log", "f", np.log, "log")
_define(Elementwise, "logical_not", "b", np.logical_not, invert)
_define(Elementwise, "reciprocal", "f", np.reciprocal, lambda x: 1 / x)
_define(Elementwise, "rsqrt", "f", lambda x: 1 / np.sqrt(x), "rsqrt")
_define(Elementwise, "sigmoid", "f", lambda x: 1 / (1 + np.exp(-x)), logistic)
_define(Elementwise, "sin", "f", np.sin, "sin")
_define(Elementwise, "tanh", "f", np.tanh, "tanh")
_define(Binary, "add", NUMBERS, np.add, "add")
_define(Binary, "sub", NUMBERS, np.subtract, "sub")
_define(Binary, "intdiv", "i", _divide, "div")
_define(Binary, "pow", "f", np.power, "pow")
_define(Binary, "bitwise_and", "biu", np.bitwise_and, "and")
_define(Binary, "bitwise_or", "biu", np.bitwise_or, "or")
_define(Binary, "bitwise_xor", "biu", np.bitwise_xor, "xor")
_define(Binary, "logical_and", "b", np.logical_and, "and")
_define(Binary, "logical_or", "b", np.logical_or, "or")
_define(Binary, "logical_xor", "b", np.logical_xor, "xor")
_define(Binary, "logical_left_shift", INTEGERS, lambda x, n: raw(x) << raw(n), "shift_left")
_define(
    Binary, "logical_right_shift", INTEGERS, lambda x, n: raw(x) >> raw(n), "shift_right_logical"
)
_define(Comparison, "equal", ANY, np.equal, "eq")
_define(Comparison, "greater", ANY, np.greater, "gt")
_define(Comparison, "greater_equal", ANY, np.greater_equal, "ge")


class ArithmeticRightShift(Binary):
    name = "tosa.arithmetic_right_shift"
    kinds = "i"
    round = Property(FLAG, default=False)

    def on_arrays(self, *xs: Array) -> Any:
        x, count = map(wide, xs)
        last_bit_out = np.where(count > 0, (x >> (count - 1)) & 1, 0)
        return (x >> count) + last_bit_out * self.round

    def formula(self, *xs: Scalar) -> Scalar:
        x, count = xs
        if not self.round:
            return x >> count
        return (x >> count) + select(count > 0, (x >> (count - 1)) & 1, 0)


class Extreme(Binary, Ordering):
    is_max: ClassVar[bool]

    def on_arrays(self, *xs: Array) -> Any:
        return self.extreme(self.is_max)(*xs)

    def formula(self, *xs: Scalar) -> Scalar:
        return self.extreme_formula(self.is_max, *xs)


define_op("tosa.maximum", Extreme, is_max=True)
define_op("tosa.minimum", Extreme, is_max=False)


class Mul(Binary):
    """A product of i32 can be shifted right, with rounding. Narrower integers may widen."""

    name = "tosa.mul"
    shift = Operand()

    def check_elements(self) -> ElementType | None:
        type = super().check_elements()
        is_one = type_of(self.shift).count == 1 and element(self.shift).is_integer
        self.require(is_one, "'shift' is one integer")
        if held := literal(self.shift):
            self.require(0 <= held.elements[0] <= 63, "'shift' is from 0 to 63")
            self.require(type is I32 or held.elements[0] == 0, "'shift' is 0 except for i32")
        if element(self.input1).kind != "i":
            return type
        self.gives_sums_of(self.input1)
        return None

    def on_arrays(self, *xs: Array) -> Any:
        product, shift = wide(xs[0]) * wide(xs[1]), wide(xs[2]).reshape(())
        if element(self.input1) is not I32 or shift == 0:
            return product
        return (product + (1 << (shift - 1))) >> shift


class Negate(Elementwise):
    name = "tosa.negate"
    kinds = "if"
    input1_zp = Operand()
    output_zp = Operand()

    def check(self) -> None:
        super().check()
        self.has_zero_point("input1_zp", self.input1)
        self.has_zero_point("output_zp", self.result)

    def on_arrays(self, *xs: Array) -> Any:
        x, input_zp, output_zp = xs
        negated = -centred(centred(x, input_zp), output_zp)
        saturates = self.element_type.is_integer and self.element_type.bits < 32
        return self.saturated(negated) if saturates else negated


def _within_range(bound: float, type: ElementType) -> float:
    """Clamps a bound to a float type without infinities, in which a larger one may become NaN."""
    if np.isinf(rounded(np.array(np.inf), type.dtype)):
        return bound
    return float(np.clip(bound, float(info_of(type.dtype).min), float(info_of(type.dtype).max)))


class Clamp(Elementwise, Ordering):
    name = "tosa.clamp"
    min_val = Property(attribute_kind(NumberAttr))
    max_val = Property(attribute_kind(NumberAttr))

    @property
    def bounds(self) -> list[Any]:
        """Returns the bounds, clamped to the input's type. Before TOSA 1.0 they were i64 or f32."""
        type, given = element(self.input1), (self.min_val, self.max_val)
        if type.is_float:
            return [_within_range(float(bound.value), type) for bound in given]
        least, greatest = type.limits
        values = (
            x.value.view(type.dtype) if x.element.bits == type.bits else x.value for x in given
        )
        return [min(max(int(value), least), greatest) for value in values]

    def check(self) -> None:
        super().check()
        kinds = "f" if element(self.input1).is_float else INTEGERS
        suit = self.min_val.element.kind in kinds and self.max_val.element.kind in kinds
        self.require(suit, "'min_val' and 'max_val' are numbers of the input's kind")
        least, greatest = self.bounds
        self.require(least <= greatest, "'min_val' is at most 'max_val', and neither is NaN")

    def on_arrays(self, *xs: Array) -> Any:
        least, greatest = map(self.narrowed, self.bounds)
        return self.extreme(False)(self.extreme(True)(xs[0], least), greatest)

    def formula(self, *xs: Scalar) -> Scalar:
        [x], (least, greatest) = xs, (constant(n, self.element_type) for n in self.bounds)
        return clamp(select(x.ne(x), least, x) if self.ignores_nan else x, least, greatest)


class Select(Binary):
    name = "tosa.select"
    input_count = 3
    input3 = Operand()

    def check_elements(self) -> ElementType:
        self.require(element(self.input1) is BOOL, "the condition holds booleans")
        self.takes(ANY, self.input2, self.input3)
        return element(self.input2)

    def on_arrays(self, *xs: Array) -> Any:
        return np.where(*xs)

    def formula(self, *xs: Scalar) -> Scalar:
        return select(*xs)


class Cast(Elementwise):
    """A float becomes the nearest integer, ties to even, and saturates. An integer wraps."""

    name = "tosa.cast"

    def check_elements(self) -> None:
        self.takes(ANY, self.input1)
        self.takes(ANY, self.result)

    def on_arrays(self, *xs: Array) -> Any:
        if self.element_type is BOOL:
            return wide(xs[0]) != 0
        is_rounded = element(self.input1).is_float and self.element_type.is_integer
        return np.rint(wide(xs[0])) if is_rounded else xs[0]

    def formula(self, *xs: Scalar) -> Scalar:
        [x], type = xs, self.element_type
        if type is BOOL:
            return x.ne(0)
        return (apply("round_even", x) if x.type.is_float and type.is_integer else x).to(type)
