"""This package is the compiler's driver, which takes a module of IR and gives an artifact."""

from argparse import Namespace
from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.overrides import Overrides
from refc.collector import collecting_seldom
from refc.compiler import manifest
from refc.compiler.compilation import Compilation
from refc.compiler.exported_weights import exporting_weights
from refc.compiler.steps import Steps, Watcher
from refc.compiler.switches import overrides_for
from refc.errors import CompileError
from refc.files import all_or_none
from refc.options import TARGETS, check_input_type, flags_from, target_named
from refc.options.files import declare_files

__all__ = ["compile_module", "flags_from"]


@collecting_seldom()
def compile_module(
    module: ModuleOp,
    targets: Sequence[str],
    flags: Namespace,
    overrides: Overrides | None = None,
    watcher: Watcher | None = None,
) -> bytes:
    """Compiles `module`, and changes it on the way. The default `overrides` are the flags'."""
    targets = list(dict.fromkeys(map(target_named, targets)))
    if not targets:
        raise CompileError(f"no target is named; choose from {', '.join(TARGETS)}")
    check_input_type(flags.input_type)
    overrides = overrides or overrides_for(flags)
    with all_or_none(), Steps(module, flags, watcher) as steps:
        declare_files(flags)
        with steps.step("check", module):
            manifest.check_signatures(module)
        with exporting_weights(module, flags) as weights:
            return Compilation(targets, flags, overrides, steps).run(module, weights)
