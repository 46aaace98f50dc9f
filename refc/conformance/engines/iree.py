"""This engine runs IREE on the CPU, through the two tools that its Python packages install."""

import math
import re
import tempfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import numpy as np

from refc.conformance.engines.command import declared_types, execute
from refc.conformance.engines.recipes import PROGRAM, Recipe, Step, npy_files, write_files
from refc.conformance.processes import Failure
from refc.dialects.core.types import TensorType
from refc.elements import Array, describe, packed, packed_size, storable, unpacked

_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
)
# IREE leaves these functions of f64 to the C library, which only the system's linker brings in.
_FUNCTIONS = re.compile(r"chlo\.|math\.|complex|sine|\.tan|atan2|cbrt|power|remainder|remf|fft|rng")
_WITH_C_LIBRARY = "--iree-llvmcpu-link-embedded=false"
_MODULE = "program.vmfb"


def compile_command(flags: Sequence[str], text: str) -> list[str]:
    """Returns the command that compiles `text`, but for its input and its output."""
    compiler = import_module("iree.compiler.tools.binaries").find_tool("iree-compile")
    is_chosen = any(flag.startswith(_WITH_C_LIBRARY.partition("=")[0]) for flag in flags)
    needs_library = "f64" in text and _FUNCTIONS.search(text) and not is_chosen
    return [compiler, *_FLAGS, *[_WITH_C_LIBRARY] * bool(needs_library), *flags]


def _commands(
    flags: Sequence[str], text: str, arguments: Sequence[Array], function: str = "main"
) -> tuple[list[str], list[str], dict[str, bytes]]:
    """Returns the commands that compile and run, and the inputs that a .npy file cannot hold."""
    runner = Path(import_module("iree._runtime.libs").library_path) / "iree-run-module"
    words, files = (
        [str(runner), f"--module={_MODULE}", "--device=local-sync", f"--function={function}"],
        {},
    )
    for n, x in enumerate(arguments):
        if storable(x).dtype == x.dtype:
            words.append(f"--input=@arg{n}.npy")
        else:
            files[f"arg{n}.bin"] = packed(x).tobytes()
            words.append(f"--input={_spelled(x)}" + (f"=@arg{n}.bin" if x.size else ""))
    return [*compile_command(flags, text), PROGRAM, "-o", _MODULE], words, files


def run(
    flags: Sequence[str],
    text: str,
    arguments: Sequence[Array],
    types: Sequence[TensorType] = (),
    function: str = "main",
) -> list[Array]:
    """Compiles the program with these further `flags` for `iree-compile`, and runs it.

    `types` are those of the results. Without them, the text is read for those of `@main`.
    """
    compiling, running, files = _commands(flags, text, arguments, function)
    types = types or declared_types(text)
    dtypes, shapes = [t.element.dtype for t in types], [[n or 0 for n in t.shape] for t in types]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_files(folder, {PROGRAM: text.encode(), **npy_files("arg", arguments), **files})
        execute(compiling, folder)
        execute([*running, *(f"--output=@out{n}.bin" for n in range(len(dtypes)))], folder)
        # Only the printed results show dynamic sizes, while only the files have every bit.
        if any(None in type.shape for type in types):
            printed = execute([*running, "--output_max_element_count=0"], folder)
            shapes = [_shape(line) for line in printed.splitlines() if "=" in line]
        if len(shapes) != len(dtypes):
            raise Failure(f"gives {len(shapes)} results, not {len(dtypes)}")
        outputs = [(folder / f"out{n}.bin").read_bytes() for n in range(len(dtypes))]
    return list(map(_array, outputs, shapes, dtypes))


def recipe(flags: Sequence[str], text: str, arguments: Sequence[Array]) -> Recipe:
    compiling, running, files = _commands(flags, text, arguments)
    lines = execute([compiling[0], "--version"]).splitlines()
    version = next((line.strip() for line in lines if "version" in line), "IREE")
    return Recipe(version, [Step("compiler", compiling), Step("runtime", running)], files)


def _spelled(array: Array) -> str:
    """Spells an array's type for IREE, whose integers have no signs."""
    return describe(array.shape, array.dtype).replace("ui", "i")


def _shape(printed: str) -> list[int]:
    return [int(size) for size in printed.partition("=")[0].split("x") if size.isdecimal()]


def _array(contents: bytes, shape: list[int], dtype: np.dtype[np.generic]) -> Array:
    if len(contents) != packed_size(math.prod(shape), dtype):
        raise Failure(f"gives {len(contents)} bytes for {describe(tuple(shape), dtype)}")
    return unpacked(np.frombuffer(contents, np.uint8), shape, dtype)
