"""The compiler's entry points: a program in, an artifact out."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.overrides import Overrides
from refc.compiler import manifest
from refc.compiler.library import build_library
from refc.compiler.steps import Steps, Watcher, spell
from refc.compiler.switches import enabled, following_hints, overrides_for
from refc.compiler.targets import build, build_reference, program_for
from refc.dialects.core.collector import collecting_seldom
from refc.dialects.core.kinds import INT
from refc.dialects.upstream.func import entry_points
from refc.errors import ArgumentError, CompileError, refuse_vmfb
from refc.files import all_or_none, note_read
from refc.lowering.input.box_scalars import box_scalars
from refc.lowering.input.demote import FLOATS, INTEGERS, demote
from refc.lowering.input.evaluate_constants import BUDGET
from refc.lowering.input.extract_weights import extract_weights, named_keys
from refc.lowering.pipeline import PHASES, prepare_to_interpret, remaining
from refc.lowering.read.tflite.converter import is_tflite, tflite_as_tosa
from refc.lowering.text import read
from refc.options import TARGETS, check_input_type, extra_args_parser, target_named
from refc.options.files import declare_files, scope_and_path
from refc.options.iree_flags import COMPILE_FLAGS
from refc.runtime import safetensors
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
    return _compile(lambda: read_program(text, "<string>"), target_backends, input_type, extra_args)


def compile_file(
    path: str | os.PathLike[str],
    target_backends: Sequence[str] | None = None,
    input_type: str = "auto",
    extra_args: Sequence[str] = (),
) -> bytes:
    """As `compile_str`, for the program in a file."""
    name = os.fspath(path)
    return _compile(
        lambda: read_program(contents_of(name), name), target_backends, input_type, extra_args
    )


def contents_of(path: str) -> bytes:
    note_read(path, "program")
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None


def _compile(
    read_module: Callable[[], ModuleOp],  # so that a large file's bytes are freed once it is read
    targets: Sequence[str] | None,
    input_type: str,
    extra_args: Sequence[str],
) -> bytes:
    check_input_type(input_type)
    flags = flags_from(extra_args)
    if targets is None:
        targets = flags.target or ["cpu"]
    else:
        targets = [*([targets] if isinstance(targets, str) else targets), *(flags.target or [])]
    with all_or_none():
        return compile_module(read_module(), targets, flags)


def flags_from(extra_args: Sequence[str]) -> Namespace:
    words = extra_args.split() if isinstance(extra_args, str) else extra_args
    return extra_args_parser().parse(words, COMPILE_FLAGS)


@collecting_seldom()
def read_program(text: str | bytes, filename: str) -> ModuleOp:
    """Text or bytecode, in any dialect and spelling that refc knows."""
    if not isinstance(text, str | bytes | bytearray | memoryview):
        raise CompileError(f"a program is text or bytes, not {type(text).__name__}")
    if isinstance(text, str):
        return read(text, filename)
    refuse_vmfb(bytes(text[:64]), CompileError, filename)
    if is_tflite(text):
        return read(tflite_as_tosa(bytes(text), filename), filename)
    return read(bytes(text), filename)


@collecting_seldom()
def compile_module(
    module: ModuleOp,
    targets: Sequence[str],
    flags: Namespace,
    overrides: Overrides | None = None,
    watcher: Watcher | None = None,
) -> bytes:
    """Changes `module` as it goes. By default, `overrides` is what the flags say."""
    targets = list(map(target_named, targets))
    if not targets:
        raise CompileError(f"no target is named; choose from {', '.join(TARGETS)}")
    check_input_type(flags.input_type)
    overrides = overrides or overrides_for(flags)
    hints = following_hints(module) if _compiled(targets) else nullcontext()
    with all_or_none(), hints, Steps(module, flags, watcher) as steps:
        declare_files(flags)
        with steps.step("prepare"):
            _prepare(module, flags)
        with _exporting_weights(module, flags):
            if flags.compile_to:
                return _ir(module, targets, flags, steps, overrides).encode()
            return _artifact(module, targets, flags, steps, overrides)


def _prepare(module: ModuleOp, flags: Namespace) -> None:
    """What comes before the pipeline, and holds for the reference target too."""
    if not entry_points(module):
        raise CompileError("the program has no public function")
    box_scalars(module)
    for function in entry_points(module):
        manifest.check_signature(function)
    narrower = INTEGERS if flags.demote_i64_to_i32 else {}
    if narrower := narrower | (FLOATS if flags.demote_f64_to_f32 else {}):
        demote(module, narrower)
    if flags.const_eval_budget is not None:
        module.attributes[BUDGET] = INT.encode(min(max(flags.const_eval_budget, -1), 2**62))


@contextmanager
def _exporting_weights(module: ModuleOp, flags: Namespace) -> Iterator[None]:
    """They leave the module at once, but are written only if the compile succeeds."""
    if not flags.export_parameters:
        yield
        return
    scope, path = scope_and_path(flags.export_parameters)
    _require_unneeded(path, named_keys(module))
    weights = extract_weights(module, scope, flags.export_parameters_minimum_size)
    yield
    safetensors.write(Path(path), weights)


def _require_unneeded(path: str, keys: set[str]) -> None:
    """A program whose weights were exported before has none left to put in their place."""
    if keys and os.path.isfile(path):
        with suppress(ArgumentError):  # what is no safetensors file holds none
            for key in sorted(
                keys & safetensors.Tensors(path, what="exported parameters").entries.keys()
            ):
                cause = f'this file holds the parameter "{key}", which the program needs'
                raise CompileError(f"{cause}; export to another file", path)


def _compiled(targets: Sequence[str]) -> list[str]:
    return [target for target in dict.fromkeys(targets) if target != "reference"]


def _artifact(
    module: ModuleOp, targets: Sequence[str], flags: Namespace, steps: Steps, overrides: Overrides
) -> bytes:
    names, compiled = manifest.names(module), _compiled(targets)
    writer, parts = ArtifactWriter(), dict[str, Any]()
    with steps.step("prepare to interpret"):
        prepare_to_interpret(module)
    if "reference" in targets:
        with steps.step("reference"):
            parts["reference"] = build_reference(module, writer)
    if compiled:
        steps.run(enabled(remaining(module, for_cpu=compiled == ["cpu"]), flags))
    for target in compiled:
        with steps.step(f"{target} code"):
            program = program_for(target, compiled, module, flags, overrides)
            steps.watcher.scheduled(target, program)
            parts[target] = build(program, module, writer, steps.progress)
    overrides.report_unused_entries()
    if flags.static_library and "cpu" in targets:
        with steps.step("static library"):
            build_library(module, flags, steps.progress, replace(overrides, is_quiet=True))
    return writer.finish(manifest.signatures(module), {x: parts[x] | names for x in targets})


def _ir(
    module: ModuleOp, targets: Sequence[str], flags: Namespace, steps: Steps, overrides: Overrides
) -> str:
    """For `--compile-to`. Kernels are those of the first compiled target."""
    compiled = _compiled(targets) or ["cpu"]
    last_phase = flags.compile_to if flags.compile_to in PHASES else PHASES[-1]
    steps.run(enabled(remaining(module, last_phase, for_cpu=compiled == ["cpu"]), flags))
    if flags.compile_to in PHASES:
        return spell(module, flags)
    with steps.step(f"{compiled[0]} code"):
        program = program_for(compiled[0], compiled, module, flags, overrides)
        steps.watcher.scheduled(compiled[0], program)
        overrides.report_unused_entries()
        return spell(program.kernels.module, flags)
