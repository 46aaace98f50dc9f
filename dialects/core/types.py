"""Element, tensor and vector types, as plain values that are cheap to compare."""

from __future__ import annotations

import math
from abc import ABCMeta
from collections.abc import Hashable, Iterable
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np
from xdsl.ir import BuiltinAttribute, Data, SSAValue, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from refc.elements import DTYPES, bits_of, kind_of

Shape = tuple[int | None, ...]  # None is a dynamic dimension.
Content = TypeVar("Content", bound=Hashable)


class Nominal(ABCMeta):
    """This metaclass makes `isinstance` cheap, by ignoring registered subclasses."""

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__


class Builtin(Data[Content], BuiltinAttribute, metaclass=Nominal):
    """A builtin attribute that our parser reads in place of xDSL's, and that prints as `str`."""

    def __post_init__(self) -> None:
        """Skips xDSL's verification, which has nothing to check here."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Content:
        parser.raise_error(f"{cls.name} has builtin syntax")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(str(self))

    def print_builtin(self, printer: Printer) -> None:
        self.print_parameter(printer)


class ElementType(Builtin[str], TypeAttribute):
    """A scalar type, such as `f32`, `i1` or `index`. `ELEMENTS` has the one instance of each."""

    name = "element"
    __hash__ = object.__hash__

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES["i64" if self.data == "index" else self.data]

    @cached_property
    def kind(self) -> str:
        """Returns NumPy's letter for the kind (`b`, `i`, `u`, `f` or `c`), or `q` if quantized."""
        return kind_of(self.dtype)

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @cached_property
    def is_complex(self) -> bool:
        return self.kind == "c"

    @property
    def part(self) -> ElementType:
        """Returns the type of a complex number's two parts. Any other type is its own part."""
        return ELEMENTS[f"f{self.bits // 2}"] if self.is_complex else self

    @property
    def bytes(self) -> int:
        return self.dtype.itemsize

    @cached_property
    def bits(self) -> int:
        return bits_of(self.dtype)

    @cached_property
    def limits(self) -> tuple[int, int]:
        """Returns the least and the greatest value of an integer or boolean type."""
        least = -(2 ** (self.bits - 1)) if self.kind == "i" else 0
        return least, least + 2**self.bits - 1

    def __str__(self) -> str:
        return self.data


ELEMENTS = {name: ElementType(name) for name in (*DTYPES, "index")}
BOOL, INDEX = ELEMENTS["i1"], ELEMENTS["index"]
I32, I64, F32, F64 = ELEMENTS["i32"], ELEMENTS["i64"], ELEMENTS["f32"], ELEMENTS["f64"]


def integer_type(bits: int, signed: bool = True) -> ElementType:
    return ELEMENTS[f"i{bits}" if signed else f"ui{bits}"]


def storage_type(element: ElementType) -> ElementType:
    """Returns the unsigned integer that takes the same bytes as a real number of this type."""
    return integer_type(8 * element.bytes, signed=False)


def complex_type(part: ElementType) -> ElementType:
    """Returns the complex type whose parts are `part`, which is f32 or f64."""
    return ELEMENTS[f"complex<{part}>"]


class TensorType(Builtin[tuple[Shape, ElementType, Shape]], TypeAttribute):
    name = "tensor"

    @property
    def shape(self) -> Shape:
        return self.data[0]

    @property
    def element(self) -> ElementType:
        return self.data[1]

    @property
    def bounds(self) -> Shape:
        """Returns the bound of each dynamic dimension, or `()` if none has one."""
        return self.data[2]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return None not in self.shape

    @property
    def static_shape(self) -> tuple[int, ...]:
        """Returns the sizes that are known."""
        return tuple(size for size in self.shape if size is not None)

    @property
    def count(self) -> int | None:
        return math.prod(self.static_shape) if self.is_static else None

    def __str__(self) -> str:
        sizes = "".join("?x" if size is None else f"{size}x" for size in self.shape)
        bounds = ", ".join("?" if bound is None else str(bound) for bound in self.bounds)
        encoding = f", #stablehlo.bounds<{bounds}>" if bounds else ""
        return f"tensor<{sizes}{self.element}{encoding}>"


class VectorType(Builtin[tuple[int, ElementType]], TypeAttribute):
    """The type of a SIMD value, at the kernel level."""

    name = "vector"

    @property
    def lanes(self) -> int:
        return self.data[0]

    @property
    def element(self) -> ElementType:
        return self.data[1]

    def __str__(self) -> str:
        return f"vector<{self.lanes}x{self.element}>"


def tensor_type(
    shape: Iterable[int | None], element: ElementType, bounds: Iterable[int | None] = ()
) -> TensorType:
    bounds = tuple(bounds)
    is_bounded = any(bound is not None for bound in bounds)
    return TensorType((tuple(shape), element, bounds if is_bounded else ()))


@cache
def lanes_type(lanes: int, element: ElementType) -> ElementType | VectorType:
    return element if lanes == 1 else VectorType((lanes, element))


def type_of(value: SSAValue) -> TensorType:
    """Returns the type of a value that verification has shown to be a tensor."""
    assert isinstance(value.type, TensorType), value.type
    return value.type


def element_of(value: SSAValue) -> ElementType:
    """Returns the element type of a scalar, a vector or a tensor."""
    if isinstance(value.type, TensorType | VectorType):
        return value.type.element
    assert isinstance(value.type, ElementType), value.type
    return value.type


def lanes_of(value: SSAValue) -> int:
    return value.type.lanes if isinstance(value.type, VectorType) else 1


def compatible(*shapes: Iterable[int | None]) -> bool:
    """Returns whether the shapes can be equal once their dynamic dimensions are known."""
    listed = list(map(tuple, shapes))
    if len(set(map(len, listed))) > 1:
        return False
    return all(len(set(sizes) - {None}) <= 1 for sizes in zip(*listed, strict=True))


def working_type(element: ElementType) -> ElementType:
    """Widens narrow floats to f32, so that they are rounded once, and sub-byte integers to i8."""
    if element.is_integer and element.bits < 8:
        return integer_type(8)
    return sum_type(element)


def sum_type(element: ElementType) -> ElementType:
    """Returns the type that holds a running total of such elements."""
    return F32 if element.is_float and element.bits < 32 else element
