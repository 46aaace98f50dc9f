"""This package stands in for `iree.compiler`."""

# mypy: implicit-reexport
# ruff: noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

from refc.iree.compiler.tools import (
    DEFAULT_TESTING_BACKENDS,
    DEFAULT_TESTING_DRIVER,
    CompilerOptions,
    CompilerToolError,
    InputType,
    OutputFormat,
    compile_file,
    compile_str,
    query_available_targets,
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in ("tf", "tflite"):
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        return import_module(f"{__name__}.{name}")
