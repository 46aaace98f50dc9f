"""This module defines the fixed-point ops of quantized networks. They are exact to the bit."""

from typing import Any

import numpy as np

from refc.dialects.core.constraints import literal, rank_of, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG
from refc.dialects.core.op import Operand, Property, Value
from refc.dialects.core.types import I32, ElementType, compatible, integer_type
from refc.dialects.tosa.base import INTEGERS, Tosa, element, one_of, wide
from refc.elements import Array

_ROUNDING = one_of("SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND")


def apply_scale(x: Array, multiplier: Array, shift: Array, rounds_twice: bool = False) -> Any:
    """Computes `x * multiplier / 2^shift` on i64, with halves rounded up."""
    half = np.left_shift(1, shift - 1)
    if rounds_twice:
        half = half + np.where(shift > 31, np.where(x >= 0, 2**30, -(2**30)), 0)
    return (x * multiplier + half) >> shift


def read_as(value: Value, is_unsigned: bool) -> ElementType:
    """Returns the type to read a value as. TOSA's integers are signless, so a flag decides."""
    type = element(value)
    return integer_type(type.bits, signed=False) if is_unsigned else type


class Rescale(Tosa):
    """INEXACT_ROUND allows an error, of which refc makes none: it is SINGLE_ROUND here."""

    name = "tosa.rescale"
    input = Operand()
    multiplier = Operand()
    shift = Operand()
    input_zp = Operand()
    output_zp = Operand()
    scale32 = Property(FLAG, default=False)
    rounding_mode = Property(_ROUNDING)
    per_channel = Property(FLAG, default=False)
    input_unsigned = Property(FLAG, default=False)
    output_unsigned = Property(FLAG, default=False)

    @property
    def rounds_twice(self) -> bool:
        return self.rounding_mode == "DOUBLE_ROUND"

    def check(self) -> None:
        for value in (self.input, self.multiplier, self.shift, self.result):
            self.takes(INTEGERS, value)
        self.has_zero_point("input_zp", self.input)
        self.has_zero_point("output_zp", self.result)
        self.require(self.scale32 or not self.rounds_twice, "DOUBLE_ROUND needs 'scale32'")
        self.require(element(self.result).bits <= 32, "the result has at most 32 bits")
        self.require(rank_of(self.input) or not self.per_channel, "a scalar has no channels")
        channels = shape_of(self.input)[-1:] if self.per_channel else (1,)
        fit = compatible(channels, shape_of(self.multiplier), shape_of(self.shift))
        count = "one number for each channel" if self.per_channel else "one number"
        self.require(fit, f"'multiplier' and 'shift' hold {count}")
        if held := literal(self.multiplier):
            self.require((held.elements >= 0).all(), "no multiplier is negative")
        if held := literal(self.shift):
            in_range = (held.elements >= 0) & (held.elements <= 63)
            self.require(in_range.all(), "each shift is from 0 to 63")
        self.gives(shape_of(self.input))

    def evaluate(self, env: Interpreter) -> Any:
        def number(value: Value, is_unsigned: bool) -> Array:
            return wide(env[value].view(read_as(value, is_unsigned).dtype))

        x = number(self.input, self.input_unsigned)
        x = x - number(self.input_zp, self.input_unsigned).reshape(())
        multiplier, shift = wide(env[self.multiplier]), wide(env[self.shift])
        channels = x.shape[-1:] if self.per_channel else (1,)
        env.require_equal(self, channels, multiplier.shape, shift.shape)
        scaled = apply_scale(x, multiplier, shift, self.rounds_twice).reshape(x.shape)
        scaled = scaled + number(self.output_zp, self.output_unsigned).reshape(())
        return self.saturated(scaled, read_as(self.result, self.output_unsigned).limits)


class Table(Tosa):
    """Looks up an i8. The top 9 bits of an i16 are looked up, and the low 7 interpolate."""

    name = "tosa.table"
    input1 = Operand()
    table = Operand()

    @property
    def interpolates(self) -> bool:
        return element(self.input1).bits == 16

    @property
    def length(self) -> int:
        return 513 if self.interpolates else 256

    def check(self) -> None:
        self.takes("i", self.input1, self.table)
        self.require(element(self.input1).bits in (8, 16), "it takes i8 or i16")
        fits = compatible(shape_of(self.table), [self.length])
        self.require(fits, f"the table has {self.length} entries")
        self.gives(shape_of(self.input1), I32 if self.interpolates else element(self.input1))

    def evaluate(self, env: Interpreter) -> Any:
        x, table = wide(env[self.input1]), wide(env[self.table])
        env.require_equal(self, self.length, len(table))
        if not self.interpolates:
            return self.narrowed(table[x + 128])
        index, fraction = np.divmod(x + 32768, 128)
        return self.narrowed(table[index] * (128 - fraction) + table[index + 1] * fraction)
