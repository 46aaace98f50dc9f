"""Registers the rules, each of which lowers some ATen ops, and defines what a rule is told.

    @rule("flip", "prims.rev")
    def flip(x: Array, dims: Sequence[int]) -> Array: ...

A rule takes its op's arguments in the order of the schema, with the defaults filled in. It names
those that are keywords. If its first parameter is `call`, it also gets a `Call`. Its results are
converted to the dtypes that PyTorch has worked out, so a rule may compute in a wider one. For a
case that it cannot get right, it raises `Unsupported`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from refc.dialects.core.types import ElementType
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.torch.aten.dtypes import element_type
from refc.frontends.torch.aten.symbols import Symbols
from refc.frontends.torch.overloads import overloads

F = TypeVar("F", bound=Callable[..., Any])

# These arguments give a result's dtype, or say how it is stored, which is PyTorch's affair.
_IGNORED = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_IGNORED |= {"requires_grad", "implicit", "out_int32"}


class Scope(Protocol):
    """Lists what a rule may ask of the walk over the graph."""

    symbols: Symbols
    values: dict[fx.Node, Any]
    may_fall_back: bool

    @property
    def new_key(self) -> Callable[[], Array]: ...

    def inline(self, graph: fx.GraphModule, arguments: Sequence[Any]) -> list[Any]: ...


@dataclass
class Call:
    """Describes one use of an op. `dtype` and `shape` are those of its first result."""

    scope: Scope
    node: fx.Node
    examples: list[Any]  # These are PyTorch's fake tensors for the results.

    @property
    def dtype(self) -> ElementType:
        return element_type(next(x.dtype for x in self.examples if x is not None))

    @property
    def working(self) -> ElementType:
        """Returns the type in which PyTorch computes the first result."""
        return xp.working_type(self.dtype)

    @property
    def shape(self) -> xp.Shape:
        return self.shapes[0]

    @property
    def shapes(self) -> list[xp.Shape]:
        return [() if x is None else self.scope.symbols.shape_of(x) for x in self.examples]

    @property
    def argument_examples(self) -> list[Any]:
        return list(fx.node.map_arg(self.node.args, lambda node: node.meta["val"]))

    def zeros(self) -> list[Any]:
        """Returns zeros for each result that is a tensor, and the value of each other result."""
        symbols = self.scope.symbols
        return [
            xp.full(symbols.shape_of(x), 0, element_type(x.dtype))
            if isinstance(x, torch.Tensor)
            else symbols.value_of(x)
            for x in self.examples
        ]

    def is_used(self, result: int) -> bool:
        return any(user.args[1:] == (result,) and user.users for user in self.node.users)

    def prefer_eager(self, cause: str) -> None:
        """Leaves the op to PyTorch if that is possible, since its result is not fully specified."""
        if self.scope.may_fall_back:
            raise xp.Unsupported(cause)

    @cached_property
    def generator(self) -> xp.Generator:
        return xp.Generator(self.scope.new_key())


class Rule(NamedTuple):
    function: Callable[..., Any]
    parameters: Mapping[str, inspect.Parameter]
    promotes: bool  # If this is set, the positional arguments come promoted.

    def apply(self, call: Call, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        given, named = list(args), dict(kwargs)
        for position, formal in enumerate(op._schema.arguments if hasattr(op, "_schema") else ()):
            if not formal.kwarg_only and position >= len(given):
                given.append(named.pop(formal.name, formal.default_value))
            elif formal.kwarg_only and formal.name in self.parameters:
                named.setdefault(formal.name, formal.default_value)
        for name in () if "kwargs" in self.parameters else named.keys() - self.parameters.keys():
            if named.pop(name) is not None and name not in _IGNORED:
                raise xp.Unsupported(f"is not supported with a `{name}`")
        if self.promotes:
            given = [promoted(x, call.dtype) for x in given]
        if "call" in self.parameters:
            given.insert(0, call)
        return self.function(*given, **named)


RULES: dict[Any, Rule] = {}
_LIBRARY_RULES: dict[str, Rule] = {}


def rule(*names: str, promotes: bool = False) -> Callable[[F], F]:
    """Registers a rule. A custom op is named `library::op`, and need not be defined yet."""

    def register(function: F) -> F:
        made = Rule(function, inspect.signature(function).parameters, promotes)
        for name in names:
            if "::" in name:
                _LIBRARY_RULES[name] = made
            else:
                RULES.update(dict.fromkeys(overloads(name), made))
        return function

    return register


def rule_for(op: Any) -> Rule | None:
    is_custom = op not in RULES and isinstance(op, torch._ops.OpOverload)
    return _LIBRARY_RULES.get(op.name()) if is_custom else RULES.get(op)


def pointwise(*names: str) -> Callable[[F], F]:
    """Registers an elementwise rule, whose positional arguments come promoted."""
    return rule(*names, promotes=True)


def promoted(x: xp.Operand, dtype: ElementType) -> Array:
    """Converts to the type to compute in.

    A tensor is rounded to `dtype` first, but no scalar is.
    """
    is_tensor = isinstance(x, Array) and x.rank > 0
    return xp.asarray(xp.asarray(x, dtype) if is_tensor else x, xp.working_type(dtype))


def examples_of(node: fx.Node) -> list[Any]:
    return list(tree_leaves(node.meta.get("val")))


def is_empty(example: torch.Tensor) -> bool:
    """Returns whether the tensor is empty in every call."""
    return any(isinstance(size, int) and size == 0 for size in example.shape)


def each(values: Sequence[Any] | int, count: int) -> list[Any]:
    """Returns `count` values, since PyTorch lets one number stand for that of every dimension."""
    listed = list(values) if isinstance(values, Sequence) else [values]
    return listed * count if len(listed) == 1 else listed
