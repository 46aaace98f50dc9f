"""This module lowers TOSA's elementwise ops, the fixed-point ones included."""

from refc.dialects.core.constraints import rank_of
from refc.dialects.core.op import Value
from refc.dialects.core.types import I32, I64, INDEX, element_of
from refc.dialects.scalar.expression import Index, Scalar, clamp, constant, select
from refc.dialects.scalar.formulas.floats import Formula
from refc.dialects.tosa import elementwise as ops
from refc.dialects.tosa.scaling import Rescale, Table, read_as
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.movement import broadcast_map
from refc.lowering.linalg.ops.tosa.common import is_zero, minus, plus, single


def _broadcasting(op: ops.Elementwise, b: Builder, formula: Formula) -> Value:
    rank = op.type.rank
    return broadcast_map(b, [(x, range(rank - rank_of(x), rank)) for x in op.inputs], formula)


@lowers(ops.Elementwise)
def elementwise(op: ops.Elementwise, b: Builder) -> Value:
    """result[i] = formula(inputs[i]...), where a size of 1 and a missing dimension repeat."""
    return _broadcasting(op, b, op.formula)


def scaled(x: Scalar, multiplier: Scalar, shift: Scalar, rounds_twice: bool = False) -> Scalar:
    """Computes `x * multiplier / 2^shift` as an i64, with halves rounded up."""
    x, shift = x.to(I64), shift.to(I64)
    half = constant(1, I64) << (shift - 1)  # A shift by -1 gives 0.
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
    """The result is an entry, or 128 times a point on the line between two entries."""
    b.equal(op.length, *b.shape(op.table))

    def formula(x: Scalar) -> Scalar:
        if not op.interpolates:
            return b.extract(op.table, [x.to(INDEX) + 128])
        index = (x.to(I32) >> 7).to(INDEX) + 256
        base, following = (b.extract(op.table, [at]).to(I32) for at in (index, index + 1))
        return (base << 7) + (following - base) * (x.to(I32) & 127)

    return b.map(op.input1, formula)
