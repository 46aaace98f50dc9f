"""Compiles stream IR again with other schedule choices, and loads the result to be timed."""

from argparse import Namespace
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.choices import Choices
from refc.codegen.cpu.target import CpuProgram
from refc.codegen.gpu.target import GpuProgram
from refc.codegen.overrides import Overrides
from refc.codegen.tuning_file import Entry
from refc.compiler.steps import Steps
from refc.compiler.targets import artifact_for, program_for
from refc.lowering.text import to_text
from refc.profiling.timing import Inputs, Timed
from refc.runtime.parameters import Sources


class Scheduled(NamedTuple):
    module: ModuleOp
    program: CpuProgram | GpuProgram
    chosen: dict[str, Choices]

    @property
    def code(self) -> str:
        """Returns the kernel IR as text, which tells whether two candidates are really the same."""
        return to_text(self.program.kernels.module)


class Setting(NamedTuple):
    """Holds what every candidate is compiled and run with."""

    target: str
    device: str
    flags: Namespace
    parameters: Sources

    def schedule(self, module: ModuleOp, entries: Sequence[Entry]) -> Scheduled:
        overrides = Overrides(entries, self.flags.disable, is_quiet=True)
        program = program_for(self.target, module, self.flags, overrides)
        return Scheduled(module, program, overrides.chosen)

    def load(self, scheduled: Scheduled, inputs: Inputs, function: str | None = None) -> Timed:
        module, program, _ = scheduled
        steps = Steps(module, self.flags, shows_progress=False)
        artifact = artifact_for(self.target, program, module, steps)
        return Timed(artifact, inputs, function, self.device, self.parameters)
