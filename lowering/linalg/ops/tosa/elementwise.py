"""Lowerings of elementwise ops, the fixed-point ones included."""

from collections.abc import Callable, Sequence
from functools import partial

from refc.dialects.core.op import Value
from refc.dialects.core.types import BOOL, I32, I64, INDEX, element_of
from refc.dialects.scalar.expression import (
    ONE,
    ZERO,
    Index,
    Scalar,
    apply,
    clamp,
    constant,
    select,
)
from refc.dialects.scalar.formulas.elementary import logistic
from refc.dialects.tosa import elementwise as ops
from refc.dialects.tosa.scaling import Rescale, Table, read_as
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.ops.tosa.common import extreme, is_zero, minus, plus, single

Formula = Callable[..., Scalar]

_FORMULAS: dict[str, Formula | str] = {  # or primitives
    **{name: name for name in ("abs", "ceil", "cos", "erf", "exp", "floor", "log", "rsqrt")},
    **{name: name for name in ("sin", "tanh", "add", "sub", "pow")},
    **{f"{kind}_{name}": name for kind in ("bitwise", "logical") for name in ("and", "or", "xor")},
    "bitwise_not": lambda x: ~x,
    "logical_not": lambda x: ~x,
    "clz": "leading_zeros",
    "reciprocal": lambda x: 1 / x,
    "sigmoid": logistic,
    "intdiv": "div",
    "logical_left_shift": "shift_left",
    "logical_right_shift": "shift_right_logical",
    "equal": "eq",
    "greater": "gt",
    "greater_equal": "ge",
    "select": "select",
}


def _broadcast_size(b: Builder, sizes: Sequence[Index], declared: int | None) -> Index:
    stretched = list(dict.fromkeys(size for size in sizes if size is not ONE)) or [ONE]
    whole = next((size for size in stretched if size.known is not None), None)
    if whole is None:
        whole = stretched[0]
        for size in stretched[1:]:
            whole = select(whole.eq(1), size, whole)
        whole = b.size(whole) if declared is None else b.equal(whole, declared)
    for size in stretched:
        b.require(size.eq(whole) | size.eq(1), "cannot stretch a size of {0} to {1}", size, whole)
    return whole


def _broadcasting(op: ops.Elementwise, b: Builder, formula: Formula) -> Value:
    rank = op.type.rank
    aligned = [(ONE,) * (rank - len(shape)) + shape for shape in map(b.shape, op.inputs)]
    columns = list(zip(*aligned, strict=True))
    sizes = list(map(partial(_broadcast_size, b), columns, op.type.shape))

    def element(value: Value, index: Sequence[Index]) -> Scalar:
        source = []
        for d, size in enumerate(b.shape(value), rank - len(b.shape(value))):
            decides_alone = size is not ONE and set(columns[d]) <= {size, ONE}
            source.append(index[d] if decides_alone else select(size.eq(1), ZERO, index[d]))
        return b.extract(value, source)

    return b.tabulate(sizes, lambda *index: formula(*(element(x, index) for x in op.inputs)))


@lowers(ops.Elementwise)
def elementwise(op: ops.Elementwise, b: Builder) -> Value:
    """result[i] = formula(inputs[i]...), where a size of 1 and a missing dimension repeat."""
    formula = _FORMULAS[op.name.removeprefix("tosa.")]
    return _broadcasting(op, b, partial(apply, formula) if isinstance(formula, str) else formula)


@lowers(ops.ArithmeticRightShift)
def arithmetic_right_shift(op: ops.ArithmeticRightShift, b: Builder) -> Value:
    """result = x >> count. Rounding adds the last bit that was shifted out."""

    def formula(x: Scalar, count: Scalar) -> Scalar:
        if not op.round:
            return x >> count
        return (x >> count) + select(count > 0, (x >> (count - 1)) & 1, 0)

    return _broadcasting(op, b, formula)


@lowers(ops.Extreme)
def maximum_or_minimum(op: ops.Extreme, b: Builder) -> Value:
    """The greater or the lesser. A NaN wins, unless the op ignores it."""
    return _broadcasting(op, b, partial(extreme, op, op.is_max))


