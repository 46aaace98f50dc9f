"""Arguments and results, which may be nested, as flat lists of tensors."""

import inspect
import pickle
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from enum import Enum
from io import BytesIO
from types import NoneType
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from refc.errors import ArgumentError, CompileError

_CONSTANTS = (NoneType, bool, int, float, complex, str, Enum, torch.dtype, torch.device)
_COMPUTED = (Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


class Arguments:
    """Those of one call. All that is not a tensor is a constant of the program."""

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._leaves, self._tree = pytree.tree_flatten((args, kwargs))
        self.tensors = [leaf for leaf in self._leaves if isinstance(leaf, Tensor)]
        self.kind: Hashable = (self._tree, *map(_kind_of, self._leaves))

    def holding(self, tensors: Sequence[Tensor]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        others = iter(tensors)
        leaves = [next(others) if isinstance(leaf, Tensor) else leaf for leaf in self._leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._tree)
        return args, kwargs

    def dynamic_dimensions(self, forward: Callable[..., Any], shapes: Any) -> list[dict[int, Any]]:
        """For each tensor, its part of the `dynamic_shapes` that `torch.export` takes."""
        marks = [tensor.detach() for tensor in self.tensors]  # one tensor may be passed twice
        args, kwargs = self.holding(marks)
        signature = inspect.signature(forward)
        try:
            named = signature.bind(*args, **kwargs).arguments | dict(kwargs)
            if not isinstance(shapes, Mapping):
                shapes = dict(zip(signature.parameters, shapes or (), strict=False))
            if unknown := {*shapes} - {*signature.parameters, *named}:
                raise ValueError(f"dynamic_shapes names {unknown.pop()}, which is no argument")
            found = dict(_dimensions_in(named, shapes))
        except (TypeError, ValueError, IndexError) as error:
            raise ArgumentError(f"the arguments do not fit the module: {error}") from None
        return [found.get(id(mark), {}) for mark in marks]


def _kind_of(leaf: Any) -> Hashable:
    if isinstance(leaf, Tensor):
        return leaf.dtype, leaf.ndim, leaf.device, leaf.layout
    if not isinstance(leaf, _CONSTANTS):
        cause = "numbers, strings and None, also in tuples, lists and dictionaries"
        raise ArgumentError(f"a module takes tensors, {cause}, but not a {type(leaf).__name__}")
    return repr(leaf)  # which tells 1 from 1.0, and 0.0 from -0.0


def _dimensions_in(value: Any, shapes: Any) -> Iterator[tuple[int, dict[int, Any]]]:
    if shapes is None or isinstance(value, _CONSTANTS):
        return
    parts = shapes.items() if isinstance(shapes, Mapping) else enumerate(shapes)
    if isinstance(value, Tensor):
        # PyTorch traces a size of 0 or 1 only as a constant, since it may broadcast.
        yield id(value), {d % value.ndim: dim for d, dim in parts if value.shape[d] > 1}
        return
    for key, part in parts:
        inner = value.get(key) if isinstance(value, Mapping) else value[key]
        yield from _dimensions_in(inner, part)


class Results:
    """What a traced call gave, with holes for its tensors, also within objects such as a cache."""

    def __init__(self, results: Any) -> None:
        leaves, self._tree = pytree.tree_flatten(results)
        self.computed: list[Any] = []
        pickled = BytesIO()
        try:
            _Pickler(pickled, self.computed).dump(leaves)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise CompileError(f"cannot rebuild the module's result: {error}") from None
        self._pickled = pickled.getvalue()

    def holding(self, values: Sequence[Any]) -> Any:
        return pytree.tree_unflatten(_Unpickler(self._pickled, values).load(), self._tree)


class _Pickler(pickle.Pickler):
    def __init__(self, file: BytesIO, computed: list[Any]) -> None:
        super().__init__(file)
        self._computed = computed

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, _COMPUTED):
            return None
        self._computed.append(value)
        return len(self._computed) - 1


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, values: Sequence[Any]) -> None:
        super().__init__(BytesIO(pickled))
        self._values = values

    def persistent_load(self, position: int) -> Any:
        return self._values[position]
