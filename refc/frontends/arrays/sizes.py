"""This module defines sizes, which are Python integers or are known only when the program runs.

Arithmetic on sizes is written as index arithmetic, which the host does. So it costs no dispatch,
and the compiler sees which sizes are equal.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from refc.dialects.core.op import Value
from refc.dialects.core.types import INDEX, tensor_type
from refc.dialects.scalar import expression
from refc.dialects.scalar.expression import Index
from refc.frontends.arrays.program import Unsupported, add_op, current


def _operator(primitive: str, reflected: bool = False) -> Callable[[Symbolic, Size], Size]:
    def compute(x: Symbolic, y: Size) -> Size:
        if not isinstance(y, int | Symbolic):
            return NotImplemented
        return _apply(primitive, y, x) if reflected else _apply(primitive, x, y)

    return compute


@dataclass(frozen=True)
class Symbolic:
    """Stands for an integer that is known only at run time.

    `==` says whether two are certain to be equal. `//` and `%` truncate, so use them only on values
    that are not negative.
    """

    index: Index

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __floordiv__, __rfloordiv__ = _operator("div"), _operator("div", True)
    __mod__, __rmod__ = _operator("rem"), _operator("rem", True)

    def __neg__(self) -> Size:
        return 0 - self

    def _refuse(self, *_: object) -> NoReturn:
        raise Unsupported("needs a size or a number that is the same in every call")

    __bool__ = __index__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse


SIZE_BITS = 48  # No size reaches 2**48, since no address space holds more.

Size = int | Symbolic
Sizes = Sequence[Size]
Shape = tuple[Size, ...]


def index_of(size: Size) -> Index:
    return size.index if isinstance(size, Symbolic) else expression.constant(size)


def size_of(index: Index) -> Size:
    return Symbolic(index) if index.known is None else index.known


def _apply(primitive: str, x: Size, y: Size) -> Size:
    return size_of(expression.apply(primitive, index_of(x), index_of(y)))


def static(size: Size) -> int:
    """Returns the size as a Python integer, or raises `Unsupported` if it is symbolic."""
    return size.__index__()


def is_static(*sizes: Size) -> bool:
    return not any(isinstance(size, Symbolic) for size in sizes)


def max_size(x: Size, y: Size) -> Size:
    return x if x == y else _apply("max", x, y)


def min_size(x: Size, y: Size) -> Size:
    return x if x == y else _apply("min", x, y)


def floor_divide_sizes(x: Size, y: Size) -> Size:
    """Computes Python's `//` on sizes of any sign."""
    top, bottom = index_of(x), index_of(y)
    is_rounded_up = (top % bottom).ne(0) & ((top < 0) ^ (bottom < 0))
    return size_of(expression.select(is_rounded_up, top // bottom - 1, top // bottom))


def wrap_negative(position: Size, size: Size) -> Size:
    """Makes a negative position count from the end, as Python does."""
    at = index_of(position)
    return size_of(expression.select(at < 0, at + index_of(size), at))


def next_power_of_two(size: Size) -> Size:
    """Returns the least power of two that is at least `size`."""
    power = expression.constant(1)
    for exponent in range(SIZE_BITS):
        power = expression.select(index_of(size) > 2**exponent, 2 ** (exponent + 1), power)
    return size_of(power)


def count(sizes: Iterable[Size]) -> Size:
    """Returns the product of the sizes."""
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def replaced(shape: Sizes, axis: int, *sizes: Size) -> Shape:
    """Returns `shape` with `sizes`, of which there may be any number, in the place of `axis`."""
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def size_tensor(sizes: Sizes, *shape: int) -> Value:
    """Packs sizes into the tensor that a `dynamic_` op takes. Without `shape`, it is a vector."""
    elements = [current().emit(index_of(size)) for size in sizes]
    type = tensor_type(shape or [len(sizes)], INDEX)
    return add_op("tensor.from_elements", type, elements=elements).result
