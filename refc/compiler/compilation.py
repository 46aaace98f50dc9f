"""This module takes a program that has been read to an artifact, for all the targets at once."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.machine import ANY_GPU
from refc.codegen.overrides import Overrides
from refc.compiler import manifest
from refc.compiler.library import build_library
from refc.compiler.steps import Program, Steps, spell
from refc.compiler.switches import as_flags_say
from refc.compiler.targets import build, build_reference, program_for, record_of
from refc.dialects.iree import hal
from refc.elements import Array
from refc.errors import CompileError
from refc.files import write_atomically
from refc.lowering.pipeline import LEVELS, passes_for, passes_to_interpret
from refc.runtime.artifact import ArtifactWriter


@dataclass
class Compilation:
    """One compile. `lower` comes first, and then `ir` or `artifact` takes what it returns."""

    targets: Sequence[str]
    flags: Namespace
    overrides: Overrides
    steps: Steps

    @property
    def _compiled_targets(self) -> list[str]:
        return [target for target in self.targets if target != "reference"]

    def _mixes_targets(self, module: ModuleOp) -> bool:
        """Returns whether one call may run on several targets, since devices are bound at load.

        One target's commands then submit the work of all, so all need the same stream IR and the
        same constants. Every target can run the dispatches that are formed for a GPU.
        """
        return len(self._compiled_targets) > 1 and len(hal.device_names(module)) > 1

    def lower(self, module: ModuleOp, weights: dict[str, Array]) -> dict[str, ModuleOp]:
        """Returns each target's module. The first compiled target comes first, with `module`."""
        flags, targets = self.flags, self._compiled_targets
        if flags.compile_to:  # Only one target's IR can be printed.
            targets = targets[:1] or ["cpu"]
        level = flags.compile_to if flags.compile_to in LEVELS else LEVELS[-1]
        is_mixed = self._mixes_targets(module)
        records = {x: ANY_GPU if is_mixed else record_of(x, flags) for x in targets}
        pipelines = {x: passes_for(record, module, level) for x, record in records.items()}
        if "reference" in self.targets and not flags.compile_to:
            pipelines["reference"] = passes_to_interpret()
        configured = {x: as_flags_say(passes, flags, weights) for x, passes in pipelines.items()}
        return self.steps.lower(module, configured)

    def ir(self, lowered: Mapping[str, ModuleOp]) -> bytes:
        """Returns the text that `--compile-to` asks for."""
        [(target, module)] = lowered.items()
        if self.flags.compile_to not in LEVELS:
            with self.steps.step(f"{target} code", module):
                module = self._schedule(target, module).kernels.module
            self.overrides.report_unused_entries()
        return spell(module, self.flags).encode()

    def artifact(self, lowered: Mapping[str, ModuleOp], names: dict[str, Any]) -> bytes:
        """Returns the artifact. `names` is the result of `manifest.names`."""
        writer, parts, steps = ArtifactWriter(), dict[str, Any](), self.steps
        for target, module in lowered.items():
            with steps.step(f"{target} code", module):
                if target == "reference":
                    parts[target] = build_reference(module, writer)
                else:
                    parts[target] = build(self._schedule(target, module), module, writer, steps)
        self.overrides.report_unused_entries()
        if self.flags.static_library and "cpu" in lowered:
            with steps.step("static library", lowered["cpu"]):
                quiet = replace(self.overrides, is_quiet=True)
                build_library(lowered["cpu"], self.flags, steps, quiet)
        # No pass that depends on the target changes a signature, so one module speaks for all.
        signatures = manifest.signatures(next(iter(lowered.values())))
        return writer.finish(signatures, {x: parts[x] | names for x in self.targets})

    def _schedule(self, target: str, module: ModuleOp) -> Program:
        may_pack = not self._mixes_targets(module)
        program = program_for(target, module, self.flags, self.overrides, may_pack)
        if folder := self.flags.dump_kernels:
            _dump(program, Path(folder, target if len(self._compiled_targets) > 1 else ""))
        for watcher in self.steps.watchers:
            watcher.scheduled(target, program)
        return program


def _dump(program: Program, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, contents in program.listings().items():
            write_atomically(folder / name, contents)
    except OSError as error:
        raise CompileError(f"cannot write kernels to {folder}: {error.strerror}") from None
