"""torch-mlir often reads a uint8 as signed. So a graph computes on them as int16."""

import operator

import torch
from torch import fx
from torch.utils._pytree import tree_map

aten = torch.ops.aten
_TAGS = {torch.Tag.pointwise, torch.Tag.reduction}
_UNTAGGED = (aten.cumsum.default, aten.sort.default, aten.topk.default)


def widen_bytes(graph: fx.Graph) -> None:
    for node in list(graph.nodes):
        computes = node.target in _UNTAGGED or _TAGS & {*getattr(node.target, "tags", ())}
        if not (computes and (operands := list(filter(_holds_bytes, node.all_input_nodes)))):
            continue
        with graph.inserting_before(node):
            for operand in operands:
                node.replace_input_with(operand, _converted(operand, torch.int16))
        if node.kwargs.get("dtype"):
            continue
        parts = [user for user in node.users if user.target is operator.getitem]
        for result in filter(_holds_bytes, parts or [node]):
            users = list(result.users)
            with graph.inserting_after(result):
                narrowed = _converted(result, torch.uint8)
            for user in users:
                user.replace_input_with(result, narrowed)
            _declare_widened(result)
        if parts:
            _declare_widened(node)


def _holds_bytes(node: fx.Node) -> bool:
    return getattr(node.meta.get("val"), "dtype", None) is torch.uint8


def _converted(node: fx.Node, dtype: torch.dtype) -> fx.Node:
    converted = node.graph.call_function(aten._to_copy.default, (node,), {"dtype": dtype})
    converted.meta["val"] = node.meta["val"].to(dtype)
    return converted


def _declare_widened(node: fx.Node) -> None:
    node.meta.pop("tensor_meta", None)
    node.meta["val"] = tree_map(
        lambda x: x.short() if x.dtype is torch.uint8 else x, node.meta["val"]
    )
