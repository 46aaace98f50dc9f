"""Holds the rule of each op, and passes a node's inputs and attributes to it.

    @rule("ReduceSum")
    def reduce_sum(x: Array, axes: Array | None, *, keepdims: int) -> Array: ...

Positional parameters take the inputs in order, and None for one that is left out. Keyword-only
parameters take the attributes of their names. One that the node leaves out has the default of
ONNX's schema, or else the parameter's default, or else None. Where older opsets had an attribute in
place of an input, a positional parameter of that name gets it as a constant, so one rule serves all
opsets. A first parameter named `node` takes the `Node`.

A node is refused if it has an input or an attribute that its rule does not take. A rule that means
to ignore attributes takes `**_`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from refc.frontends.arrays import Unsupported
from refc.frontends.onnx.tensors import constant

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Node:
    """Tells a rule about the node that it lowers."""

    op: str
    opset: int  # This is the model's version of the op's domain.
    outputs: Sequence[str]  # An output that is not wanted has an empty name, or is left off.

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])


class Rule:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        parameters = list(inspect.signature(function).parameters.values())
        self._takes_node = bool(parameters) and parameters[0].name == "node"
        parameters = parameters[self._takes_node :]
        self._inputs = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._attributes = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        self._takes_any_input = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self._takes_any_attribute = any(p.kind is p.VAR_KEYWORD for p in parameters)

    def apply(
        self,
        node: Node,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        defaults: Mapping[str, Any],
    ) -> Sequence[Any]:
        """Calls the rule. `attributes` are the node's own, and `defaults` are the schema's."""
        values = {**defaults, **attributes}
        arguments = [*inputs, *[None] * (len(self._inputs) - len(inputs))]
        for position, parameter in enumerate(self._inputs):
            if arguments[position] is None and parameter.name in values:
                arguments[position] = _as_input(values.pop(parameter.name))
            elif arguments[position] is None:
                arguments[position] = _default_of(parameter)
        if not self._takes_any_input:
            for position in range(len(self._inputs), len(arguments)):
                if arguments[position] is not None:
                    raise Unsupported(f"is not supported with its input {position}")
            del arguments[len(self._inputs) :]
        keywords = {p.name: values.pop(p.name, _default_of(p)) for p in self._attributes}
        if self._takes_any_attribute:
            keywords |= values
        else:
            for name, value in values.items():
                if name not in defaults or value != defaults[name]:
                    raise Unsupported(f"is not supported with its attribute {name}")
        given = self._function(*[node] * self._takes_node, *arguments, **keywords)
        return given if isinstance(given, list | tuple) else [given]


def _default_of(parameter: inspect.Parameter) -> Any:
    return None if parameter.default is parameter.empty else parameter.default


def _as_input(attribute: Any) -> Any:
    """Makes a constant of an attribute. ONNX's attributes are i64 or f32."""
    elements = np.asarray(attribute)
    is_float = elements.dtype.kind == "f" and elements.size
    return constant(elements.astype(np.float32 if is_float else np.int64))


RULES: dict[str, Rule] = {}


def rule(*ops: str) -> Callable[[Function], Function]:
    """Registers a rule. An op of another domain is named like `com.microsoft.Attention`."""

    def register(function: Function) -> Function:
        assert RULES.keys().isdisjoint(ops), f"one of {ops} has a rule already"
        RULES.update(dict.fromkeys(ops, Rule(function)))
        return function

    return register
