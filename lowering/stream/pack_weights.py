"""Constant weights, packed once into the panels that a contraction's tiles read."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import stream
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import walk
from refc.dialects.core.types import tensor_type
from refc.dialects.iree.parameters import WeightAttr
from refc.host.layouts import View

Argument = tuple[str, int]  # the name of an executable, and a position among its arguments


class Panels(NamedTuple):
    """A factor's loops over a constant's elements. The last is cut into panels of `width`."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    width: int

    def pack(self, constant: DenseAttr | WeightAttr) -> WeightAttr:
        """Nothing moves until the artifact is written or, for a parameter, loaded."""
        weight, factor = WeightAttr.of(constant), View(self.sizes, self.strides, self.offset)
        layout = weight.layout.viewed(factor)._replace(panel_width=self.width)
        *depth, columns = self.sizes
        shape = -(-columns // self.width), *depth, self.width
        return weight.laid_out(layout, tensor_type(shape, constant.type.element))


def _argument(constant: stream.Constant) -> Argument | None:
    """The one argument that it is ever passed as. Packing any other would store it twice."""
    found = {
        (use.operation.callee, use.index) if isinstance(use.operation, stream.CmdDispatch) else None
        for use in constant.result.uses
    }
    return found.pop() if len(found) == 1 else None


def constant_arguments(module: ModuleOp) -> dict[str, set[int]]:
    """For each executable, the arguments that are always constants of its own."""
    found: dict[str, set[int]] = {}
    for op in walk(module):
        if isinstance(op, stream.CmdDispatch):
            owners = enumerate(value.owner for value in op.operands)
            own = {n for n, x in owners if isinstance(x, stream.Constant) and _argument(x)}
            found[op.callee] = found.get(op.callee, own) & own
    return defaultdict(set, found)


def pack_weights(module: ModuleOp, panels: Mapping[Argument, Panels] = {}) -> None:
    """Lays out each constant as the panels that the schedule of its dispatch has asked for."""
    for op in walk(module):
        if isinstance(op, stream.Constant) and (argument := _argument(op)) and argument in panels:
            op.properties["value"] = panels[argument].pack(op.value)
