"""Converts what enters and leaves a graph: its arguments, its constants and its results."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import FakeTensor

from refc.dialects.core.types import BOOL, F64, I64, ElementType, tensor_type
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Unsupported
from refc.frontends.torch.aten.dtypes import element_type
from refc.frontends.torch.aten.symbols import Symbols
from refc.frontends.torch.tensors import SYMBOLIC, bytes_of


def require_plain(example: Any) -> None:
    """Refuses a tensor that no array can stand for."""
    if isinstance(example, Tensor):
        if example.layout != torch.strided or example.is_nested:
            raise Unsupported("is not supported for sparse or nested tensors")
        element_type(example.dtype)


def _number_type(number: Any) -> ElementType:
    if isinstance(number, bool | torch.SymBool):
        return BOOL
    return F64 if isinstance(number, float | torch.SymFloat) else I64


def as_array(x: Any) -> Array:
    return x if isinstance(x, Array) else xp.asarray(x, _number_type(x))


def new_argument(example: Any) -> Array:
    program = xp.current()
    if not isinstance(example, (Tensor, *SYMBOLIC, int, float)):
        raise Unsupported(f"is not supported for a {type(example).__name__}")
    if not isinstance(example, Tensor):
        return Array.of(program.add_argument(tensor_type((), _number_type(example))))
    require_plain(example)
    sizes = (_known(size) for size in example.shape)
    return Array.of(program.add_argument(tensor_type(sizes, element_type(example.dtype))))


def _known(size: Any) -> int | None:
    if isinstance(size, int):
        return size
    return int(size.node.expr) if size.node.expr.is_Integer else None


def with_shared_sizes(
    symbols: Symbols, inputs: Sequence[fx.Node], arguments: Sequence[Array]
) -> list[Any]:
    """Returns the inputs, with one value for all the sizes that PyTorch has found to be equal."""
    pairs = [(node.meta["val"], x) for node, x in zip(inputs, arguments, strict=True)]
    tensors = [(example, x) for example, x in pairs if isinstance(example, Tensor)]
    sizes = [pair for t, x in tensors for pair in zip(t.shape, x.shape, strict=True)]
    for size, actual in sizes:
        if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
            symbols.learn(size, actual)
    for size, actual in sizes:
        symbols.learn(size, actual)
    for example, x in pairs:
        if not isinstance(example, Tensor) and not symbols.knows(example):
            symbols.learn(example, xp.as_size(x) if x.dtype is I64 else x)

    def conformed(n: int, example: Any, x: Array) -> Any:
        if not isinstance(example, Tensor):
            return symbols.value_of(example)
        shape = symbols.shape_of(example)
        for d, (size, actual) in enumerate(zip(shape, x.shape, strict=True)):
            if size != actual:
                message = f"argument {n} must have the size {{0}} in dimension {d}, not {{1}}"
                xp.check(xp.asarray(actual, I64).eq(size), message, size, actual, at_once=True)
        return x.reshape(shape)

    return [conformed(position, *pair) for position, pair in enumerate(pairs)]


def attribute(node: fx.Node) -> Any:
    """Returns the value of a `get_attr` node: a constant, or a graph for an op such as `cond`."""
    value = operator.attrgetter(node.target)(node.graph.owning_module)
    if not isinstance(value, Tensor):
        return value
    if isinstance(value, FakeTensor):
        raise Unsupported("is a constant whose elements are not known")
    dtype = element_type(value.dtype)
    return xp.constant(bytes_of(value).view(dtype.dtype).reshape(value.shape), dtype)
