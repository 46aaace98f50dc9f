"""The compiler's entry points: a program in, an artifact out."""

import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from refc.compiler import manifest
from refc.compiler.steps import Steps, spell
from refc.compiler.targets import build, build_reference, program_for
from refc.dialects.core.kinds import INT
from refc.dialects.func import entry_points
from refc.dialects.text import read
from refc.errors import CompileError, refuse_vmfb
from refc.iree.compile_flags import COMPILE_FLAGS
from refc.lowering.input.demote import FLOATS, INTEGERS, demote
from refc.lowering.input.evaluate_constants import BUDGET
from refc.lowering.pipeline import PHASES, prepare_to_interpret, remaining
from refc.options import TARGETS, canonical, check_input_type, extra_args_parser
from refc.runtime.artifact import ArtifactWriter


def compile_str(
    text: str | bytes,
    target_backends: Sequence[str] | None = None,
    input_type: str = "auto",
    extra_args: Sequence[str] = (),
) -> bytes:
    """Compiles MLIR text, MLIR bytecode or a portable artifact to an artifact for `refc.load`.

    The default target is `cpu`. `extra_args` are flags of `refc compile`. With
    `--compile-to`, the result is IR as UTF-8.
    """
    return _compile(text, "<string>", target_backends, input_type, extra_args)


def compile_file(
    path: str | os.PathLike[str],
    target_backends: Sequence[str] | None = None,
    input_type: str = "auto",
    extra_args: Sequence[str] = (),
) -> bytes:
    """As `compile_str`, for the program in a file."""
    try:
        contents = Path(path).read_bytes()
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None
    return _compile(contents, os.fspath(path), target_backends, input_type, extra_args)


def _compile(
    text: str | bytes,
    filename: str,
    targets: Sequence[str] | None,
    input_type: str,
    extra_args: Sequence[str],
) -> bytes:
    check_input_type(input_type)
    words = extra_args.split() if isinstance(extra_args, str) else extra_args
    flags = extra_args_parser().parse(words, COMPILE_FLAGS)
    if targets is None:
        targets = flags.target or ["cpu"]
    else:
        targets = [*([targets] if isinstance(targets, str) else targets), *(flags.target or [])]
    return compile_module(read_program(text, filename), targets, flags)


def read_program(text: str | bytes, filename: str) -> ModuleOp:
    """Text or bytecode, in any dialect and spelling that refc knows."""
    if not isinstance(text, str | bytes | bytearray | memoryview):
        raise CompileError(f"a program is text or bytes, not {type(text).__name__}")
    if isinstance(text, str):
        return read(text, filename)
    refuse_vmfb(bytes(text[:64]), CompileError, filename)
    return read(bytes(text), filename)


def compile_module(module: ModuleOp, targets: Sequence[str], flags: Namespace) -> bytes:
    """Changes `module` as it goes."""
    targets = [canonical(name, TARGETS, "target", CompileError) for name in targets]
    if not targets:
        raise CompileError(f"no target is named; choose from {', '.join(TARGETS)}")
    check_input_type(flags.input_type)
    name = module.sym_name.data if module.sym_name else None
    with Steps(module, flags) as steps:
        with steps.step("prepare"):
            _prepare(module, flags)
        compiled = [target for target in dict.fromkeys(targets) if target != "reference"]
        if flags.compile_to:
            return _ir(module, compiled or ["cpu"], flags, steps).encode()
        writer, parts = ArtifactWriter(), dict[str, Any]()
        if "reference" in targets:
            with steps.step("reference"):
                parts["reference"] = build_reference(module, writer)
        if compiled:
            steps.run(remaining(module))
        for target in compiled:
            with steps.step(f"{target} code"):
                program = program_for(target, compiled, module, flags)
                parts[target] = build(program, module, writer, steps.progress)
    in_order = {target: parts[target] | {"module": name} for target in targets}
    return writer.finish(manifest.signatures(module), in_order)


def _prepare(module: ModuleOp, flags: Namespace) -> None:
    """What comes before the pipeline, and holds for the reference target too."""
    if not entry_points(module):
        raise CompileError("the program has no public function")
    for function in entry_points(module):
        manifest.check_signature(function)
    narrower = INTEGERS if flags.demote_i64_to_i32 else {}
    if narrower := narrower | (FLOATS if flags.demote_f64_to_f32 else {}):
        demote(module, narrower)
    if flags.const_eval_budget is not None:
        module.attributes[BUDGET] = INT.encode(min(max(flags.const_eval_budget, -1), 2**62))
    if not flags.compile_to:
        prepare_to_interpret(module)


def _ir(module: ModuleOp, targets: Sequence[str], flags: Namespace, steps: Steps) -> str:
    """For `--compile-to`. Kernels are those of the first target."""
    if flags.compile_to in PHASES:
        steps.run(remaining(module, flags.compile_to))
        return spell(module, flags)
    steps.run(remaining(module))
    with steps.step(f"{targets[0]} code"):
        return spell(program_for(targets[0], targets, module, flags).kernels.module, flags)
