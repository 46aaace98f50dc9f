"""This engine runs IREE on the CPU, through the two tools that its Python packages install."""

import math
import tempfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import numpy as np

from refc.conformance.engines.command import declared_types, execute
from refc.conformance.processes import Failure
from refc.elements import Array, bits_of, describe, raw

_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
)


def run(flags: Sequence[str], text: str, arguments: Sequence[Array]) -> list[Array]:
    """Compiles the program with these further `flags` for `iree-compile`, and runs it."""
    compiler = import_module("iree.compiler.tools.binaries").find_tool("iree-compile")
    runner = Path(import_module("iree._runtime.libs").library_path) / "iree-run-module"
    types = declared_types(text)
    dtypes, shapes = [t.element.dtype for t in types], [[n or 0 for n in t.shape] for t in types]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "program.mlir").write_text(text, "utf-8")
        execute([compiler, "program.mlir", "-o", "program.vmfb", *_FLAGS, *flags], folder)
        words = [str(runner), "--module=program.vmfb", "--device=local-sync", "--function=main"]
        for n, x in enumerate(arguments):
            (folder / f"arg{n}.bin").write_bytes(_packed(x))
            words.append(f"--input={_spelled(x)}" + (f"=@arg{n}.bin" if x.size else ""))
        execute([*words, *(f"--output=@out{n}.bin" for n in range(len(dtypes)))], folder)
        # Only the printed results show dynamic sizes, while only the files have every bit.
        if any(None in type.shape for type in types):
            printed = execute([*words, "--output_max_element_count=0"], folder)
            shapes = [_shape(line) for line in printed.splitlines() if "=" in line]
        if len(shapes) != len(dtypes):
            raise Failure(f"gives {len(shapes)} results, not {len(dtypes)}")
        files = [(folder / f"out{n}.bin").read_bytes() for n in range(len(dtypes))]
    return list(map(_array, files, shapes, dtypes))


def _spelled(array: Array) -> str:
    """Spells an array's type for IREE, which has no signs and its own names for complex types."""
    spelling = describe(array.shape, array.dtype).replace("ui", "i")
    return spelling.replace("complex<f32>", "cf64").replace("complex<f64>", "cf128")


def _shape(printed: str) -> list[int]:
    return [int(size) for size in printed.partition("=")[0].split("x") if size.isdecimal()]


def _stored_bits(dtype: np.dtype[np.generic]) -> int:
    """Returns an element's width in IREE, which packs sub-byte types but not booleans."""
    return 8 if dtype.kind == "b" else bits_of(dtype)


def _packed(array: Array) -> bytes:
    if (width := _stored_bits(array.dtype)) >= 8:
        return array.tobytes()
    bits = np.unpackbits(raw(array).reshape(-1, 1), axis=1, count=width, bitorder="little")
    return np.packbits(bits, bitorder="little").tobytes()


def _array(contents: bytes, shape: list[int], dtype: np.dtype[np.generic]) -> Array:
    count, width = math.prod(shape), _stored_bits(dtype)
    if len(contents) != math.ceil(count * width / 8):
        raise Failure(f"gives {len(contents)} bytes for {describe(tuple(shape), dtype)}")
    if width < 8:
        packed = np.frombuffer(contents, np.uint8)
        bits = np.unpackbits(packed, count=count * width, bitorder="little")
        contents = np.packbits(bits.reshape(count, width), axis=1, bitorder="little").tobytes()
    return np.frombuffer(contents, dtype).reshape(shape)
