"""This pass lets flow IR in which `fuse-bands` has joined layers be compiled for a GPU.

A GPU has no cache that holds a band of rows, so each layer becomes a dispatch again:

    %y = flow.dispatch @contract_0(%x, %k, %l)   ->   %a = flow.dispatch @contract_1(%x, %k)
                                                      %y = flow.dispatch @contract_2(%a, %l)
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import flow
from refc.lowering.flow.unfuse_attention import form_again


def unfuse_bands(module: ModuleOp) -> None:
    """Splits each dispatch that `fuse-bands` has formed into its layers."""
    executables = (op for op in module.ops if isinstance(op, flow.Executable))
    form_again(module, [op for op in executables if op.kind is flow.DispatchKind.BANDS])
