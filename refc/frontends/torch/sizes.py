"""The numbers that a graph computes from the dynamic sizes of its inputs."""

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, fx

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_SIZE = torch.ops.aten.sym_size.int
_LOWERED = (_SIZE, operator.add, operator.sub, operator.mul, operator.floordiv)


class Sizes:
    """Rewrites a graph so that refc sees which sizes are equal, and torch-mlir can lower the rest.

    It lacks most functions of numbers, as in `length ** -0.5`. Their values become more inputs.
    """

    def __init__(self, graph: fx.Graph) -> None:
        inputs = graph.find_nodes(op="placeholder")
        self._homes = _homes_of_symbols(inputs)
        self._formulas: list[Any] = []
        self._evaluated = lru_cache(1024)(self._evaluate)
        self.is_dynamic = any(isinstance(x.meta.get("val"), _SYMBOLIC) for x in graph.nodes)
        self.is_dynamic |= bool(self._homes)
        for node in reversed(list(graph.nodes)):
            if not isinstance(value := node.meta.get("val"), _SYMBOLIC):
                continue
            position, dimension = self._homes.get(value.node.expr, (0, None))
            is_lowered = node.op == "placeholder" or node.target in _LOWERED
            if node.users and dimension is not None:
                with graph.inserting_after(inputs[-1]):
                    _replace(node, graph.call_function(_SIZE, (inputs[position], dimension)))
            elif (
                node.users and not is_lowered and value.node.expr.free_symbols <= self._homes.keys()
            ):
                with graph.inserting_after(inputs[-1]):
                    inputs.append(graph.placeholder(node.name))
                _replace(node, inputs[-1])
                self._formulas.append((value.node.expr, value.node.pytype))
            if not node.users and node.op != "placeholder":
                graph.erase_node(node)

    def more_inputs(self, inputs: Sequence[Any]) -> Sequence[Any]:
        if not self._formulas:
            return ()
        homes = self._homes.values()
        return self._evaluated(*(inputs[n] if d is None else inputs[n].shape[d] for n, d in homes))

    def _evaluate(self, *sizes: int) -> list[Any]:
        values = dict(zip(self._homes, sizes, strict=True))
        return [type(formula.subs(values)) for formula, type in self._formulas]


def _homes_of_symbols(inputs: Sequence[fx.Node]) -> dict[Any, tuple[int, int | None]]:
    """For each symbol, an input and the dimension that has it. Without one, the input is it."""
    homes: dict[Any, tuple[int, int | None]] = {}
    for position, node in enumerate(inputs):
        value = node.meta["val"]
        for d, size in enumerate(value.shape) if isinstance(value, Tensor) else [(None, value)]:
            is_symbol = isinstance(size, torch.SymInt) and size.node.expr.is_Symbol
            if is_symbol and homes.get(size.node.expr, (0, None))[1] is None:
                homes[size.node.expr] = position, d
    return homes


def _replace(old: fx.Node, new: fx.Node) -> None:
    new.meta["val"] = old.meta["val"]
    old.replace_all_uses_with(new)
