"""This module goes from a target's name to its record, its kernels and its part of an artifact."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from refc.abi.processors import Processor
from refc.codegen.cpu.building import Builder
from refc.codegen.cpu.processor import resolve_processor
from refc.codegen.cpu.target import CpuProgram, cpu_for
from refc.codegen.gpu.target import GpuProgram, emitter_of
from refc.codegen.overrides import Overrides
from refc.compiler import manifest
from refc.compiler.steps import Program, Steps
from refc.dialects.iree import hal
from refc.lowering.pipeline import PASSES
from refc.lowering.target import Target
from refc.lowering.text import to_text_and_blobs
from refc.runtime.artifact import ArtifactWriter


def processor_for(flags: Namespace) -> Processor:
    return resolve_processor(flags.target_triple, flags.target_cpu, flags.target_cpu_features)


def record_of(target: str, flags: Namespace) -> Target:
    """Returns what a compiled target has. The schedules for it ask the same record."""
    if target != "cpu":
        return emitter_of(target).GPU
    cpu = cpu_for(processor_for(flags))
    multiplies_bf16 = any(dot.left == "bf16" for dot in cpu.dots)
    return replace(cpu, rounds_activations=flags.round_activations and multiplies_bf16)


def build_reference(module: ModuleOp, writer: ArtifactWriter) -> dict[str, Any]:
    """Returns the reference target's part of the manifest. Its code is the IR, as text."""
    text, blobs = to_text_and_blobs(module)
    return {
        "ir": writer.add_blob(text.encode()),
        "blobs": list(map(writer.add_blob, blobs)),
        "devices": hal.device_names(module),
        "signatures": manifest.signatures(module),
        "globals": manifest.variables(module, writer),
    }


def program_for(
    target: str,
    module: ModuleOp,
    flags: Namespace,
    overrides: Overrides,
    may_pack: bool = True,
    builder: Builder | None = None,
) -> Program:
    """Schedules the kernels of a module of stream IR. With `may_pack`, weights may be packed."""
    if target == "cpu":
        return CpuProgram(module, processor_for(flags), overrides, may_pack, builder)
    return GpuProgram(module, target, flags.demote_i64_to_i32, overrides)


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


def artifact_for(target: str, program: Program, module: ModuleOp, steps: Steps) -> bytes:
    """Returns an artifact of one target, for a tool that has scheduled the kernels itself."""
    writer = ArtifactWriter()
    parts = {target: build(program, module, writer, steps)}
    return writer.finish(manifest.signatures(module), parts)
