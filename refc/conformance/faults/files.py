"""Stores a program as `NAME.mlir`, with its arguments and its expected results in `NAME.npz`."""

import zipfile
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from refc.conformance.faults.program import Program
from refc.elements import Array, storable
from refc.errors import ArgumentError
from refc.files import all_or_none, note_read, write_atomically


def save(program: Program, path: Path) -> None:
    """Saves the program as a case for `refc check`, in exactly the text that engines are given."""
    arrays: dict[str, Any] = {
        f"{side}{n}": storable(x)
        for side, values in (("arg", program.arguments), ("out", program.expected))
        for n, x in enumerate(values)
    }
    np.savez_compressed(stored := BytesIO(), **arrays)
    # The files are committed now, so that an interrupted run keeps its findings.
    with all_or_none(at_once=True):
        write_atomically(path, program.text.encode())
        write_atomically(path.with_suffix(".npz"), stored.getvalue())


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
