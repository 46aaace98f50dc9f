"""This module builds the kernel level of a whole program, with one kernel for each executable."""

import re
from collections.abc import Callable
from itertools import islice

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


def build_kernels(
    module: ModuleOp,
    add_kernel: AddKernel,
    kernels: KernelModule,
    on_kernel: Callable[[str], object] = lambda name: None,
) -> dict[str, str]:
    """Fills `kernels`, and returns a map from each executable's name to its kernel's.

    `on_kernel` is given the name of each kernel as soon as that is final.
    """
    names = {}
    for number, executable in enumerate(op for op in module.ops if isinstance(op, flow.Executable)):
        own, earlier = executable.sym_name, len(kernels.functions)
        names[own] = own if _PLAIN_NAME.fullmatch(own) else f"dispatch_{number}"
        add_kernel(executable, names[own], kernels)
        for function in islice(kernels.functions.values(), earlier, None):
            _remove_unused(function)
        on_kernel(names[own])
    verify(kernels.module)
    return names


def _remove_unused(function: Op) -> None:
    for op in reversed(walk(function)):
        is_removable = op.is_pure or isinstance(op, kernel.Get | kernel.Load) or _only_computes(op)
        if is_removable and not op.result.uses:
            erase(op)
