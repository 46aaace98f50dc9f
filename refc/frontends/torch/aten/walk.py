"""Lowers a graph by walking it in order, and applying the rule of each node."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves
from xdsl.dialects.builtin import ModuleOp

from refc.dialects.core.types import I64, tensor_type
from refc.errors import CompileError
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Unsupported
from refc.frontends.torch.aten.boundary import (
    as_array,
    attribute,
    new_argument,
    require_plain,
    with_shared_sizes,
)
from refc.frontends.torch.aten.dtypes import element_type
from refc.frontends.torch.aten.registry import RULES, Call, examples_of, is_empty, rule_for
from refc.frontends.torch.aten.symbols import Symbols
from refc.frontends.torch.sources import position_of, source_of
from refc.frontends.torch.tensors import SYMBOLIC

_KEY_STEP = 0x9E3779B97F4A7C15  # This is 2^64 over the golden ratio, so no two ops' keys are near.


class Lowered(NamedTuple):
    module: ModuleOp
    takes_seed: bool  # This says whether `main` takes a seed as its last argument.


def lower(graph: fx.GraphModule, *, takes_seed: bool = True) -> Lowered:
    """Lowers a graph to a `main` with an argument for each placeholder and a result for each leaf.

    A number is a scalar of i64, f64 or i1. Without `takes_seed`, the program seeds itself.
    """
    program = xp.Program()
    with program.writing():
        inputs = graph.graph.find_nodes(op="placeholder")
        first = next((x for x in graph.graph.nodes if x.stack_trace), graph.graph.output_node())
        program.locate(*position_of(first))
        try:
            arguments = [new_argument(node.meta["val"]) for node in inputs]
        except Unsupported as cause:
            raise CompileError(f"an input {cause}", source_of(first)) from None
        keys = _Keys(takes_seed)
        walk = _Walk(Symbols(), keys.new)
        results = walk.run(graph, with_shared_sizes(walk.symbols, inputs, arguments))
        values = [as_array(x).value for x in results]
        return Lowered(program.finish(values), keys.seed is not None)


def why_not(node: fx.Node) -> str | None:
    """Returns why the node cannot be lowered, or None. Its rule is tried on a scratch program.

    It also objects if eager mode may choose another valid result, which `lower` does not mind.
    """
    if node.op != "call_function" or node.target is operator.getitem:
        return None
    symbols = Symbols()
    walk = _Walk(symbols, lambda: xp.asarray(0, I64), _StandIns(symbols), may_fall_back=True)
    with (program := xp.Program()).writing():
        try:
            walk.evaluate(node)
            program.finish([])
        except Unsupported as cause:
            return f"{_name(node)} {cause}"
        # This comes from the verifier, or from a graph that the node runs.
        except CompileError as error:
            return f"{_name(node)} cannot be lowered: {error.message}"
    return None


class _StandIns(dict[fx.Node, Any]):
    """Makes up a value of the right type for any node."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols

    def __missing__(self, node: fx.Node) -> Any:
        if node.op == "get_attr" and not isinstance(node.meta.get("val"), Tensor):
            return attribute(node)
        example = node.meta["val"]
        require_plain(example)
        is_tensor = isinstance(example, Tensor)
        numbers = [*example.shape, example.storage_offset()] if is_tensor else [example]
        for number in (x for x in numbers if isinstance(x, SYMBOLIC)):
            for symbol in number.node.expr.free_symbols:
                self._symbols.assume(symbol, new_argument(0 if symbol.is_integer else 0.0))
        if not is_tensor:
            return self._symbols.value_of(example)
        return new_argument(example).with_shape(self._symbols.shape_of(example))


@dataclass
class _Walk:
    symbols: Symbols
    new_key: Callable[[], Array]
    values: dict[fx.Node, Any] = field(default_factory=dict)
    may_fall_back: bool = False

    def run(self, graph: fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
        self.values.update(zip(graph.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in graph.graph.nodes:
            if node.op in ("placeholder", "output"):
                continue
            if node.stack_trace:
                xp.current().locate(*position_of(node))
            try:
                self.values[node] = self.evaluate(node)
            except Unsupported as cause:
                raise CompileError(f"{_name(node)} {cause}", source_of(node)) from None
        return [self._given(x) for x in tree_leaves(graph.graph.output_node().args)]

    def inline(self, graph: fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
        inner = replace(self, symbols=self.symbols.copy(), values={})
        for node, value in zip(graph.graph.find_nodes(op="placeholder"), arguments, strict=True):
            inner.symbols.learn_from(node.meta.get("val"), value)
        return inner.run(graph, arguments)

    def _given(self, argument: Any) -> Any:
        return fx.node.map_arg(argument, self.values.__getitem__)

    def evaluate(self, node: fx.Node) -> Any:
        example = node.meta.get("val")
        if node.op == "get_attr":
            return attribute(node)
        args, kwargs = self._given(node.args), self._given(node.kwargs)
        if node.target is operator.getitem:
            return self._conformed(args[0][args[1]], example)
        if node.target not in RULES and _is_arithmetic(node):
            return self.symbols.value_of(example)
        if (rule := rule_for(node.target)) is None:
            raise Unsupported("has no rule")
        call = Call(self, node, examples_of(node))
        for result in call.examples:
            require_plain(result)
        # No rule needs to handle results that are all empty.
        is_plain = isinstance(node.target, torch._ops.OpOverload)
        if is_plain and call.examples and all(map(self._is_certainly_empty, call.examples)):
            return call.zeros()[0] if isinstance(example, Tensor) else call.zeros()
        return self._conformed(rule.apply(call, node.target, args, kwargs), example)

    def _is_certainly_empty(self, x: Any) -> bool:
        return isinstance(x, Tensor) and is_empty(x) and all(map(self.symbols.knows, x.shape))

    def _conformed(self, result: Any, example: Any) -> Any:
        """Gives a result the dtype and the formulas for its sizes that PyTorch has worked out."""
        if isinstance(example, list | tuple):
            return [self._conformed(*pair) for pair in zip(result, example, strict=True)]
        if result is None or not isinstance(example, Tensor):
            self.symbols.learn_from(example, result)
            return self.symbols.value_of(example) if isinstance(example, SYMBOLIC) else result
        if result.rank == example.ndim:
            self.symbols.learn_from(example, result)
        converted = result.to(element_type(example.dtype))
        return converted.with_shape(self.symbols.shape_of(example))


def _name(node: fx.Node) -> str:
    return str(node.target).removesuffix(".default")


def _is_arithmetic(node: fx.Node) -> bool:
    """Returns whether the node computes a number from numbers, so that its formula says all."""
    if not isinstance(node.meta.get("val"), (*SYMBOLIC, int, float)):
        return False
    is_op = isinstance(node.target, torch._ops.OperatorBase)
    return not is_op or str(node.target).startswith("aten.sym_")


class _Keys:
    """Makes a key for each random op, from a seed that is added when the first one asks."""

    def __init__(self, takes_seed: bool) -> None:
        self._takes_seed, self._steps = takes_seed, count(step=_KEY_STEP)
        self._main = xp.current().block
        self.seed: Array | None = None

    def new(self) -> Array:
        if not self._takes_seed:
            return xp.fresh_key()
        if self.seed is None:
            self.seed = Array(self._main.insert_arg(tensor_type((), I64), len(self._main.args)), ())
        return self.seed + next(self._steps)
