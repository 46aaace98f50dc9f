"""This pass lays out each weight that `encode-weights` has marked in panels of the right width.

A panel is as wide as the register tile that reads it, which a schedule or the tuner chooses. So
this is the one pass that runs after the kernels are written, as IREE materializes its encodings:

    constant : tensor<128x96xf32> {refc.encoding = "panels"}   ->   constant : tensor<3x128x32xf32>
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
from refc.lowering.stream.encode_weights import ENCODING, PANELS, Argument, sole_argument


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


def _is_encoded(constant: stream.Constant) -> bool:
    """Returns whether a constant has the mark, and no edit of the IR has given it a second use."""
    return constant.attributes.get(ENCODING) == PANELS and sole_argument(constant) is not None


def encoded_arguments(module: ModuleOp) -> dict[str, set[int]]:
    """Returns the positions at which each executable always gets a constant in panels."""
    found: dict[str, set[int]] = {}
    for op in walk(module):
        if isinstance(op, stream.CmdDispatch):
            owners = enumerate(value.owner for value in op.operands)
            own = {n for n, x in owners if isinstance(x, stream.Constant) and _is_encoded(x)}
            found[op.callee] = found.get(op.callee, own) & own
    return defaultdict(set, found)


def pack_weights(module: ModuleOp, panels: Mapping[Argument, Panels] = {}) -> None:
    """Lays out each constant as the panels that the schedule of its dispatch has asked for."""
    for op in walk(module):
        if isinstance(op, stream.Constant) and op.attributes.get(ENCODING) == PANELS:
            del op.attributes[ENCODING]
            if (argument := sole_argument(op)) and argument in panels:
                op.properties["value"] = panels[argument].pack(op.value)