def scaled(x: Scalar, multiplier: Scalar, shift: Scalar, rounds_twice: bool = False) -> Scalar:
    """`x * multiplier / 2^shift` as an i64, with halves rounded up."""
    x, shift = x.to(I64), shift.to(I64)
    half = constant(1, I64) << (shift - 1)  # a shift by -1 gives 0
    if rounds_twice:
        half += select(shift > 31, select(x >= 0, constant(2**30, I64), -(2**30)), 0)
    return (x * multiplier.to(I64) + half) >> shift


@lowers(ops.Mul)
def mul(op: ops.Mul, b: Builder) -> Value:
    """result = x * y. For i32, that is in 64 bits, and then rounded as it is shifted."""
    shift, type = single(b, op.shift), op.element_type
    if is_zero(shift) or element_of(op.input1) is not I32:
        return _broadcasting(op, b, lambda x, y: x.to(type) * y.to(type))
    return _broadcasting(op, b, lambda x, y: scaled(x, y, shift).to(type))


@lowers(ops.Negate)
def negate(op: ops.Negate, b: Builder) -> Value:
    """result = output_zp - (input - input1_zp), which saturates below 32 bits."""
    type, before, after = op.element_type, single(b, op.input1_zp), single(b, op.output_zp)

    def formula(x: Scalar) -> Scalar:
        if type.is_float or type.bits >= 32:
            return plus(-minus(x, before), after)
        return clamp(plus(-minus(x.to(I32), before), after), *type.limits).to(type)

    return b.map(op.input1, formula)


@lowers(ops.Clamp)
def clamp_(op: ops.Clamp, b: Builder) -> Value:
    """result = min(max(x, least), greatest). A NaN that is ignored becomes `least`."""
    least, greatest = (constant(bound, op.element_type) for bound in op.bounds)

    def formula(x: Scalar) -> Scalar:
        return clamp(select(x.ne(x), least, x) if op.ignores_nan else x, least, greatest)

    return b.map(op.input1, formula)


@lowers(ops.Cast)
def cast(op: ops.Cast, b: Builder) -> Value:
    """x in the result's type. A float that becomes an integer is first rounded, ties to even."""
    type = op.element_type

    def formula(x: Scalar) -> Scalar:
        if type is BOOL:
            return x.ne(0)
        return (apply("round_even", x) if x.type.is_float and type.is_integer else x).to(type)

    return b.map(op.input1, formula)


@lowers(Rescale)
def rescale(op: Rescale, b: Builder) -> Value:
    """result = (input - input_zp) * multiplier / 2^shift + output_zp, rounded and saturated."""
    sizes = b.shape(op.input)
    b.equal(sizes[-1] if op.per_channel else 1, *b.shape(op.multiplier), *b.shape(op.shift))
    before = single(b, op.input_zp).to(read_as(op.input_zp, op.input_unsigned))
    after = single(b, op.output_zp).to(read_as(op.output_zp, op.output_unsigned))
    limits = read_as(op.result, op.output_unsigned).limits

    def element(*index: Index) -> Scalar:
        multiplier, shift = (
            b.extract(x, index[-1:]) if op.per_channel else single(b, x)
            for x in (op.multiplier, op.shift)
        )
        x = b.extract(op.input, index).to(read_as(op.input, op.input_unsigned)).to(I64)
        x = scaled(minus(x, before), multiplier, shift, op.rounds_twice)
        return clamp(plus(x, after), *limits).to(op.element_type)

    return b.tabulate(sizes, element)


@lowers(Table)
def table(op: Table, b: Builder) -> Value:
    """An entry, or 128 times a point on the line between two."""
    b.equal(op.length, *b.shape(op.table))

    def formula(x: Scalar) -> Scalar:
        if not op.interpolates:
            return b.extract(op.table, [x.to(INDEX) + 128])
        index = (x.to(I32) >> 7).to(INDEX) + 256
        base, following = (b.extract(op.table, [at]).to(I32) for at in (index, index + 1))
        return (base << 7) + (following - base) * (x.to(I32) & 127)

    return b.map(op.input1, formula)
