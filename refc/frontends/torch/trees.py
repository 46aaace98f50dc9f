"""Flattens nested arguments and results into lists of tensors, as PyTorch's pytrees do.

A value comes apart into its leaves and a form, from which `build` makes it again with other leaves.
Unlike a pytree, this also reaches into plain objects, such as a Transformers cache.
"""

import copy
import inspect
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from enum import Enum
from functools import cache, lru_cache
from itertools import chain
from types import BuiltinFunctionType, FunctionType, NoneType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from refc.errors import ArgumentError
from refc.frontends.torch.tensors import SYMBOLIC

_PLAIN = {NoneType, bool, int, str, bytes, torch.dtype, torch.device, torch.layout}
_BY_IDENTITY = (Enum, type, FunctionType, BuiltinFunctionType)
_ONLY_TENSORS = {Tensor}
_tensor_type_of: Callable[[Any], Hashable] = operator.attrgetter(
    "dtype", "ndim", "device", "layout"
)
_shape_of = operator.attrgetter("shape")

# A form is the method of `_Builder` that makes the value, followed by its arguments.
Form = tuple[Any, ...]
Table = dict[Any, Any] | list[Any]


class Flat:
    """Takes values apart. An object that it meets twice is built only once.

    `objects` are the lists, dictionaries and plain objects that it has met. The objects in `kept`,
    which maps from `id`, stay themselves. Those of `earlier` are referred to by number.
    """

    def __init__(
        self, earlier: "Flat | None" = None, kept: Mapping[int, Any] | None = None
    ) -> None:
        self.leaves: list[Any] = []
        self.objects: list[Any] = [*earlier.objects] if earlier else []
        self._numbers = {id(x): n for n, x in enumerate(self.objects)}
        self._kept = kept or {}

    def form_of(self, value: Any) -> Form:
        kind: Any = type(value)
        if self._is_leaf(value):
            self.leaves.append(value)
            return _Builder.leaf, len(self.leaves) - 1
        if kind in _PLAIN:
            return _Builder.same, value, kind
        if kind is float or kind is complex:
            # `repr` keeps -0.0 apart from 0.0.
            return _Builder.call, kind, (_Builder.same, repr(value))
        if kind is tuple or kind is torch.Size:
            return _Builder.sequence, kind, *map(self.form_of, value)
        if id(value) in self._numbers:
            return _Builder.again, self._numbers[id(value)]
        if kind is dict or kind is list or (id(value) not in self._kept and _is_plain(kind)):
            return self._mutable(value)
        return self._other(value)

    def _is_leaf(self, value: Any) -> bool:
        return isinstance(value, (Tensor, *SYMBOLIC))

    def _mutable(self, value: Any) -> Form:
        if id(value) in self._kept:
            return _Builder.same, value
        self._numbers[id(value)] = len(self.objects)
        self.objects.append(value)
        if type(value) is dict:
            keys = self._fixed(tuple(value))
            return _Builder.dictionary, keys, *map(self.form_of, value.values())
        if type(value) is list:
            return _Builder.items, *map(self.form_of, value)
        return _Builder.instance, type(value), self.form_of(vars(value))

    def _fixed(self, value: Any) -> Form:
        if type(value) is tuple and all(type(x) is str for x in value):
            return _Builder.same, value
        return Flat.form_of(_Fixed(), value)

    def _other(self, value: Any) -> Form:
        if id(value) in self._kept or isinstance(value, _BY_IDENTITY):
            return _Builder.same, value
        if node := pytree.SUPPORTED_NODES.get(pytree._get_node_type(value)):
            children, context = node.flatten_fn(value)
            forms = map(self.form_of, children)
            return _Builder.node, node.unflatten_fn, self._fixed(context), *forms
        if isinstance(value, nn.Module):
            raise TypeError(f"a {type(value).__name__} is a module")
        # A string is the name of a constant.
        if isinstance(reduced := value.__reduce_ex__(4), str):
            return _Builder.same, value
        make, args, *rest = reduced
        state, items, pairs = (*rest, None, None, None)[:3]
        parts = args, state, tuple(items or ()), tuple(pairs or ())
        return _Builder.reduced, make, *map(self.form_of, parts)


class _Fixed(Flat):
    """Takes apart keys and the like, which hold no leaves and share nothing with the rest."""

    def _is_leaf(self, value: Any) -> bool:
        return False


@cache
def _is_plain(kind: type) -> bool:
    """Returns whether an instance of the class is nothing but its `__dict__`."""
    names = "__new__", "__reduce_ex__", "__reduce__", "__getstate__"
    is_usual = all(getattr(kind, name) is getattr(object, name) for name in names)
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    return is_usual and not has_slots and bool(kind.__dictoffset__)


