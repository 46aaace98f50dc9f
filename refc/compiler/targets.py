"""Builds each target's part of an artifact."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.cpu.choice import chosen
from refc.codegen.cpu.target import CpuProgram, cpu_for
from refc.codegen.gpu.target import GpuProgram, emitter_of
from refc.codegen.overrides import Overrides
from refc.compiler import manifest
from refc.compiler.steps import Program, Steps
from refc.dialects.iree import hal
from refc.errors import CompileError
from refc.files import write_atomically
from refc.lowering.pipeline import PASSES
from refc.lowering.target import Target
from refc.lowering.text import to_text_and_blobs
from refc.runtime.artifact import ArtifactWriter


def record_of(target: str, flags: Namespace) -> Target:
    """Returns what a compiled target has. The schedules for it ask the same record."""
    if target == "cpu":
        return cpu_for(chosen(flags.target_triple, flags.target_cpu, flags.target_cpu_features))
    return emitter_of(target).GPU


def build_reference(module: ModuleOp, writer: ArtifactWriter) -> dict[str, Any]:
    text, blobs = to_text_and_blobs(module)
    return {
        "ir": writer.add_blob(text.encode()),
        "blobs": list(map(writer.add_blob, blobs)),
        "devices": hal.device_names(module),
        "signatures": manifest.signatures(module),
        "globals": manifest.variables(module, writer),
    }


def program_for(
    target: str, targets: Sequence[str], module: ModuleOp, flags: Namespace, overrides: Overrides
) -> Program:
    """The kernels of a module of stream IR, for one of the compiled `targets`."""
    program: Program
    if target == "cpu":
        processor = chosen(flags.target_triple, flags.target_cpu, flags.target_cpu_features)
        program = CpuProgram(module, processor, overrides)
    else:
        program = GpuProgram(module, target, flags.demote_i64_to_i32, overrides)
    if flags.dump_kernels:
        _dump(program.listings(), Path(flags.dump_kernels, target if len(targets) > 1 else ""))
    return program


def build(
    program: Program, module: ModuleOp, writer: ArtifactWriter, steps: Steps
) -> dict[str, Any]:
    """Returns a compiled target's part of the manifest, and adds its blobs to `writer`."""
    if isinstance(program, CpuProgram) and program.panels:
        module = module.clone()  # The tuner and `--static-library` schedule the original again.
        steps.run(module, [PASSES["pack-weights"].with_options(panels=program.panels)])
    built = program.build(
        module, writer.add_blob, lambda names: steps.progress.track("kernel", names, len(names))
    )
    return built | {"globals": manifest.variables(module, writer)}


def _dump(listings: dict[str, bytes], folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, contents in listings.items():
            write_atomically(folder / name, contents)
    except OSError as error:
        raise CompileError(f"cannot write kernels to {folder}: {error.strerror}") from None
