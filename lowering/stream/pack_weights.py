"""This pass packs constant weights into the panels that a contraction's microkernel reads.

The CPU's contraction schedule reads its right factor a panel of columns at a time, and copies
each panel into that order first. For a constant the copy can be made once, at compile time. The
schedule chooses the width, so this is the one pass that runs after the kernels are written:

    stream.async.constant : tensor<128x96xf32>    ->    ... : tensor<3x128x32xf32>
"""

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

Argument = tuple[str, int]  # This names an executable, and a position among its arguments.


class Panels(NamedTuple):
    """A factor as a strided view of a constant. Its last dimension is cut into panels."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    width: int

    def pack(self, constant: DenseAttr | WeightAttr) -> WeightAttr:
        """Gives the constant its layout. No byte moves until the artifact is written or loaded."""
        weight, factor = WeightAttr.of(constant), View(self.sizes, self.strides, self.offset)
        layout = weight.layout.viewed(factor)._replace(panel_width=self.width)
        *depth, columns = self.sizes
        shape = -(-columns // self.width), *depth, self.width
        return weight.laid_out(layout, tensor_type(shape, constant.type.element))


def _argument(constant: stream.Constant) -> Argument | None:
    """Returns the one argument that a constant is passed as. With more, packing would copy it."""
    found = {
        (use.operation.callee, use.index) if isinstance(use.operation, stream.CmdDispatch) else None
        for use in constant.result.uses
    }
    return found.pop() if len(found) == 1 else None


def constant_arguments(module: ModuleOp) -> dict[str, set[int]]:
    """Returns the positions at which each executable always gets a constant that can be packed."""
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
