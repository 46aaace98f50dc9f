"""The compiler's entry points: a program in, an artifact out."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.overrides import Overrides
from refc.compiler import manifest
from refc.compiler.hints import HintTracker
from refc.compiler.library import build_library
from refc.compiler.steps import Steps, Watcher, spell
from refc.compiler.switches import as_flags_say, overrides_for
from refc.compiler.targets import build, build_reference, program_for, record_of
from refc.dialects.core.collector import collecting_seldom
from refc.elements import Array
from refc.errors import ArgumentError, CompileError, refuse_vmfb
from refc.files import all_or_none, note_read
from refc.lowering.input.extract_weights import named_keys
from refc.lowering.pipeline import (
    LEVELS,
    READ_PHASE,
    Pass,
    passes_for,
    passes_to_interpret,
)
from refc.lowering.read.tflite.converter import is_tflite, tflite_as_tosa
from refc.lowering.text import parse, parse_as_written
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
    return _compile(
        partial(read_program, text, "<string>"), target_backends, input_type, extra_args
    )


def compile_file(
    path: str | os.PathLike[str],
    target_backends: Sequence[str] | None = None,
    input_type: str = "auto",
    extra_args: Sequence[str] = (),
) -> bytes:
    """As `compile_str`, for the program in a file."""
    name = os.fspath(path)
    return _compile(
        lambda flags: read_program(contents_of(name), name, flags),
        target_backends,
        input_type,
        extra_args,
    )


def contents_of(path: str) -> bytes:
    note_read(path, "program")
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None


def _compile(
    # This is a function, so that a large file's bytes are freed once it is read.
    read_module: Callable[[Namespace], ModuleOp],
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
        return compile_module(read_module(flags), targets, flags)


def flags_from(extra_args: Sequence[str]) -> Namespace:
    words = extra_args.split() if isinstance(extra_args, str) else extra_args
    return extra_args_parser().parse(words, COMPILE_FLAGS)


@collecting_seldom()
def read_program(text: str | bytes, filename: str, flags: Namespace | None = None) -> ModuleOp:
    """Reads a program in any form that refc knows. `flags` may ask for IR around the passes."""
    if not isinstance(text, str | bytes | bytearray | memoryview):
        raise CompileError(f"a program is text or bytes, not {type(text).__name__}")
    if not isinstance(text, str):
        refuse_vmfb(bytes(text[:64]), CompileError, filename)
        text = tflite_as_tosa(bytes(text), filename) if is_tflite(text) else bytes(text)
    if flags is None:
        return parse(text, filename)
    module = parse_as_written(text, filename)
    steps = Steps(module, flags)
    with steps.progress:
        steps.run(module, READ_PHASE)
    return module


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
    overrides, hints = overrides or overrides_for(flags), HintTracker(module)
    with all_or_none(), Steps(module, flags, [hints, watcher or Watcher()]) as steps:
        declare_files(flags)
        with steps.step("check", module):
            manifest.check_signatures(module)
        names = manifest.names(module)
        with _exporting_weights(module, flags) as weights:
            pipelines = _pipelines(module, targets, flags)
            lowered = steps.lower(
                module, {name: as_flags_say(x, flags, weights) for name, x in pipelines.items()}
            )
            if flags.compile_to:
                output = _ir(next(iter(lowered)), module, flags, steps, overrides).encode()
            else:
                output = _artifact(targets, lowered, names, flags, steps, overrides)
        if targets != ["reference"]:
            hints.warn_of_lost_hints({lowered[x] for x in lowered if x != "reference"})
        return output


def _pipelines(module: ModuleOp, targets: Sequence[str], flags: Namespace) -> dict[str, list[Pass]]:
    """Returns the passes for each target. The first compiled target comes first."""
    compiled = _compiled(targets)
    if flags.compile_to:  # Only one target's IR can be printed.
        target = compiled[0] if compiled else "cpu"
        level = flags.compile_to if flags.compile_to in LEVELS else LEVELS[-1]
        return {target: passes_for(record_of(target, flags), module, level)}
    pipelines = {target: passes_for(record_of(target, flags), module) for target in compiled}
    if "reference" in targets:
        pipelines["reference"] = passes_to_interpret()
    return pipelines


@contextmanager
def _exporting_weights(module: ModuleOp, flags: Namespace) -> Iterator[dict[str, Array]]:
    """Gives a place for the extracted weights, and writes them if the compile succeeds."""
    weights: dict[str, Array] = {}
    if not flags.export_parameters:
        yield weights
        return
    _, path = scope_and_path(flags.export_parameters)
    _require_unneeded(path, named_keys(module))
    yield weights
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


def _compiled(targets: Iterable[str]) -> list[str]:
    return [target for target in targets if target != "reference"]


def _artifact(
    targets: Sequence[str],
    lowered: Mapping[str, ModuleOp],
    names: dict[str, Any],
    flags: Namespace,
    steps: Steps,
    overrides: Overrides,
) -> bytes:
    writer, parts = ArtifactWriter(), dict[str, Any]()
    for target, module in lowered.items():
        with steps.step(f"{target} code", module):
            if target == "reference":
                parts[target] = build_reference(module, writer)
                continue
            program = program_for(target, _compiled(targets), module, flags, overrides)
            for watcher in steps.watchers:
                watcher.scheduled(target, program)
            parts[target] = build(program, module, writer, steps)
    overrides.report_unused_entries()
    if flags.static_library and "cpu" in targets:
        with steps.step("static library", lowered["cpu"]):
            build_library(lowered["cpu"], flags, steps, replace(overrides, is_quiet=True))
    # No pass that depends on the target changes a signature, so one module speaks for all.
    signatures = manifest.signatures(next(iter(lowered.values())))
    return writer.finish(signatures, {target: parts[target] | names for target in targets})


def _ir(target: str, module: ModuleOp, flags: Namespace, steps: Steps, overrides: Overrides) -> str:
    """Returns the text that `--compile-to` asks for."""
    if flags.compile_to in LEVELS:
        return spell(module, flags)
    with steps.step(f"{target} code", module):
        program = program_for(target, [target], module, flags, overrides)
        for watcher in steps.watchers:
            watcher.scheduled(target, program)
        overrides.report_unused_entries()
        return spell(program.kernels.module, flags)
