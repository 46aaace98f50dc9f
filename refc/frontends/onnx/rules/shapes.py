"""Lowers the ops that read, change or make a shape, and those that slice and join."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refc.dialects.core.types import I64
from refc.elements import Array as Elements
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.onnx.folding import from_sizes, ints_of, sizes_of
from refc.frontends.onnx.registry import rule
from refc.frontends.onnx.tensors import constant, element_type

rule("Identity")(lambda x: x)
rule("Shape")(lambda x, *, start=0, end=None: from_sizes(x.shape[start:end]))
rule("Size")(lambda x: xp.asarray(x.size, I64))
rule("Concat")(lambda *parts, axis: xp.concatenate(parts, axis))
rule("Transpose")(lambda x, *, perm: x.permute(perm or range(x.rank)[::-1]))
rule("Cast")(lambda x, *, to, **_: x.to(element_type(to)))
rule("CastLike")(lambda x, like, **_: x.to(like.dtype))
rule("Gather")(lambda x, i, *, axis: xp.take(x, xp.where(i < 0, i + x.shape[axis], i), axis))
rule("Flatten")(lambda x, *, axis: x.reshape([xp.count(x.shape[:axis]), xp.count(x.shape[axis:])]))
rule("Expand")(lambda x, shape: x.broadcast(xp.broadcast_shapes(x.shape, sizes_of(shape))))


@rule("Constant")
def constant_(**attributes: Any) -> Array:
    [(name, value)] = attributes.items()
    return constant(
        np.asarray(value, None if name == "value" else "f4" if "float" in name else "i8")
    )


@rule("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Elements | None) -> Array:
    return constant(np.zeros((), "f4") if value is None else value.reshape(())).broadcast(
        sizes_of(shape)
    )


@rule("Reshape")
def reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    sizes = [x.shape[d] if n == 0 and not allowzero else n for d, n in enumerate(sizes_of(shape))]
    return x.reshape(
        [x.size // xp.count(n for n in sizes if n != -1) if n == -1 else n for n in sizes]
    )


@rule("Unsqueeze")
def unsqueeze(x: Array, axes: Array) -> Array:
    listed = ints_of(axes, "axes")
    for axis in sorted(d % (x.rank + len(listed)) for d in listed):
        x = x.unsqueeze(axis)
    return x


@rule("Squeeze")
def squeeze(x: Array, axes: Array | None) -> Array:
    if axes is None:
        return x.reshape([n for n in x.shape if n != 1])
    dropped = xp.axes_of(x, ints_of(axes, "axes"))
    return x.reshape([n for d, n in enumerate(x.shape) if d not in dropped])


@rule("Slice")
def slice_(x: Array, starts: Array, ends: Array, axes: Array | None, steps: Array | None) -> Array:
    first, last = sizes_of(starts), sizes_of(ends)
    listed: Sequence[int] = range(len(first)) if axes is None else ints_of(axes, "axes")
    strides = [1] * len(first) if steps is None else ints_of(steps, "steps")
    for axis, start, end, step in zip(listed, first, last, strides, strict=True):
        kept = range(x.shape[axis])[start:end:step]
        x = xp.narrow(x, axis, min(kept, default=0), len(kept), abs(step))
        x = xp.flip(x, [axis]) if step < 0 else x
    return x


@rule("Range")
def range_(start: Array, limit: Array, delta: Array) -> Array:
    [first], [last], [step] = map(sizes_of, (start, limit, delta))
    return xp.iota([len(range(first, last, step))], dtype=start.dtype) * delta + start
