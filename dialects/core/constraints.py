"""This module holds the helpers with which the ops of several dialects check their shapes."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import Shape, TensorType, compatible, element_of, type_of

T = TypeVar("T")


def shape_of(value: Value) -> Shape:
    return type_of(value).shape


def rank_of(value: Value) -> int:
    """Returns the rank of a tensor, or 0 for a scalar."""
    return value.type.rank if isinstance(value.type, TensorType) else 0


def spelled(shape: Iterable[int | None]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def same_element(*values: Value) -> bool:
    return len({element_of(value) for value in values}) <= 1


def require_shape(op: Op, expected: Sequence[int | None], number: str = "") -> None:
    """Requires this shape of each result. `number` names the constraint, if the spec has it."""
    fits = compatible(expected, *map(shape_of, op.results))
    op.require(fits, f"({number}) " * bool(number) + f"the shape is {spelled(expected)}")


def merged(*sizes: int | None) -> int | None:
    """Returns the first of some equal sizes that is static, if any is."""
    return next((size for size in sizes if size is not None), None)


def equal_size(op: Op, *sizes: int | None) -> int | None:
    """Checks that the static ones among the sizes are equal, and returns that size."""
    first = merged(*sizes)
    for size in sizes:
        if size not in (None, first):
            raise op.error(f"needs equal sizes, but has {first} and {size}")
    return first


def equal_shape(op: Op, *shapes: Shape) -> Shape:
    return tuple(equal_size(op, *sizes) for sizes in zip(*shapes, strict=True))


def total_size(*sizes: int | None) -> int | None:
    return None if None in sizes else sum(filter(None, sizes))


def without(items: Sequence[T], axis: int) -> tuple[T, ...]:
    """Drops one dimension from a shape or an index."""
    return (*items[:axis], *items[axis + 1 :])


def replaced(items: Sequence[T], axis: int, item: T) -> tuple[T, ...]:
    """Changes one dimension of a shape or an index."""
    return (*items[:axis], item, *items[axis + 1 :])


def joined_shape(op: Op, parts: Sequence[Value], axis: int) -> list[int | None]:
    """Checks that tensors of one rank can be concatenated, and returns the result's shape."""
    columns = enumerate(zip(*map(shape_of, parts), strict=True))
    return [total_size(*sizes) if d == axis else equal_size(op, *sizes) for d, sizes in columns]


def stretched_size(op: Op, *sizes: int | None) -> int | None:
    """Checks that sizes broadcast together, and returns the one that they stretch to."""
    wide = [size for size in sizes if size != 1] or [1]
    op.require(len(set(wide) - {None}) <= 1, "sizes that meet are equal or 1")
    return merged(*wide)


def with_dim(items: Sequence[T], axis: int, item: T) -> tuple[T, ...]:
    """Adds one dimension to a shape or an index."""
    return (*items[:axis], item, *items[axis:])


def checked_shape(op: Op, sizes: Sequence[int]) -> tuple[int, ...]:
    """Refuses a negative size when an op runs."""
    if min(sizes, default=0) < 0:
        raise op.runtime_error(f"has the negative size {min(sizes)}")
    return tuple(sizes)


def literal(value: Value) -> DenseAttr | None:
    """Returns the elements of a value if a constant defines it."""
    op = value.owner
    held = op.properties.get("value") if isinstance(op, Op) and op.is_pure else None
    return held if isinstance(held, DenseAttr) else None


def known_integers(value: Value) -> Shape:
    """Returns the elements of a short integer tensor, or None for each if it is no constant."""
    held = literal(value)
    return tuple(map(int, held.array.flat)) if held else (None,) * (type_of(value).count or 0)
