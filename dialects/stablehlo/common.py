"""This module holds what the constraints and meanings of several StableHLO ops share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from xdsl.ir import Block

from refc.dialects.core.constraints import same_element, shape_of
from refc.dialects.core.op import Op, Terminator, Value, last_op
from refc.dialects.core.quantized import baseline, expressed, stored
from refc.dialects.core.types import (
    BOOL,
    ElementType,
    Shape,
    TensorType,
    compatible,
    element_of,
    tensor_type,
    type_of,
)
from refc.dialects.stablehlo.attributes import Dims


class Return(Terminator):
    name = "stablehlo.return"


def is_unique(dims: Sequence[int]) -> bool:
    return len(set(dims)) == len(dims)


def is_sorted(dims: Sequence[int]) -> bool:
    return list(dims) == sorted(dims)


def in_range(dims: Iterable[int], rank: int) -> bool:
    return all(0 <= d < rank for d in dims)


def others(rank: int, *taken: Sequence[int]) -> Dims:
    """Returns the dimensions below `rank` that are in none of `taken`."""
    return tuple(d for d in range(rank) if not any(d in dims for dims in taken))


def pick(items: Sequence[Any] | Mapping[int, Any], dims: Iterable[int]) -> tuple[Any, ...]:
    return tuple(items[d] for d in dims)


def same_shape(*values: Value) -> bool:
    shapes, bounds = list(map(shape_of, values)), (type_of(value).bounds for value in values)
    return compatible(*shapes) and all(
        at_most(s, bound) for bound in bounds if bound for s in shapes
    )


def same_type(*values: Value) -> bool:
    return same_element(*values) and same_shape(*values)


def same_baseline(*values: Value) -> bool:
    """Returns whether the element types are equal but for a scale and a zero point."""
    return len({baseline(element_of(value)) for value in values}) == 1


def same_baseline_type(*values: Value) -> bool:
    return same_baseline(*values) and same_shape(*values)


def at_most(sizes: Iterable[int | None], limits: Iterable[int | None]) -> bool:
    pairs = zip(sizes, limits, strict=True)
    return all(a is None or (a >= 0 and (b is None or a <= b)) for a, b in pairs)


def scalar_types(elements: Iterable[ElementType]) -> tuple[TensorType, ...]:
    return tuple(tensor_type((), element) for element in elements)


def holds_integers(value: Value, *shape: int) -> bool:
    return element_of(value).is_integer and shape_of(value) == shape


def is_promotable(narrow: ElementType, wide: ElementType) -> bool:
    kinds = {element.kind.replace("u", "i") for element in (narrow, wide)}
    if kinds == {"q"} and expressed(narrow) is not expressed(wide):
        return False
    return len(kinds) == 1 and stored(narrow).bits <= stored(wide).bits


def combiner_fault(
    body: Block, op: Op, inputs: Sequence[Value], shapes: Sequence[Shape] = ()
) -> str | None:
    """Returns the constraint that `body` breaks, if it does not merge two sets of elements."""
    count, gives = len(inputs), last_op(body).operand_types
    tensors = [type for type in gives if isinstance(type, TensorType)]
    if len(body.args) != 2 * count:
        return f"the body takes {2 * count} arguments"
    if not len(tensors) == len(gives) == count:
        return "the body gives one tensor for each input"
    if body.arg_types != gives * 2:
        return "the body takes two of each type that it gives"
    if not all(map(compatible, (type.shape for type in tensors), shapes or [()] * count)):
        return "the body works on scalars"
    if not all(map(is_promotable, map(element_of, inputs), (type.element for type in tensors))):
        return "the body's element types are those of the inputs, or wider ones of their kind"
    if [type.element for type in tensors] != list(map(element_of, op.results)):
        return "the results have the body's element types"
    return None


def is_comparator(body: Block, inputs: Sequence[Value]) -> bool:
    """Returns whether it takes two elements of each input, and gives an i1."""
    takes = scalar_types(element_of(value) for value in inputs for _ in range(2))
    return body.arg_types == takes and last_op(body).operand_types == scalar_types([BOOL])
