"""This module defines the Numba types of kernels: vectors, pointers and loop counters.

Numba's own numbers stand for an index or a boolean, or for a literal beside typed values.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from refc.dialects.core.types import BOOL, F64, INDEX, ElementType

# These name llvmlite's builder and its values, which have no type annotations.
IRBuilder = Any
IRValue = Any


class Lanes(types.Type):  # type: ignore[misc]
    """A SIMD vector of an exact element type, or a scalar if `count` is 1."""

    def __init__(self, element: ElementType, count: int = 1) -> None:
        self.element, self.count = element, count
        super().__init__(f"{element}x{count}")

    @property
    def is_native_float(self) -> bool:
        """Returns whether it is f32 or f64. Narrower floats are only moved about, as integers."""
        return self.element.is_float and self.element.bits >= 32

    @property
    def scalar(self) -> Any:
        if self.is_native_float:
            return ir.DoubleType() if self.element is F64 else ir.FloatType()
        return ir.IntType(1 if self.element is BOOL else 8 * self.element.bytes)

    @property
    def native(self) -> Any:
        return self.of(self.scalar)

    @property
    def suffix(self) -> str:
        """The type as it is spelled in the names of LLVM's intrinsics, such as `v8f32`."""
        scalar = f"{'f' if self.is_native_float else 'i'}{self.element.bits}"
        return f"v{self.count}{scalar}" if self.count > 1 else scalar

    @property
    def numba(self) -> Any:
        """The type that Numba sees, which is one of its own for a scalar index or boolean."""
        plain = {INDEX: types.int64, BOOL: types.boolean}
        return plain.get(self.element, self) if self.count == 1 else self

    def of(self, scalar: Any) -> Any:
        return ir.VectorType(scalar, self.count) if self.count > 1 else scalar

    def constant(self, value: float) -> IRValue:
        one = ir.Constant(self.scalar, value)
        return ir.Constant(self.native, [one] * self.count) if self.count > 1 else one


class Pointer(types.Type):  # type: ignore[misc]
    def __init__(self, element: ElementType) -> None:
        self.element = element
        super().__init__(f"pointer({element})")

    @property
    def stored(self) -> Any:
        """The LLVM type of an element in memory, where a boolean takes a byte."""
        return ir.IntType(8) if self.element is BOOL else Lanes(self.element).scalar

    @property
    def native(self) -> Any:
        return self.stored.as_pointer()


class Counter(types.Type):  # type: ignore[misc]
    """A `range` as it runs: a pointer to its next index, its stop and its step."""

    native = ir.LiteralStructType([ir.IntType(64).as_pointer(), ir.IntType(64), ir.IntType(64)])

    def __init__(self) -> None:
        super().__init__("counter")


@register_model(Counter)
@register_model(Lanes)
@register_model(Pointer)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, type: Lanes | Pointer | Counter) -> None:
        super().__init__(manager, type, type.native)


def lanes_in(type: Any) -> Lanes:
    if isinstance(type, Lanes):
        return type
    if isinstance(type, types.Boolean):
        return Lanes(BOOL)
    return Lanes(F64 if isinstance(type, types.Float) else INDEX)


def common(operands: Sequence[Any]) -> Lanes:
    """Returns the type that all operands take: that of the typed ones, with the most lanes."""
    typed = [type for type in operands if isinstance(type, Lanes)] or list(map(lanes_in, operands))
    if any(type.element != typed[0].element for type in typed):
        raise TypeError(f"these operands need a conversion: {operands}")
    return Lanes(typed[0].element, max(type.count for type in typed))


def coerce(builder: IRBuilder, value: IRValue, to: Lanes) -> IRValue:
    """Narrows a literal and splats a scalar, as needed."""
    if isinstance(value.type, ir.VectorType):
        return value
    if value.type != to.scalar:
        value = (builder.fptrunc if to.is_native_float else builder.trunc)(value, to.scalar)
    if to.count == 1:
        return value
    first = builder.insert_element(ir.Constant(to.native, None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.Constant(to.of(cgutils.int32_t), None))


def call_llvm(builder: IRBuilder, name: str, result: Any, *arguments: IRValue) -> IRValue:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)
