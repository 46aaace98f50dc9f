"""This module reads a program in any form that refc knows, and hands it to the compiler."""

import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from refc.artifact_cache import cached_program
from refc.artifact_cache.keys import version_of
from refc.collector import collecting_seldom
from refc.errors import CompileError, refuse_lfs_pointer, refuse_vmfb
from refc.files import all_or_none, note_read
from refc.options import check_input_type, flags_from

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

_CONVERTERS = "onnx", "tosa-converter-for-tflite"  # These packages take part in reading a model.


def compile_str(
    text: str | bytes,
    target_backends: Sequence[str] | None = None,
    input_type: str = "auto",
    extra_args: Sequence[str] = (),
) -> bytes:
    """Compiles MLIR text or bytecode, a portable artifact or an ONNX model, for `refc.load`.

    The default target is `cpu`. `extra_args` are flags of `refc compile`. With
    `--compile-to`, the result is IR as UTF-8.
    """
    return _compile(lambda: text, "<string>", target_backends, input_type, extra_args)


def compile_file(
    path: str | os.PathLike[str],
    target_backends: Sequence[str] | None = None,
    input_type: str = "auto",
    extra_args: Sequence[str] = (),
) -> bytes:
    """Compiles the program in a file. The other arguments are those of `compile_str`."""
    name = os.fspath(path)
    return _compile(lambda: contents_of(name), name, target_backends, input_type, extra_args)


def contents_of(path: str) -> bytes:
    note_read(path, "program")
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None


def _compile(
    contents: Callable[[], str | bytes],
    filename: str,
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
        return compile_program(contents, filename, targets, flags)


def compile_program(
    contents: Callable[[], str | bytes], filename: str, targets: Sequence[str], flags: Namespace
) -> bytes:
    """Compiles a program in any form that refc knows, unless its artifact is in the cache.

    `contents` is a function, so that a large file's bytes are freed once it is read.
    """
    reader = ascii([filename, *map(version_of, _CONVERTERS)])
    read = partial(read_program, filename=filename, flags=flags)
    return cached_program(lambda: _as_text_or_bytes(contents()), read, reader, targets, flags)


def _as_text_or_bytes(program: object) -> str | bytes:
    if not isinstance(program, str | bytes | bytearray | memoryview):
        raise CompileError(f"a program is text or bytes, not {type(program).__name__}")
    return program if isinstance(program, str) else bytes(program)


@collecting_seldom()
def read_program(text: str | bytes, filename: str, flags: Namespace | None = None) -> "ModuleOp":
    """Reads a program in any form that refc knows. `flags` may ask for IR around the passes."""
    from refc.compiler.steps import Steps  # A warm start needs none of these.
    from refc.frontends.onnx import is_onnx, read_onnx
    from refc.lowering.pipeline import READ_PHASE, run_passes
    from refc.lowering.read.tflite.converter import is_tflite, tflite_as_tosa
    from refc.lowering.text import parse_as_written

    if isinstance(text := _as_text_or_bytes(text), bytes):
        refuse_vmfb(text[:64], CompileError, filename)
        refuse_lfs_pointer(text[:64], filename)
        text = tflite_as_tosa(text, filename) if is_tflite(text) else text
    if isinstance(text, bytes) and is_onnx(text):
        module = read_onnx(text, filename)
    else:
        module = parse_as_written(text, filename)
    if flags is None:
        list(run_passes(module, READ_PHASE))
        return module
    steps = Steps(module, flags)
    with steps.progress:
        steps.run(module, READ_PHASE)
    return module
