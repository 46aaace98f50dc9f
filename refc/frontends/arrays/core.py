"""This module defines `Array`, with NumPy's operators and NumPy's broadcasting.

There is no type promotion, since each framework has its own. The operands of an op have one element
type, and a Python number or a size takes the type of the array beside it. A symbolic size
broadcasts as a 1 does only if the `Program` says so. Otherwise the program checks that it equals
the sizes that it meets.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Value
from refc.dialects.core.types import (
    BOOL,
    F32,
    I64,
    INDEX,
    ElementType,
    TensorType,
    complex_type,
    element_of,
    tensor_type,
    type_of,
)
from refc.dialects.scalar import expression
from refc.frontends.arrays.program import Unsupported, add_op, current, op_named
from refc.frontends.arrays.sizes import (
    Shape,
    Size,
    Sizes,
    Symbolic,
    count,
    index_of,
    is_static,
    replaced,
    size_of,
    size_tensor,
)


def _operator(name: str, reflected: bool = False) -> Callable[[Array, Operand], Array]:
    return lambda x, y: elementwise(name, y, x) if reflected else elementwise(name, x, y)


def _comparison(direction: str) -> Callable[[Array, Operand], Array]:
    return lambda x, y: elementwise("compare", x, y, dtype=BOOL, comparison_direction=direction)


@dataclass(frozen=True, eq=False)
class Array:
    """Stands for a tensor of the program that is being written.

    On integers, `/` and `%` truncate.
    """

    value: Value
    shape: Shape
    reshaped_from: Array | None = None  # This is the source array, if this one is a reshape.

    @staticmethod
    def of(value: Value) -> Array:
        """Wraps an SSA value, and reads its dynamic sizes with `tensor.dim`."""

        def dynamic_size(d: int) -> Size:
            index = current().emit(expression.constant(d))
            dim = add_op("tensor.dim", INDEX, source=value, index=index)
            return Symbolic(expression.captured(dim.result))

        sizes = enumerate(type_of(value).shape)
        return Array(value, tuple(dynamic_size(d) if size is None else size for d, size in sizes))

    @property
    def dtype(self) -> ElementType:
        return element_of(self.value)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return count(self.shape)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __mod__, __pow__ = _operator("remainder"), _operator("power")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __le__, eq = _comparison("LT"), _comparison("LE"), _comparison("EQ")
    __gt__, __ge__, ne = _comparison("GT"), _comparison("GE"), _comparison("NE")

    def __neg__(self) -> Array:
        return elementwise("negate", self)

    def __invert__(self) -> Array:
        return elementwise("not", self)

    def __abs__(self) -> Array:
        return self if self.dtype.kind in "bu" else elementwise("abs", self, dtype=self.dtype.part)

    def _refuse(self) -> NoReturn:
        raise Unsupported("needs a number that is the same in every call")

    __bool__ = __float__ = __index__ = _refuse

    @property
    def real(self) -> Array:
        return elementwise("real", self, dtype=self.dtype.part) if self.dtype.is_complex else self

    @property
    def imag(self) -> Array:
        return elementwise("imag", self, dtype=self.dtype.part)

    def to(self, dtype: ElementType) -> Array:
        if dtype is self.dtype:
            return self
        return self.ne(0) if dtype is BOOL else elementwise("convert", self, dtype=dtype)

    def widened(self) -> Array:
        """Converts a narrow float to f32, so that a chain of ops rounds only once."""
        return self.to(working_type(self.dtype))

    def reshape(self, shape: Sizes) -> Array:
        """Reshapes the array. A reshape that undoes an earlier one adds no op."""
        source = self if self.reshaped_from is None else self.reshaped_from
        for x in (self, source):
            if x.shape == tuple(shape):
                return x
        return replace(_make_with_shape("reshape", shape, source), reshaped_from=source)

    def flatten(self) -> Array:
        return self.reshape([self.size])

    def unsqueeze(self, axis: int) -> Array:
        axis %= self.rank + 1
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def squeeze(self, axis: int) -> Array:
        return self.reshape(replaced(self.shape, axis))

    def permute(self, order: Sequence[int]) -> Array:
        order = tuple(d % self.rank for d in order)
        if order == tuple(range(self.rank)):
            return self
        shape = [self.shape[d] for d in order]
        return make("transpose", shape, self.dtype, operand=self.value, permutation=order)

    def swap(self, first: int = -2, second: int = -1) -> Array:
        order = list(range(self.rank))
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    def move(self, source: int, destination: int) -> Array:
        order = list(range(self.rank))
        order.insert(destination % self.rank, order.pop(source))
        return self.permute(order)

    def broadcast(self, shape: Sizes, axes: Sequence[int] | None = None) -> Array:
        """Broadcasts to `shape`. Its dimensions become `axes` there, by default the last ones."""
        axes = tuple(range(len(shape) - self.rank, len(shape)) if axes is None else axes)
        kept = tuple(d for d, n in enumerate(self.shape) if not _may_stretch(n, shape[axes[d]]))
        others = (d for d in range(self.rank) if d not in kept)
        expands_nothing = all(self.shape[d] == shape[axes[d]] for d in others)
        if expands_nothing and axes == tuple(range(len(shape))):
            return self.with_shape(shape)
        hints = {} if is_static(*shape) else {"known_nonexpanding_dimensions": kept}
        return _make_with_shape("broadcast_in_dim", shape, self, broadcast_dimensions=axes, **hints)

    def with_shape(self, shape: Sizes) -> Array:
        """Returns the same array, with other expressions for sizes that are known to be equal."""
        has_same_type = type_with(shape, self.dtype) == self.value.type
        return replace(self, shape=tuple(shape)) if has_same_type else self.reshape(shape)


Operand = Array | Symbolic | complex


def working_type(dtype: ElementType) -> ElementType:
    """Returns the type to compute in, which is f32 for narrower floats."""
    return F32 if dtype.is_float and dtype.bits < 32 else dtype


def type_with(shape: Sizes, dtype: ElementType) -> TensorType:
    return tensor_type([None if isinstance(size, Symbolic) else size for size in shape], dtype)


def make(name: str, shape: Sizes, dtype: ElementType, /, **fields: Any) -> Array:
    """Adds an op with one result, and returns that result."""
    return Array(add_op(name, type_with(shape, dtype), **fields).result, tuple(shape))


def _make_with_shape(name: str, shape: Sizes, x: Array, **fields: Any) -> Array:
    """Adds an op, or its `dynamic_` variant if the shape is symbolic."""
    if not is_static(*shape):
        name, fields["sizes"] = f"dynamic_{name}", size_tensor(shape)
    return make(name, shape, x.dtype, operand=x.value, **fields)


def constant(elements: np.typing.NDArray[Any], dtype: ElementType) -> Array:
    return make("constant", elements.shape, dtype, value=DenseAttr.of(elements, dtype))


def asarray(x: Operand, dtype: ElementType) -> Array:
    """Converts an array, a size or a number to `dtype`.

    An integer that does not fit wraps around.
    """
    if isinstance(x, Array):
        return x.to(dtype)
    if isinstance(x, Symbolic):
        element = current().emit(x.index.to(I64))
        return make("tensor.from_elements", (), I64, elements=[element]).to(dtype)
    number = expression.constant(x != 0 if dtype is BOOL else x, dtype)
    assert isinstance(number, expression.Constant)
    return constant(np.asarray(number.value), dtype)


def as_size(x: Array) -> Size:
    """Turns an integer scalar into a size. The host has to wait for its value."""
    element = add_op("tensor.extract", I64, tensor=x.to(I64).reshape(()).value)
    index = current().emit(expression.captured(element.result).to(INDEX))
    return Symbolic(expression.captured(index))


def full(shape: Sizes, fill: Operand, dtype: ElementType) -> Array:
    return asarray(fill, dtype).broadcast(shape)


def iota(shape: Sizes, axis: int = -1, dtype: ElementType = I64) -> Array:
    """Returns an array in which each element is its own index along `axis`."""
    if is_static(*shape):
        return make("iota", shape, dtype, iota_dimension=axis % len(shape))
    sizes = size_tensor(shape)
    return make("dynamic_iota", shape, dtype, sizes=sizes, iota_dimension=axis % len(shape))


def diagonal_offsets(shape: Sizes) -> Array:
    """Returns column - row for the last two sizes: how far each element is above the diagonal."""
    return iota(shape[-2:], 1) - iota(shape[-2:], 0)


def _may_stretch(size: Size, target: Size) -> bool:
    if isinstance(size, Symbolic):
        return size != target and current().may_stretch(size.index, index_of(target))
    return size == 1


def broadcast_shapes(*shapes: Sizes) -> Shape:
    def common(sizes: list[Size]) -> Size:
        indices = [index_of(n) for n in dict.fromkeys(sizes) if n != 1]
        return size_of(functools.reduce(current().common_size, indices)) if indices else 1

    axes = range(-max(map(len, shapes), default=0), 0)
    return tuple(common([shape[d] for shape in shapes if len(shape) >= -d]) for d in axes)


def broadcast_all(*arrays: Array) -> list[Array]:
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return [x.broadcast(shape) for x in arrays]


def _as_arrays(operands: Sequence[Operand]) -> list[Array]:
    dtype = next(x.dtype for x in operands if isinstance(x, Array))
    return [x if isinstance(x, Array) else asarray(x, dtype) for x in operands]


def elementwise(
    name: str, *operands: Operand, dtype: ElementType | None = None, **fields: Any
) -> Array:
    """Adds an elementwise op of StableHLO or CHLO, after broadcasting its operands.

    Without `dtype`, the result has the element type of the last operand.
    """
    arrays = broadcast_all(*_as_arrays(operands))
    names = (field.name for field in op_named(name).operand_fields)
    fields |= zip(names, (x.value for x in arrays), strict=True)
    return make(name, arrays[0].shape, dtype or arrays[-1].dtype, **fields)


def where(condition: Array, if_true: Operand, if_false: Operand) -> Array:
    """Selects elementwise. At least one choice must be an array, which gives the element type."""
    return elementwise("select", condition, *_as_arrays([if_true, if_false]))


def complex_of(real: Array, imag: Operand) -> Array:
    return elementwise("complex", real, imag, dtype=complex_type(real.dtype))


def bitcast(x: Array, dtype: ElementType) -> Array:
    """Reinterprets the bits. A narrower type adds a last dimension, and a wider one removes it."""
    if dtype is x.dtype:
        return x
    parts = (x.dtype.bits // dtype.bits,) if dtype.bits < x.dtype.bits else ()
    shape = x.shape[:-1] if dtype.bits > x.dtype.bits else (*x.shape, *parts)
    return make("bitcast_convert", shape, dtype, operand=x.value)
