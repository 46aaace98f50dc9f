"""`--static-library`."""

from argparse import Namespace
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.cpu.choice import chosen
from refc.codegen.cpu.target import CpuProgram
from refc.codegen.overrides import Overrides
from refc.compiler import manifest
from refc.compiler.library.linking import write_library
from refc.compiler.steps import Steps
from refc.compiler.targets import build
from refc.errors import ArgumentError, CompileError
from refc.runtime.artifact import Artifact, ArtifactWriter
from refc.runtime.parameters import from_flags


def build_library(module: ModuleOp, flags: Namespace, steps: Steps, overrides: Overrides) -> None:
    """From stream IR, by way of an artifact whose code is left as bitcode to be linked."""
    processor = chosen(flags.target_triple, flags.target_cpu, flags.target_cpu_features)
    program = CpuProgram(module, processor._replace(output="bitcode"), overrides)
    writer = ArtifactWriter()
    parts = {"cpu": build(program, module, writer, steps)}
    contents = writer.finish(manifest.signatures(module), parts)
    try:
        artifact = Artifact(contents, from_flags(flags.parameters or []))
        write_library(artifact, processor, Path(flags.static_library))
    except ArgumentError as error:  # about a parameter
        raise CompileError(error.message, error.location) from None
