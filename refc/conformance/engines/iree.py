"""IREE on the CPU, through the two tools that its Python packages install."""

import tempfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import numpy as np

from refc.conformance.engines.command import declared_results, execute
from refc.conformance.processes import Failure
from refc.elements import Array, describe

_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
)


def run(flags: Sequence[str], text: str, arguments: Sequence[Array]) -> list[Array]:
    """`flags` are for `iree-compile`."""
    compiler = import_module("iree.compiler.tools.binaries").find_tool("iree-compile")
    runner = Path(import_module("iree._runtime.libs").library_path) / "iree-run-module"
    dtypes = declared_results(text)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "program.mlir").write_text(text, "utf-8")
        execute([compiler, "program.mlir", "-o", "program.vmfb", *_FLAGS, *flags], folder)
        words = [str(runner), "--module=program.vmfb", "--device=local-sync", "--function=main"]
        for n, x in enumerate(arguments):
            (folder / f"arg{n}.bin").write_bytes(x.tobytes())
            words.append(f"--input={_spelled(x)}" + f"=@arg{n}.bin" * bool(x.size))
        # Only what it prints has the shapes, and only the files have every bit.
        printed = execute([*words, "--output_max_element_count=0"], folder)
        execute([*words, *(f"--output=@out{n}.bin" for n in range(len(dtypes)))], folder)
        shapes = [_shape(line) for line in printed.splitlines() if "=" in line]
        if len(shapes) != len(dtypes):
            raise Failure(f"gives {len(shapes)} results, not {len(dtypes)}")
        files = [(folder / f"out{n}.bin").read_bytes() for n in range(len(dtypes))]
    return list(map(_array, files, shapes, dtypes))


def _spelled(array: Array) -> str:
    """IREE's buffers have no signs, and a name of their own for complex numbers."""
    spelling = describe(array.shape, array.dtype).replace("ui", "i")
    return spelling.replace("complex<f32>", "cf64").replace("complex<f64>", "cf128")


def _shape(printed: str) -> list[int]:
    return [int(size) for size in printed.partition("=")[0].split("x") if size.isdecimal()]


def _array(contents: bytes, shape: list[int], dtype: np.dtype[np.generic]) -> Array:
    try:
        return np.frombuffer(contents, dtype).reshape(shape)
    except ValueError:
        raise Failure(f"gives {len(contents)} bytes for {describe(tuple(shape), dtype)}") from None
