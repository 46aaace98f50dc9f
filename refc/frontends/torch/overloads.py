"""Finds PyTorch's ops by the short names that rules and decompositions give."""

from collections.abc import Iterator
from typing import Any

import torch


def overloads(name: str) -> Iterator[Any]:
    """Yields the ops that a name stands for: `sum` is each functional overload of `aten.sum`.

    A name that this version of PyTorch lacks stands for none.
    """
    space, _, rest = name.partition(".")
    if space not in ("prims", "higher_order"):
        space, rest = "aten", name
    name, _, overload = rest.partition(".")
    packet = getattr(getattr(torch.ops, space), name, None)
    if space == "higher_order" or packet is None:
        yield from [] if packet is None else [packet]
        return
    for each in packet.overloads():
        op = getattr(packet, each)
        if each == overload or not (overload or op._schema.is_mutable or _is_composite(op)):
            yield op


def _is_composite(op: Any) -> bool:
    """Returns whether the op never reaches a graph: it is only TorchScript's, or calls others."""
    name, key = op.name(), "CompositeImplicitAutograd"
    has_kernel = torch._C._dispatch_has_kernel(name)
    return not has_kernel or bool(torch._C._dispatch_has_kernel_for_dispatch_key(name, key))
