"""This pass lets flow IR in which `merge-siblings` has joined products be compiled for a GPU.

A GPU's workgroups do not take turns at several products, so each becomes a dispatch again:

    %q, %k = flow.dispatch @contract_0(%x, %a, %b)   ->   %q = flow.dispatch @contract_1(%x, %a)
                                                          %k = flow.dispatch @contract_2(%x, %b)
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import flow
from refc.lowering.flow.unfuse_attention import form_again


def split_siblings(module: ModuleOp) -> None:
    """Gives each product that `merge-siblings` has merged a dispatch again."""
    executables = (op for op in module.ops if isinstance(op, flow.Executable))
    form_again(module, [op for op in executables if op.kind is flow.DispatchKind.SIBLINGS])
