"""Numbers, arrays and dense tensors. All hold exact bytes, so NaN payloads and -0 survive."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Data, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from refc.dialects.core import blobs
from refc.dialects.core.types import BOOL, I64, Builtin, ElementType, TensorType, tensor_type
from refc.elements import Array, raw

_LONGEST_DECIMAL_LIST = 100  # As in MLIR, a tensor with more elements prints in hexadecimal.


def spell_number(value: Any, element: ElementType) -> str:
    """Returns the shortest literal that reads back as the same bits."""
    if element is BOOL:
        return "true" if value else "false"
    if element.is_complex:
        parts = (spell_number(part[()], element.part) for part in (value.real, value.imag))
        return f"({','.join(parts)})"
    if not element.is_float:
        return str(int(value))
    if not np.isfinite(value):
        bits = int(np.asarray(value).view(f"u{element.bytes}"))
        return f"0x{bits:0{2 * element.bytes}X}"
    exact = value if element.bytes >= 4 else np.float32(value)
    text = np.format_float_scientific(exact, trim="0")
    if type(exact)(float(text)) != exact:  # A reader rounds twice, which moves 7.038531e-26 in f32.
        return np.format_float_scientific(float(exact))
    return text


class Bare(Data[None]):
    """The base of the types and attributes that are only a name, such as `!stream.timepoint`."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> None:
        return None

    def print_parameter(self, printer: Printer) -> None:
        pass


class Handle(TypeAttribute):
    """The base of the types whose values only refer to something, as a resource does to bytes.

    Control flow and globals pass them on as they are.
    """

    def first_value(self) -> Any:
        """Returns what a global of this type holds until it is stored, or None if nothing."""
        return None


class Holding(Data[Attribute], TypeAttribute):
    """The base of the types that hold one other, such as `!util.ptr<f32>`."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Attribute:
        with parser.in_angle_brackets():
            return parser.parse_type()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


class NumberAttr(Builtin[tuple[bytes, ElementType]]):
    """A typed number, such as `1 : i32`, `0.5 : f32`, `true` or `#complex.number<...>`."""

    name = "number"

    @staticmethod
    def of(value: Any, element: ElementType = I64) -> NumberAttr:
        return NumberAttr((np.asarray(value, element.dtype).tobytes(), element))

    @property
    def element(self) -> ElementType:
        return self.data[1]

    @property
    def value(self) -> Any:
        return np.frombuffer(self.data[0], self.element.dtype)[0]

    def __str__(self) -> str:
        literal = spell_number(self.value, self.element)
        if self.element.is_complex:
            literal = f"#complex.number<:{self.element.part} {literal[1:-1]}>"
        return literal if self.element is BOOL else f"{literal} : {self.element}"


class IntsAttr(Builtin[tuple[tuple[int, ...], ElementType]]):
    """An array of integers, such as `array<i64: 1, 2>`."""

    name = "array"

    @staticmethod
    def of(values: Iterable[int], element: ElementType = I64) -> IntsAttr:
        return IntsAttr((tuple(values), element))

    @property
    def values(self) -> tuple[int, ...]:
        return self.data[0]

    def __str__(self) -> str:
        values, element = self.data
        items = ", ".join(spell_number(value, element) for value in values)
        return f"array<{element}: {items}>" if values else f"array<{element}>"


def _bytes_of(flat: Array) -> bytes:
    """Returns its bytes, without a copy if it views all of a `bytes`, as a fresh weight does."""
    holder: object = flat
    while isinstance(holder, np.ndarray):
        holder = holder.base
    if isinstance(holder, bytes) and len(holder) == flat.nbytes and flat.flags.c_contiguous:
        return holder
    return flat.tobytes()


class DenseAttr(Builtin[tuple[bytes, TensorType]]):
    """A constant tensor, `dense<...>`. A splat holds one element, however large its type."""

    name = "dense"
    resource = ""  # This names the `dense_resource` that it was read from. Equality ignores it.

    @staticmethod
    def of(array: Array, element: ElementType) -> DenseAttr:
        stored = array if any(array.strides) else array.flat[:1]  # A splat may be vast.
        type = tensor_type(array.shape, element)
        return DenseAttr.packed(np.asarray(stored, element.dtype), type)

    @staticmethod
    def packed(elements: Array, type: TensorType) -> DenseAttr:
        """Makes one from all the elements of `type`, or from the one that they all equal."""
        bits = raw(elements.reshape(-1))
        is_splat = bits.size and bits[0] == bits[-1] and (bits == bits[0]).all()
        return DenseAttr((_bytes_of(bits[:1] if is_splat else bits), type))

    @staticmethod
    def zeros(type: TensorType) -> DenseAttr:
        return DenseAttr.packed(np.zeros(min(1, type.count or 0), type.element.dtype), type)

    def named(self, resource: str) -> DenseAttr:
        named = DenseAttr(self.data)
        vars(named)["resource"] = resource
        return named

    @property
    def type(self) -> TensorType:
        return self.data[1]

    @property
    def is_splat(self) -> bool:
        return len(self.data[0]) == self.type.element.bytes

    @property
    def elements(self) -> Array:
        """Returns the stored elements as a flat array, which has one for a splat."""
        return np.frombuffer(self.data[0], self.type.element.dtype)

    @property
    def array(self) -> Array:
        shape = self.type.static_shape
        if self.is_splat:
            return np.broadcast_to(self.elements.reshape(()), shape)
        return self.elements.reshape(shape)

    def __str__(self) -> str:
        def nested(array: Array) -> str:
            if np.ndim(array) == 0:
                return spell_number(array, self.type.element)
            return "[" + ", ".join(map(nested, array)) + "]"

        if self.is_splat:
            literal = nested(self.elements[0])
        elif self.elements.size > _LONGEST_DECIMAL_LIST:
            literal = f'"0x{blobs.encode(self.data[0])}"'
        else:
            literal = nested(self.array) if self.elements.size else ""
        return f"dense<{literal}> : {self.type}"
