"""Describes a graph as text that holds all that a rule can see, to key the caches with.

That is each node's op, arguments, example value and line of source, the elements of constants, and
what PyTorch knows of symbolic sizes. Names of nodes and the values of inputs are left out.
"""

import hashlib
import operator
import struct
from collections.abc import Iterator
from types import BuiltinFunctionType, EllipsisType, FunctionType, NoneType
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import FakeTensor

from refc.cache import digest
from refc.frontends.torch.sources import source_of
from refc.frontends.torch.tensors import SYMBOLIC, bytes_of

# The `repr` of one of these says all about it.
_PLAIN = {NoneType, EllipsisType, bool, int, str, torch.dtype, torch.device, torch.layout}
_PLAIN |= {torch.memory_format}


class _Unknown(Exception):
    """The graph holds an object that cannot be described in full."""


class Fingerprint:
    """`digest` is None if the graph cannot be described, and so must not be cached."""

    def __init__(self, graph: fx.GraphModule) -> None:
        self._numbers: dict[fx.Node, int] = {}
        self._storages: dict[int, int] = {}
        self._shape_envs: dict[int, Any] = {}
        self._examples: dict[fx.Node, str] = {}
        self._sources: dict[str | None, str] = {}
        try:
            lines = list(self._lines(graph))
        except _Unknown:
            lines = []
        self._facts = self._facts_of_sizes()
        self.digest = digest(torch.__version__, self._facts, *lines) if lines else None

    def is_current(self) -> bool:
        """Returns whether no rule has added a guard, which a cached result would fail to add."""
        return self._facts_of_sizes() == self._facts

    def kind_of(self, node: fx.Node) -> object:
        """Returns a key that is equal for the nodes to which a rule does the same."""
        inputs = node.all_input_nodes
        # The rules of `as_strided` follow views back through the graph.
        is_local = "as_strided" not in str(node.target) and all(x.op != "get_attr" for x in inputs)
        if not (self.digest and is_local):
            return node
        examples = fx.map_arg((node.args, node.kwargs), self._examples.__getitem__)
        picks = (x for x in node.users if x.target is operator.getitem and x.users)
        used = sorted(x.args[1] for x in picks)
        return node.target, self._text(examples), self._examples[node], *used

    def _lines(self, graph: fx.GraphModule) -> Iterator[str]:
        for node in graph.graph.nodes:
            self._numbers[node], example = len(self._numbers), node.meta.get("val")
            if node.op == "get_attr":
                target = self._attribute(operator.attrgetter(node.target)(graph))
                example = example if isinstance(example, Tensor) else None
            else:
                target = "" if node.op == "placeholder" else self._text(node.target)
            self._examples[node] = text = self._text(example)
            if (trace := node.stack_trace) not in self._sources:
                self._sources[trace] = ascii(source_of(node)) if trace else ""
            arguments = self._text(node.args) + (self._text(node.kwargs) if node.kwargs else "")
            storage = self._storage_of(example)
            yield f"{node.op} {target} {arguments} {text} {storage} {self._sources[trace]}"

    def _attribute(self, value: Any) -> str:
        if isinstance(value, fx.GraphModule):
            return "{" + "\n".join(self._lines(value)) + "}"
        if not isinstance(value, Tensor) or isinstance(value, FakeTensor) or value.is_quantized:
            raise _Unknown
        return self._text(value) + hashlib.sha256(bytes_of(value).data).hexdigest()

    def _storage_of(self, example: Any) -> int | None:
        """Numbers the storages, which tell the views of one tensor from other tensors."""
        if not isinstance(example, Tensor):
            return None
        return self._storages.setdefault(example.untyped_storage()._cdata, len(self._storages))

    def _text(self, value: Any) -> str:
        kind = type(value)
        if kind is fx.Node:
            return f"%{self._numbers[value]}"
        if kind in _PLAIN:
            return ascii(value)
        if isinstance(value, tuple | list):
            items = ",".join(map(self._text, value))
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if isinstance(value, Tensor):
            if value.layout is not torch.strided or value.is_nested:
                raise _Unknown
            # A fake tensor finds its `device` by a slow dispatch.
            device = value.fake_device if isinstance(value, FakeTensor) else value.device
            sizes = self._text((*value.shape, *value.stride(), value.storage_offset()))
            return f"{value.dtype}@{device}{sizes}"
        if isinstance(value, torch._ops.OpOverload):
            is_custom = value.namespace not in ("aten", "prims")
            return f"{value._schema}{list(map(str, value.tags))}" if is_custom else str(value)
        if isinstance(value, SYMBOLIC):
            self._shape_envs[id(value.node.shape_env)] = value.node.shape_env
            return f"{kind.__name__}<{value.node.expr}>"
        return self._rare_text(value)

    def _rare_text(self, value: Any) -> str:
        if type(value) in (float, complex):
            return f"{type(value).__name__}<{struct.pack('dd', value.real, value.imag).hex()}>"
        if isinstance(value, dict):
            return f"dict{self._text(list(value.items()))}"
        if isinstance(value, slice):
            return f"slice{self._text((value.start, value.stop, value.step))}"
        if isinstance(value, torch._ops.HigherOrderOperator):
            return f"{value.namespace}::{value.name()}"
        # No rule calls such a function, so its name is all that counts.
        if isinstance(value, BuiltinFunctionType | FunctionType):
            return f"{value.__module__}:{value.__qualname__}"
        raise _Unknown

    def _facts_of_sizes(self) -> str:
        facts = [
            (env.var_to_range, env.replacements, env.divisible, env.size_like, env.axioms)
            for env in self._shape_envs.values()
        ]
        guards = [[guard.expr for guard in env.guards] for env in self._shape_envs.values()]
        return str([*map(_sorted_texts, (*(x for part in facts for x in part), *guards))])


def _sorted_texts(facts: Any) -> list[str]:
    return sorted(map(str, facts.items() if isinstance(facts, dict) else facts))
