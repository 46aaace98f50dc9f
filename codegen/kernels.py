"""This module builds the kernel level of a whole program, with one kernel for each executable."""

import re
from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.builder import KernelModule
from refc.dialects import flow, kernel
from refc.dialects.core.op import Op, walk
from refc.dialects.core.verifier import verify
from refc.lowering.rewriting import erase

# Such a function adds the kernel for an executable to a module, under a name.
AddKernel = Callable[[flow.Executable, str, KernelModule], None]

# Names from the IR do not reach generated code, unless they are plainly our own.
_PLAIN_NAME = re.compile(r"(map|reduce|contract|scatter|sort|fft|matrices|sequence)_[0-9]{1,9}")


def _only_computes(op: Op) -> bool:
    """Returns whether the op is a call that gives one number, and can reach no memory."""
    if not isinstance(op, kernel.Call) or len(op.results) != 1:
        return False
    return not any(isinstance(type, kernel.PointerType) for type in op.operand_types)


def build_kernels(module: ModuleOp, add_kernel: AddKernel, kernels: KernelModule) -> dict[str, str]:
    """Fills `kernels`, and returns a map from each executable's name to its kernel's."""
    names = {}
    for number, executable in enumerate(op for op in module.ops if isinstance(op, flow.Executable)):
        own = executable.sym_name
        names[own] = own if _PLAIN_NAME.fullmatch(own) else f"dispatch_{number}"
        add_kernel(executable, names[own], kernels)
    for op in reversed(walk(kernels.module)):
        is_removable = op.is_pure or isinstance(op, kernel.Get | kernel.Load) or _only_computes(op)
        if is_removable and not op.result.uses:
            erase(op)
    verify(kernels.module)
    return names
