"""Stores a program as `NAME.mlir`, with its arguments and its expected results in `NAME.npz`."""

import zipfile
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from refc.conformance.engines import Run
from refc.conformance.engines.recipes import PROGRAM
from refc.conformance.faults.program import Program
from refc.conformance.faults.verdict import Verdict, judge, symptom_of
from refc.elements import Array, storable
from refc.errors import ArgumentError
from refc.files import all_or_none, note_read, write_atomically
from refc.lowering.text import to_text


def text_for(program: Program, engine: Run, verdict: Verdict) -> str:
    """Returns the pretty syntax, unless the engine needs the generic one to show the symptom."""
    pretty = to_text(program.module)
    again = judge(program, lambda _, arguments: engine(pretty, arguments))
    return pretty if symptom_of(again) == symptom_of(verdict) else program.text


def save(program: Program, path: Path, text: str) -> None:
    """Saves the program, spelled as `text`, as a case for `refc check`."""
    arrays: dict[str, Any] = {
        f"{side}{n}": storable(x)
        for side, values in (("arg", program.arguments), ("out", program.expected))
        for n, x in enumerate(values)
    }
    np.savez_compressed(stored := BytesIO(), **arrays)
    # The files are committed now, so that an interrupted run keeps them.
    with all_or_none(at_once=True):
        write_atomically(path, text.encode())
        write_atomically(path.with_suffix(".npz"), stored.getvalue())


def stored_beside(program: Path) -> dict[str, tuple[list[Array], list[Array]]]:
    """Returns the arguments and the results that lie beside a program, if any, under a name.

    They are in a .npz file of its name or, for a finding's `program.mlir`, in .npy files.
    """
    if (path := program.with_suffix(".npz")).is_file():
        return {path.name: read_stored(path)}
    if program.name == PROGRAM and program.with_name("out0.npy").is_file():
        return {"its folder": (_numbered(program.parent, "arg"), _numbered(program.parent, "out"))}
    return {}


def _numbered(folder: Path, side: str) -> list[Array]:
    arrays: list[Array] = []
    while (path := folder / f"{side}{len(arrays)}.npy").is_file():
        note_read(path, "program's arrays")
        try:
            arrays.append(np.load(path))
        except (ValueError, EOFError) as error:
            raise ArgumentError(f"cannot read the array: {error}", str(path)) from None
    return arrays


def read_stored(path: Path) -> tuple[list[Array], list[Array]]:
    """Returns the arguments `arg0`, `arg1`, ... and the results `out0`, `out1`, ... of a file."""
    note_read(path, "program's arrays")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            arguments, results = (
                [arrays[f"{side}{n}"] for n in range(sum(key.startswith(side) for key in arrays))]
                for side in ("arg", "out")
            )
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ArgumentError(f"cannot read the arrays: {error}", str(path)) from None
    return arguments, results
