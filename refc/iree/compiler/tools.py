"""Stands in for `iree.compiler.tools`: `compile_str` and `compile_file`, with IREE's keywords."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any, Self

from refc import inputs
from refc.errors import CompileError, Error
from refc.files import AnyPath, all_or_none, claim, write_atomically
from refc.options import TARGETS

DEFAULT_TESTING_BACKENDS = ["llvm-cpu"]
DEFAULT_TESTING_DRIVER = "local-task"


class CompilerToolError(CompileError):
    """A compile failed."""


class _BadOption(CompilerToolError, ValueError):
    pass


class _Choice(StrEnum):
    @classmethod
    def parse(cls, spec: str) -> Self:
        """Returns the member with this name, in upper or lower case."""
        if (name := spec.upper().replace("-", "_")) not in cls.__members__:
            raise _BadOption(f"unknown {cls.__name__} '{spec}'; choose from {', '.join(cls)}")
        return cls[name]


class InputType(_Choice):
    NONE = "none"
    AUTO = "auto"
    STABLEHLO = "stablehlo"
    STABLEHLO_XLA = "stablehlo_xla"
    MHLO = "mhlo"
    MHLO_LEGACY = "mhlo_legacy"
    XLA = "xla"
    XLA_LEGACY = "xla_legacy"
    TOSA = "tosa"
    TFLITE = "tflite"
    LINALG = "linalg"
    TM_TENSOR = "tm_tensor"
    TORCH = "torch"
    ONNX = "onnx"


class OutputFormat(_Choice):
    FLATBUFFER_BINARY = "flatbuffer-binary"
    FLATBUFFER_TEXT = "flatbuffer-text"
    MLIR_TEXT = "mlir-text"


@dataclass
class CompilerOptions:
    output_file: AnyPath | None = None
    target_backends: Sequence[str] | None = ()
    input_type: str = InputType.AUTO
    output_format: str = OutputFormat.FLATBUFFER_BINARY
    extra_args: Sequence[str] = ()
    output_mlir_debuginfo: bool = True
    output_generic_mlir: bool = False
    # The rest have no effect in refc.
    optimize: bool = True
    extended_diagnostics: bool = False
    strip_debug_ops: bool = False
    strip_source_map: bool = False
    strip_symbols: bool = False
    crash_reproducer_path: str | None = None
    enable_tflite_bindings: bool = False
    enable_benchmark: bool = False

    def __post_init__(self) -> None:
        self.input_type = InputType.parse(self.input_type)
        self.output_format = OutputFormat.parse(self.output_format)

    def flags(self) -> list[str]:
        extra_args = self.extra_args
        return [
            f"--iree-input-type={self.input_type}",
            f"--iree-vm-bytecode-module-output-format={self.output_format}",
            f"--mlir-print-debuginfo={self.output_mlir_debuginfo}",
            f"--mlir-print-op-generic={self.output_generic_mlir}",
            *(extra_args.split() if isinstance(extra_args, str) else extra_args),
        ]


def compile_str(input_str: str | bytes, **options: Any) -> bytes | None:
    """Returns the artifact, or None if it went to `output_file`. See `CompilerOptions`."""
    return _compile(partial(inputs.compile_str, input_str), CompilerOptions(**options))


def compile_file(input_file: AnyPath, **options: Any) -> bytes | None:
    """Works like `compile_str`, for the program in a file."""
    return _compile(partial(inputs.compile_file, input_file), CompilerOptions(**options))


def _compile(compile: Callable[..., bytes], options: CompilerOptions) -> bytes | None:
    with as_tool_errors(), all_or_none():
        if options.output_file:
            claim(options.output_file, "output")
        product = compile(options.target_backends or None, extra_args=options.flags())
        return delivered(product, options.output_file)


# These keywords of IREE's importers control, or save the IR of, steps that refc does not take.
_IGNORED = {
    *("import_extra_args", "import_type", "saved_model_tags", "use_tosa"),
    *("save_temp_tf_input", "save_temp_tfl_input", "save_temp_mid_level_input"),
}


def compile_imported(
    text: str,
    *,
    import_only: bool = False,
    save_temp_iree_input: AnyPath | None = None,
    **options: Any,
) -> bytes | None:
    """Compiles the imported `text`, or with `import_only` delivers the text itself."""
    if save_temp_iree_input:
        delivered(text.encode(), save_temp_iree_input)
    if import_only:
        return delivered(text.encode(), options.get("output_file"))
    return compile_str(text, **{key: x for key, x in options.items() if key not in _IGNORED})


def delivered(product: bytes, path: AnyPath | None) -> bytes | None:
    """Writes the product to `path`, or returns it if there is no path."""
    if not path:
        return product
    try:
        write_atomically(Path(path), product)
    except OSError as error:
        raise CompilerToolError(f"cannot write {path}: {error.strerror}") from None
    return None


@contextmanager
def as_tool_errors() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise CompilerToolError(error.message, error.location) from None


def query_available_targets() -> list[str]:
    return sorted(name for target, others in TARGETS.items() for name in (target, *others))