class _Builder:
    def __init__(self, leaves: Sequence[Any], objects: Sequence[Any]) -> None:
        self._leaves, self._objects = leaves, list(objects)

    def __call__(self, form: Form) -> Any:
        return form[0](self, *form[1:])

    def leaf(self, number: int) -> Any:
        return self._leaves[number]

    def again(self, number: int) -> Any:
        return self._objects[number]

    def same(self, value: Any, *_: Any) -> Any:
        return value

    def call(self, function: Callable[..., Any], *arguments: Form) -> Any:
        return function(*map(self, arguments))

    def sequence(self, kind: type, *parts: Form) -> Any:
        return kind(list(map(self, parts)))

    def dictionary(self, keys: Form, *values: Form) -> Any:
        self._objects.append(made := dict[Any, Any]())
        made.update(zip(build(keys), map(self, values), strict=True))
        return made

    def items(self, *parts: Form) -> Any:
        self._objects.append(made := list[Any]())
        made.extend(map(self, parts))
        return made

    def instance(self, kind: type, attributes: Form) -> Any:
        made: Any = object.__new__(kind)
        self._objects.append(made)
        object.__setattr__(made, "__dict__", self(attributes))
        return made

    def node(self, unflatten: Callable[..., Any], context: Form, *children: Form) -> Any:
        return unflatten(list(map(self, children)), build(context))

    def reduced(self, make: Callable[..., Any], *parts: Form) -> Any:
        return copy._reconstruct(None, None, make, *map(self, parts))  # type: ignore[attr-defined]


def build(form: Form, leaves: Sequence[Any] = (), objects: Sequence[Any] = ()) -> Any:
    """Makes a value from its form. `objects` stand for those of the form's `earlier` value."""
    return _Builder(leaves, objects)(form)


def items_of(form: Form) -> Sequence[Form]:
    """Returns the forms of the items of a tuple, given its own."""
    return form[2:]


def picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Returns a quick function that lists the items of a sequence at these positions."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return lambda items: [items[n] for n in positions]


class Arguments(Flat):
    """Flattens a call's arguments. Tensors and integers are leaves, and all else is its `kind`."""

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        super().__init__()
        self.unwatched: list[Any] = []  # A call cannot repeat a change to these other objects.
        leaves = [*args, *kwargs.values()]
        if _ONLY_TENSORS.issuperset(map(type, leaves)):  # Most calls are such, and need no walk.
            self.leaves, self.objects = leaves, [dict(kwargs)]
            self.form = _form_of_tensors(len(args), tuple(kwargs))
            types, sizes = map(_tensor_type_of, leaves), map(_shape_of, leaves)
        else:
            self.form = self.form_of((tuple(args), dict(kwargs)))
            types, sizes = map(_type_of, self.leaves), map(sizes_of, self.leaves)
        self.kind: Hashable = (self.form, *types)
        self.sizes = tuple(chain.from_iterable(sizes))

    @property
    def has_objects(self) -> bool:
        return any(type(x) not in (dict, list) for x in self.objects)

    def _is_leaf(self, value: Any) -> bool:
        return type(value) is int or super()._is_leaf(value)

    def _mutable(self, value: Any) -> Form:
        if callable(value):
            raise _refusal(value)
        return super()._mutable(value)

    def _other(self, value: Any) -> Form:
        if isinstance(value, np.ndarray) or (callable(value) and not isinstance(value, type)):
            raise _refusal(value)
        self.unwatched.append(value)
        try:
            return super()._other(value)
        except TypeError:
            raise _refusal(value) from None

    def dynamic_dimensions(self, forward: Callable[..., Any], shapes: Any) -> list[dict[int, Any]]:
        """Returns, for each leaf, its part of the `dynamic_shapes` that `torch.export` takes."""
        # A tensor that is passed twice gets two identities here.
        marks = [x.detach() if isinstance(x, Tensor) else x for x in self.leaves]
        args, kwargs = build(self.form, marks)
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
        return [dict(found.get(id(mark), {})) for mark in marks]


@lru_cache(256)
def _form_of_tensors(count: int, names: tuple[str, ...]) -> Form:
    """Returns the form of so many positional tensors, and of tensors under these keywords."""
    leaves = [(_Builder.leaf, n) for n in range(count + len(names))]
    kwargs = _Builder.dictionary, (_Builder.same, names), *leaves[count:]
    return _Builder.sequence, tuple, (_Builder.sequence, tuple, *leaves[:count]), kwargs


def _type_of(leaf: Any) -> Hashable:
    return _tensor_type_of(leaf) if isinstance(leaf, Tensor) else int


def sizes_of(leaf: Any) -> Sequence[Any]:
    """Returns a tensor's shape. An integer counts as one size."""
    return leaf.shape if isinstance(leaf, Tensor) else (leaf,)


def _refusal(value: Any) -> ArgumentError:
    cause = "numbers, strings and None, also in tuples, lists, dictionaries and plain objects"
    return ArgumentError(f"a module takes tensors, {cause}, but not a {type(value).__name__}")


def _dimensions_in(value: Any, shapes: Any) -> Iterator[tuple[int, dict[int, Any]]]:
    if shapes is None or type(value) in (*_PLAIN, float, complex):
        return
    parts = shapes.items() if isinstance(shapes, Mapping) else enumerate(shapes)
    if isinstance(value, Tensor):
        yield id(value), {range(value.ndim)[d]: dim for d, dim in parts}
        return
    if not isinstance(value, Mapping | Sequence):  # An object's tensors are matched in their order.
        flat = Flat()
        flat.form_of(value)
        value = flat.leaves
    for key, part in parts:
        inner = value.get(key) if isinstance(value, Mapping) else value[key]
        yield from _dimensions_in(inner, part)
