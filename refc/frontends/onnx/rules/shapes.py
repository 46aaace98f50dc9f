"""Lowers the ops that read a shape, change one, or make a tensor of one."""

from typing import Any

import numpy as np

from refc.dialects.core.types import I64
from refc.dialects.scalar.expression import select
from refc.elements import Array as Elements
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.arrays.sizes import index_of, size_of
from refc.frontends.onnx.folding import (
    constant_of,
    current,
    from_sizes,
    ints_of,
    simplified,
    sizes_of,
)
from refc.frontends.onnx.registry import rule
from refc.frontends.onnx.tensors import constant

rule("Identity")(lambda x: [x])
rule("Shape")(lambda x, *, start=0, end=None: from_sizes(x.shape[start:end]))
rule("Size")(lambda x: xp.asarray(x.size, I64))
rule("Flatten")(lambda x, *, axis: x.reshape([xp.count(x.shape[:axis]), xp.count(x.shape[axis:])]))
rule("Expand")(lambda x, shape: x.broadcast(xp.broadcast_shapes(x.shape, sizes_of(shape))))


def axes_in(axes: list[int], rank: int) -> list[int]:
    """Makes negative axes count from the end, and refuses what is no set of axes."""
    if not all(-rank <= d < rank for d in axes) or len({d % rank for d in axes}) < len(axes):
        raise xp.Unsupported(f"cannot take the axes {axes} of a tensor of rank {rank}")
    return [d % rank for d in axes]


@rule("Transpose")
def transpose(x: Array, *, perm: list[int] | None) -> Array:
    """An exporter merges the batch dimensions before it swaps the last two, and then undoes that.

    Swapping first lets the two reshapes cancel, which would otherwise force a copy.
    """
    order, source = axes_in(perm, x.rank) if perm else list(range(x.rank))[::-1], x.reshaped_from
    swaps_last = order == [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    if swaps_last and source is not None and source.shape[-2:] == x.shape[-2:]:
        return source.swap().reshape([x.shape[d] for d in order])
    return x.permute(order)


@rule("Constant")
def constant_(**attributes: Any) -> Array:
    [(name, value)] = attributes.items()
    if name.startswith("value_string"):
        raise xp.Unsupported("is not supported for strings")
    dtype = None if name.endswith("value") else np.float32 if "float" in name else np.int64
    return constant(np.asarray(value, dtype))


@rule("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Elements | None) -> Array:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return constant(fill).broadcast(sizes_of(shape))


@rule("Reshape")
def reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    """A 0 copies the input's size, and a -1 takes what is left over.

    A number from a tensor's data may be either in any call. What is computed from other sizes is
    taken as the size that it is, as exporters mean it.
    """
    sizes = sizes_of(shape)
    is_open = [not current().algebra.is_bounded(index_of(n)) for n in sizes]

    def instead_of(special: int, d: int, meant: Size) -> Size:
        if is_open[d]:
            size = index_of(sizes[d])
            return size_of(select(size.eq(special), index_of(meant), size))
        return meant if sizes[d] == special else sizes[d]

    if not allowzero:
        sizes[: x.rank] = [instead_of(0, d, x.shape[d]) for d in range(min(x.rank, len(sizes)))]
    others = -xp.count(sizes)  # If one size is -1, this is the product of the others.
    if -1 in sizes and not any(is_open):
        if others == 0 or sizes.count(-1) > 1:
            raise xp.Unsupported("cannot tell which size its -1 stands for")
        left_over = _quotient(x.size, others)
    else:
        left_over = x.size // xp.max_size(others, 1)
    return x.reshape([simplified(instead_of(-1, d, left_over)) for d in range(len(sizes))])


def _quotient(total: Size, part: Size) -> Size:
    """Divides, but never by 0 at run time. Most such quotients cancel, and need no division."""
    algebra = current().algebra
    exact = algebra.exact_quotient(index_of(total), index_of(part))
    return total // xp.max_size(part, 1) if exact is None else size_of(exact)


@rule("Unsqueeze")
def unsqueeze(x: Array, axes: Array) -> Array:
    listed, shape = ints_of(axes, "axes"), list(x.shape)
    for axis in sorted(axes_in(listed, x.rank + len(listed))):
        shape.insert(axis, 1)
    return x.reshape(shape)


@rule("Squeeze")
def squeeze(x: Array, axes: Array | None) -> Array:
    if axes is not None and (listed := ints_of(axes, "axes")):
        dropped = axes_in(listed, x.rank)
        return x.reshape([n for d, n in enumerate(x.shape) if d not in dropped])
    for size in x.shape:
        if not xp.is_static(size):  # A rank is fixed, so a dynamic dimension must stay.
            message = "Squeeze needs its axes, since it meets a dynamic size that is 1 in this call"
            xp.check(xp.asarray(size, I64).ne(1), message, at_once=True)
    return x.reshape([n for n in x.shape if n != 1])


@rule("Tile")
def tile(x: Array, repeats: Array) -> Array:
    pairs = list(zip(sizes_of(repeats), x.shape, strict=True))
    spread = x.broadcast([n for pair in pairs for n in pair], range(1, 2 * x.rank, 2))
    return spread.reshape(list(map(xp.count, pairs)))


@rule("Range")
def range_(start: Array, limit: Array, delta: Array, **_: Any) -> Array:
    """Has ceil((limit - start) / delta) elements. Narrow floats count in f32."""
    dtype, known_step = start.dtype, constant_of(delta)
    if known_step is not None and known_step.item() == 0:
        raise xp.Unsupported("needs a step that is not 0")
    start, limit, delta = (x.reshape(()).widened() for x in (start, limit, delta))
    if dtype.is_float:
        [count] = sizes_of(_whole_count(start, limit, delta))
    else:
        [first], [last], [step] = map(sizes_of, (start, limit, delta))
        count = _count_of_steps(last - first, step)
    steps = xp.iota([simplified(xp.max_size(count, 0))], dtype=start.dtype)
    if known_step is None or known_step.item() != 1:
        steps = steps * delta
    known_start = constant_of(start)
    return (steps if known_start is not None and known_start == 0 else steps + start).to(dtype)


def _whole_count(start: Array, limit: Array, delta: Array) -> Array:
    return xp.ceil((limit - start) / delta).to(I64)


def _count_of_steps(distance: Size, step: Size) -> Size:
    """Returns ceil(distance / step) where that is positive, and else 0 or less."""
    if isinstance(step, int):
        return xp.max_size((distance if step > 0 else -distance) + abs(step) - 1, 0) // abs(step)
    xp.check(xp.asarray(step, I64).ne(0), "Range needs a step that is not 0", at_once=True)
    return -xp.floor_divide_sizes(-distance, step)
