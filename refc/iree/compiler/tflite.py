"""`iree.compiler.tflite`."""

import os
from pathlib import Path
from typing import Any

from refc.dialects.reading.tflite import has_converter as is_available
from refc.dialects.reading.tflite import tflite_as_tosa
from refc.errors import Error
from refc.iree.compiler.importing import compile_imported
from refc.iree.compiler.tools import DEFAULT_TESTING_BACKENDS, CompilerToolError

__all__ = ["DEFAULT_TESTING_BACKENDS", "compile_file", "compile_str", "is_available"]


def compile_str(input_bytes: bytes, **options: Any) -> bytes | None:
    return _compile(input_bytes, "<string>", options)


def compile_file(fb_path: str | os.PathLike[str], **options: Any) -> bytes | None:
    try:
        model = Path(fb_path).read_bytes()
    except OSError as error:
        raise CompilerToolError(f"cannot read {fb_path}: {error.strerror}") from None
    return _compile(model, os.fspath(fb_path), options)


def _compile(model: bytes, filename: str, options: dict[str, Any]) -> bytes | None:
    for key in ("input_arrays", "output_arrays"):
        if options.pop(key, None):
            raise CompilerToolError(f"refc compiles a whole TFLite model, and takes no {key}")
    try:
        text = tflite_as_tosa(model, filename)
    except Error as error:
        raise CompilerToolError(error.message, error.location) from None
    return compile_imported(text, **options)
