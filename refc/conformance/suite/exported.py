"""Writes and reads the suite as plain files: a folder for each case, and one list of them all."""

import json
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from refc.codegen.machine import ANY_GPU
from refc.conformance.suite.case import Case, Tolerance
from refc.conformance.suite.program import Program
from refc.elements import DTYPES, NAMES, Array, restored, storable
from refc.errors import ArgumentError
from refc.files import all_or_none, note_read, write_atomically
from refc.inputs import read_program
from refc.lowering.pipeline import EXPORT_PHASE, passes_for, run_passes
from refc.lowering.text import to_text

LIST = "suite.json"
_VERSION = 1
_PROGRAM = "program.mlir"


def export(cases: Iterable[Case], root: Path, level: str) -> None:
    """Writes the cases at a level of IR. At `input`, they are the StableHLO that engines get."""
    root.mkdir(parents=True, exist_ok=True)
    with all_or_none():
        entries = [_write(case, root, level) for case in cases]
        listing = {"version": _VERSION, "level": level, "cases": entries}
        write_atomically(root / LIST, json.dumps(listing, indent=1).encode(), within=root)


def _write(case: Case, root: Path, level: str) -> dict[str, Any]:
    # Not every file system takes `<` in a name.
    relative = "/".join((case.op, case.name.partition("/")[2].replace("/", ".")))
    relative = relative.replace("<", "-").replace(">", "")
    folder, text = root / relative, Program([case]).text
    if level != "input":
        module = read_program(text, case.name)
        # Every target can run the dispatches that are formed for a GPU.
        list(run_passes(module, passes_for(ANY_GPU, module, level)))
        list(run_passes(module, EXPORT_PHASE if level == "linalg" else ()))
        text = to_text(module)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / _PROGRAM, text.encode(), within=root)
    for side, arrays in (("arg", case.arguments), ("out", case.expected)):
        for n, array in enumerate(arrays):
            np.save(contents := BytesIO(), storable(array))
            write_atomically(folder / f"{side}{n}.npy", contents.getvalue(), within=root)
    return {
        "folder": relative,
        **{key: getattr(case, key) for key in ("op", "dtype", "corner", "variant")},
        "arguments": [NAMES[x.dtype] for x in case.arguments],
        "results": [NAMES[x.dtype] for x in case.expected],
        **case.tolerance._asdict(),
    }


def read(root: Path) -> list[Case]:
    note_read(root / LIST, "suite")
    try:
        listing = json.loads((root / LIST).read_bytes())
        if listing["version"] != _VERSION:
            raise ValueError(f"its version is {listing['version']}, and refc reads {_VERSION}")
        return [_case(root / entry["folder"], entry) for entry in listing["cases"]]
    except (ValueError, KeyError, TypeError, EOFError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ArgumentError(f"cannot read the exported suite: {cause}", str(root / LIST)) from None


def _case(folder: Path, entry: dict[str, Any]) -> Case:
    def arrays(side: str, dtypes: Sequence[str]) -> Iterator[Array]:
        for n, dtype in enumerate(dtypes):
            yield restored(np.load(folder / f"{side}{n}.npy"), DTYPES[dtype])

    if not (program := (folder / _PROGRAM).read_text("utf-8-sig")):
        raise ValueError(f"{folder / _PROGRAM} is empty")
    op, dtype, corner, variant = (str(entry[key]) for key in ("op", "dtype", "corner", "variant"))
    given, wanted = list(arrays("arg", entry["arguments"])), list(arrays("out", entry["results"]))
    tolerance = Tolerance(float(entry["rtol"]), float(entry["atol"]), bool(entry["signed_zeros"]))
    return Case(op, dtype, corner, variant, given, wanted, tolerance, program=program)
