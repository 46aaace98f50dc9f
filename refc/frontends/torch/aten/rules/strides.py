"""Lowers the ops whose meaning depends on how PyTorch would lay a tensor out in memory."""

from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from refc.dialects.core.types import I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size, Sizes
from refc.frontends.torch.aten.registry import Call, rule


def _owner(node: fx.Node) -> fx.Node:
    """Returns the node of the tensor of which this one is a view."""
    storage = node.meta["val"].untyped_storage()._cdata
    for source in node.all_input_nodes[:1]:
        while isinstance(source.meta["val"], list | tuple) and source.all_input_nodes:
            source = source.all_input_nodes[0]
        example = source.meta["val"]
        if isinstance(example, Tensor) and example.untyped_storage()._cdata == storage:
            return _owner(source)
    return node


def _memory_order(example: Tensor) -> list[int]:
    """Returns the dimensions, the outermost first, of a tensor with no gaps and no overlaps."""
    left = [d for d, size in enumerate(example.shape) if not statically_known_true(size == 1)]
    order, stride = [d for d in range(example.ndim) if d not in left], 1
    while left:
        fitting = [d for d in left if statically_known_true(example.stride(d) == stride)]
        if not fitting:
            raise xp.Unsupported("is not supported on a tensor with gaps or overlaps")
        left.remove(fitting[0])
        order.insert(0, fitting[0])
        stride *= example.shape[fitting[0]]
    return order


def _addresses_in(
    call: Call, owner: Tensor, shape: Sizes, strides: Sizes, offset: Size | None
) -> Array:
    """Returns offsets from the first element of `owner`, outside which the graph sees nothing."""
    number, own = call.scope.symbols.value_of, call.argument_examples[0]
    if offset is None:
        first = number(own.storage_offset() - owner.storage_offset())
    else:
        first = offset - number(owner.storage_offset())
    last = first + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    size, complaint = number(owner.numel()), "reaches memory outside the tensor that it is given"
    if not xp.is_static(first, last - size):
        is_inside = (xp.asarray(first, I64) >= 0) & (xp.asarray(last, I64) < size)
        xp.check(is_inside | xp.asarray(xp.count(shape), I64).eq(0), f"as_strided {complaint}")
    elif owner.dtype != own.dtype or first < 0 or last - size >= 0:
        raise xp.Unsupported(complaint)
    terms = (xp.iota(shape, d) * stride for d, stride in enumerate(strides))
    return sum(terms, xp.full(shape, first, I64))


@rule("as_strided", "as_strided_copy", "prims.as_strided")
def as_strided(call: Call, _: Array, shape: Sizes, *layout: Any) -> Array:
    node = _owner(call.node.args[0])
    owner = node.meta["val"]
    if owner.dtype != call.examples[0].dtype or call.argument_examples[0].is_conj():
        raise xp.Unsupported("is not supported on a view that changes the elements")
    memory = call.scope.values[node].permute(_memory_order(owner)).flatten()
    return xp.take(memory, _addresses_in(call, owner, shape, *layout), 0)


@rule("as_strided_scatter", "prims.as_strided_scatter")
def as_strided_scatter(call: Call, x: Array, part: Array, *layout: Any) -> Array:
    example = call.argument_examples[0]
    ordered = x.permute(order := _memory_order(example))
    memory = xp.put(ordered.flatten(), _addresses_in(call, example, *layout), 0, part.to(x.dtype))
    return memory.reshape(ordered.shape).permute([order.index(d) for d in range(x.rank)])


@rule("resize", "resize_as")
def resize(call: Call, x: Array, _: Any, memory_format: Any = None) -> Array:
    """The elements keep their order in memory. Those that are new are undefined."""
    example, source = call.argument_examples[0], call.node.args[0]
    if memory_format not in (None, torch.contiguous_format) or _owner(source) is not source:
        raise xp.Unsupported("is not supported on a view, or with a memory format")
    if x.shape == call.shape:
        return x
    memory = x.permute(_memory_order(example)).flatten()
    return xp.resize(memory, [xp.count(call.shape)]).reshape(call.shape)
