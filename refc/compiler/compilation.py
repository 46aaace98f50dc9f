"""This module takes a program that has been read to an artifact, for all the targets at once."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.cpu.building import Builder
from refc.codegen.machine import ANY_GPU
from refc.codegen.overrides import Overrides, hinted_ops
from refc.compiler import manifest
from refc.compiler.library import build_library
from refc.compiler.steps import Program, Steps, spell
from refc.compiler.switches import as_flags_say
from refc.compiler.targets import build, build_reference, processor_for, program_for, record_of
from refc.dialects.core.op import walk
from refc.dialects.iree import hal
from refc.dialects.iree.hints import Hint
from refc.elements import Array
from refc.errors import CompileError, warn
from refc.files import write_atomically
from refc.lowering.pipeline import EXPORT_PHASE, LEVELS, Pass, passes_for, passes_to_interpret
from refc.runtime.artifact import ArtifactWriter

_FEWEST_OPS_FOR_WORKERS = 200  # So many ops make many kernels, and their passes take long.


@dataclass
class Compilation:
    """One compile of one program."""

    targets: Sequence[str]
    flags: Namespace
    overrides: Overrides
    steps: Steps
    builder: Builder | None = None  # It compiles the kernels of `cpu`.

    @property
    def _compiled_targets(self) -> list[str]:
        return [target for target in self.targets if target != "reference"]

    def _mixes_targets(self, module: ModuleOp) -> bool:
        """Returns whether one call may run on several targets, since devices are bound at load.

        One target's commands then submit the work of all, so all need the same stream IR and the
        same constants. Every target can run the dispatches that are formed for a GPU.
        """
        return len(self._compiled_targets) > 1 and len(hal.device_names(module)) > 1

    def run(self, module: ModuleOp, weights: dict[str, Array]) -> bytes:
        """Returns the artifact, or the IR for `--compile-to`. Exported weights go to `weights`."""
        if "cpu" not in self.targets or self.flags.compile_to:
            return self._run(module, weights)
        with Builder(processor_for(self.flags)) as builder:
            if len(walk(module)) >= _FEWEST_OPS_FOR_WORKERS:
                builder.expect_many()
            return replace(self, builder=builder)._run(module, weights)

    def _run(self, module: ModuleOp, weights: dict[str, Array]) -> bytes:
        pipelines = {
            target: as_flags_say(passes, self.flags, weights)
            for target, passes in self._pipelines(module).items()
        }
        # The first target's preparation serves all, and reads the hints before any op is rewritten.
        preparing = [step for step in next(iter(pipelines.values())) if step.phase == "prepare"]
        self.steps.run(module, preparing)
        names, given = manifest.names(module), [(op.where, x) for op, x in hinted_ops(module)]
        rest = {
            x: [step for step in passes if step not in preparing] for x, passes in pipelines.items()
        }
        lowered = self.steps.lower(module, rest)
        if given and (compiled := [lowered[x] for x in lowered if x != "reference"]):
            _warn_of_lost_hints(given, compiled)
        return self._ir(lowered) if self.flags.compile_to else self._artifact(lowered, names)

    def _pipelines(self, module: ModuleOp) -> dict[str, list[Pass]]:
        """Returns each target's passes. The compiled targets come first."""
        flags, targets = self.flags, self._compiled_targets
        if flags.compile_to:  # Only one target's IR can be printed.
            targets = targets[:1] or ["cpu"]
        level = flags.compile_to if flags.compile_to in LEVELS else LEVELS[-1]
        is_mixed = self._mixes_targets(module)
        records = {x: ANY_GPU if is_mixed else record_of(x, flags) for x in targets}
        pipelines = {x: passes_for(record, module, level) for x, record in records.items()}
        if "reference" in self.targets and not flags.compile_to:
            pipelines["reference"] = passes_to_interpret()
        return pipelines

    def _ir(self, lowered: Mapping[str, ModuleOp]) -> bytes:
        [(target, module)] = lowered.items()
        if self.flags.compile_to == "linalg":
            self.steps.run(module, EXPORT_PHASE)
        if self.flags.compile_to not in LEVELS:
            with self.steps.step(f"{target} code", module):
                module = self._schedule(target, module).kernels.module
            self.overrides.report_unused_entries()
        return spell(module, self.flags).encode()

    def _artifact(self, lowered: Mapping[str, ModuleOp], names: dict[str, Any]) -> bytes:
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
        program = program_for(target, module, self.flags, self.overrides, may_pack, self.builder)
        if folder := self.flags.dump_kernels:
            _dump(program, Path(folder, target if len(self._compiled_targets) > 1 else ""))
        self.steps.watcher.scheduled(target, program)
        return program


def _warn_of_lost_hints(given: list[tuple[str | None, Hint]], lowered: list[ModuleOp]) -> None:
    kept = {hint for module in lowered for _, hint in hinted_ops(module)}
    for where in dict.fromkeys(where for where, hint in given if hint not in kept):
        cause = "the op has no loops of its own, as it was fused, folded away or left to the host"
        warn(f"this op's compilation_info is ignored: {cause}", where)


def _dump(program: Program, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, contents in program.listings().items():
            write_atomically(folder / name, contents)
    except OSError as error:
        raise CompileError(f"cannot write kernels to {folder}: {error.strerror}") from None
