"""A recipe says how to run a program with an engine's own tools, in a folder and without refc.

The folder holds `program.mlir` and the arguments `arg0.npy`, `arg1.npy` and so on.
"""

import sys
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from refc.elements import Array, storable

PROGRAM = "program.mlir"


class Step(NamedTuple):
    # A step of the stage "engine" both compiles and runs.
    stage: Literal["compiler", "runtime", "engine"]
    words: Sequence[str]


class Recipe(NamedTuple):
    version: str
    steps: Sequence[Step]
    files: Mapping[str, bytes] = {}  # The steps read these too.


def npy_files(side: str, arrays: Sequence[Array]) -> dict[str, bytes]:
    """Returns the contents of `arg0.npy`, `arg1.npy` and so on, if `side` is `arg`."""

    def contents(array: Array) -> bytes:
        np.save(file := BytesIO(), storable(array))
        return file.getvalue()

    return {f"{side}{n}.npy": contents(array) for n, array in enumerate(arrays)}


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, contents in files.items():
        (folder / name).write_bytes(contents)


def script(definitions: str, arguments: Sequence[Array], call: str) -> dict[str, bytes]:
    """Returns `run.py`, which reads the folder into `text` and `arguments` and then runs `call`."""

    def loaded(n: int, x: Array) -> str:
        view = f".view(ml_dtypes.{x.dtype.name})" if storable(x).dtype != x.dtype else ""
        return f'np.load("arg{n}.npy"){view}'

    lines = [
        f"{definitions}\n",
        "import sys\nimport ml_dtypes\nimport numpy as np\n",
        f'text = open("{PROGRAM}", encoding="utf-8").read()',
        f"arguments = [{', '.join(loaded(n, x) for n, x in enumerate(arguments))}]",
        f"{call}\n",
    ]
    return {"run.py": "\n".join(lines).encode()}


RUN_SCRIPT = (sys.executable, "run.py")
