"""Stands in for `iree.compiler.tflite`."""

import os
from typing import Any

from refc.inputs import contents_of
from refc.iree.compiler.tools import (
    DEFAULT_TESTING_BACKENDS,
    CompilerToolError,
    as_tool_errors,
    compile_imported,
)
from refc.lowering.read.tflite.converter import has_converter as is_available
from refc.lowering.read.tflite.converter import tflite_as_tosa

__all__ = ["DEFAULT_TESTING_BACKENDS", "compile_file", "compile_str", "is_available"]


def compile_str(input_bytes: bytes, **options: Any) -> bytes | None:
    return _compile(input_bytes, "<string>", options)


def compile_file(fb_path: str | os.PathLike[str], **options: Any) -> bytes | None:
    with as_tool_errors():
        model = contents_of(name := os.fspath(fb_path))
    return _compile(model, name, options)


def _compile(model: bytes, filename: str, options: dict[str, Any]) -> bytes | None:
    for key in ("input_arrays", "output_arrays"):
        if options.pop(key, None):
            raise CompilerToolError(f"refc compiles a whole TFLite model, and takes no {key}")
    with as_tool_errors():
        text = tflite_as_tosa(model, filename)
    return compile_imported(text, **options)
