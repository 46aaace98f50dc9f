"""This package writes the C library and header that `--static-library` asks for."""

from argparse import Namespace
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.cpu.target import CpuProgram
from refc.codegen.overrides import Overrides
from refc.compiler.library.linking import write_library
from refc.compiler.steps import Steps
from refc.compiler.targets import artifact_for, processor_for
from refc.errors import ArgumentError, CompileError
from refc.runtime.artifact import Artifact
from refc.runtime.parameters import from_flags


def build_library(module: ModuleOp, flags: Namespace, steps: Steps, overrides: Overrides) -> None:
    """Compiles stream IR to an artifact whose code is left as bitcode, and links that."""
    processor = processor_for(flags)
    program = CpuProgram(module, processor._replace(output="bitcode"), overrides)
    contents = artifact_for("cpu", program, module, steps)
    try:
        artifact = Artifact(contents, from_flags(flags.parameters or []))
        write_library(artifact, processor, Path(flags.static_library))
    except ArgumentError as error:  # A parameter is missing or unfit.
        raise CompileError(error.message, error.location) from None
