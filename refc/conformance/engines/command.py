"""This engine runs any command that reads a program and .npy files, and writes .npy files."""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refc.conformance.engines.recipes import PROGRAM, Recipe, Step, npy_files, write_files
from refc.conformance.processes import Failure, crash
from refc.dialects.core.types import TensorType
from refc.dialects.stablehlo.tuples import leaf_types
from refc.dialects.upstream.func import entry_points
from refc.elements import Array, restored
from refc.lowering.text import parse

# This finds a compiler's diagnostic, or the status with which IREE's runtime begins its message.
_CAUSE = re.compile(r"error:|: [A-Z_]+;")


def run(words: Sequence[str], text: str, arguments: Sequence[Array]) -> list[Array]:
    """Runs the command `words` in a temporary folder.

    `{program}` stands for the program's file. A word with `{input}` or `{output}` is repeated for
    each argument or result.
    """
    dtypes = [type.element.dtype for type in declared_types(text)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_files(folder, {PROGRAM: text.encode(), **npy_files("arg", arguments)})
        execute(_filled(words, folder, len(arguments), len(dtypes)))
        return [_read(folder / f"out{n}.npy", dtype) for n, dtype in enumerate(dtypes)]


def recipe(words: Sequence[str], text: str, arguments: Sequence[Array]) -> Recipe:
    """The command runs in the recipe's folder, so the files that it names get their full paths."""
    anchored = [str(Path(word).absolute()) if os.path.isfile(word) else word for word in words]
    filled = _filled(anchored, Path(), len(arguments), len(declared_types(text)), "actual")
    return Recipe("", [Step("engine", filled)])


def declared_types(text: str) -> list[TensorType]:
    """Returns the types of the results of `@main`."""
    [main] = [function for function in entry_points(parse(text)) if function.sym_name == "main"]
    return [type for type in leaf_types(main.outputs) if isinstance(type, TensorType)]


def _filled(
    words: Sequence[str], folder: Path, inputs: int, outputs: int, output_name: str = "out"
) -> list[str]:
    files = {
        "{program}": [folder / PROGRAM],
        "{input}": [folder / f"arg{n}.npy" for n in range(inputs)],
        "{output}": [folder / f"{output_name}{n}.npy" for n in range(outputs)],
    }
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
    tool = Path(words[0]).name
    if ended.returncode < 0:
        raise crash(ended.returncode, tool, ended.stderr)
    if ended.returncode:
        lines = (ended.stderr or ended.stdout).strip().splitlines() or ["no message"]
        cause = next((line for line in lines if _CAUSE.search(line)), lines[-1]).strip()
        raise Failure(f"{tool} exits with {ended.returncode}: {cause[:400]}")
    return ended.stdout


def _read(path: Path, dtype: np.dtype[Any]) -> Array:
    try:
        return restored(np.load(path), dtype)
    except (OSError, ValueError, EOFError):
        raise Failure(f"the command did not write {path.name} as a .npy file") from None
