"""This engine runs any command that reads a program and .npy files, and writes .npy files."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refc.conformance.processes import Failure, crash
from refc.dialects.core.types import TensorType
from refc.dialects.stablehlo.tuples import leaf_types
from refc.dialects.upstream.func import entry_points
from refc.elements import Array, restored, storable
from refc.lowering.text import parse


def run(words: Sequence[str], text: str, arguments: Sequence[Array]) -> list[Array]:
    """Runs the command `words` in a temporary folder.

    `{program}` stands for the program's file. A word with `{input}` or `{output}` is repeated for
    each argument or result.
    """
    dtypes = [type.element.dtype for type in declared_types(text)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        program = folder / "program.mlir"
        inputs = [folder / f"arg{n}.npy" for n in range(len(arguments))]
        outputs = [folder / f"out{n}.npy" for n in range(len(dtypes))]
        program.write_text(text, "utf-8")
        for path, argument in zip(inputs, arguments, strict=True):
            np.save(path, storable(argument))
        execute(_filled(words, {"{program}": [program], "{input}": inputs, "{output}": outputs}))
        return list(map(_read, outputs, dtypes))


def declared_types(text: str) -> list[TensorType]:
    """Returns the types of the results of `@main`."""
    [main] = [function for function in entry_points(parse(text)) if function.sym_name == "main"]
    return [type for type in leaf_types(main.outputs) if isinstance(type, TensorType)]


def _filled(words: Sequence[str], files: Mapping[str, Sequence[Path]]) -> list[str]:
    if not any(mark in word for word in words for mark in files):
        words = [*words, *files]
    for mark, paths in files.items():
        words = [
            word.replace(mark, str(path))
            for word in words
            for path in (paths if mark in word else [None])
        ]
    return list(words)


def execute(words: Sequence[str], folder: Path | None = None) -> str:
    """Runs a command and returns what it prints, or raises `Failure`."""
    ended = subprocess.run(
        words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    if ended.returncode < 0:
        raise crash(ended.returncode)
    if ended.returncode:
        lines = (ended.stderr or ended.stdout).strip().splitlines() or ["no message"]
        cause = next((line for line in lines if "error:" in line), lines[-1]).strip()
        raise Failure(f"{Path(words[0]).name} exits with {ended.returncode}: {cause[:400]}")
    return ended.stdout


def _read(path: Path, dtype: np.dtype[Any]) -> Array:
    try:
        return restored(np.load(path), dtype)
    except (OSError, ValueError, EOFError):
        raise Failure(f"the command did not write {path.name} as a .npy file") from None
