"""Builds `caller.c` against a static library, and makes calls through it."""

import io
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

import refc
from refc.compiler.library import build_library
from refc.compiler.steps import Steps
from refc.compiler.switches import overrides_for
from refc.compiler.targets import record_of
from refc.inputs import read_program
from refc.lowering.pipeline import passes_for, run_passes
from refc.options import extra_args_parser
from tests.gpus import missing

OK, BAD_ARGUMENT, FAILED, NO_MEMORY, UNSUITED = range(5)
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]


class Refusal(NamedTuple):
    status: int
    message: str


def tool(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def output_of(*command, **options):
    finished = subprocess.run(command, capture_output=True, timeout=300, **options)
    assert finished.returncode == 0, finished.stderr.decode()
    return finished.stdout


def write_library(text, path, *flags):
    """As `--static-library` does, but in half the time, since it makes no artifact."""
    module = read_program(text, "model.mlir")
    parsed = extra_args_parser().parse([f"--static-library={path}", *flags], {})
    list(run_passes(module, passes_for(record_of("cpu", parsed), module)))
    build_library(module, parsed, Steps(module, parsed), overrides_for(parsed))


class Caller:
    def __init__(self, text, folder, *flags, compiler=("cc",), emulator=()):
        compiler = [tool(compiler[0]), *compiler[1:]]
        self.emulator = [tool(emulator[0]), *emulator[1:]] if emulator else []
        self.reference = refc.load(refc.compile_str(text, ["reference"]))
        self._program, source = folder / "caller", Path(__file__).with_name("caller.c")
        write_library(text, folder / "model.o", *flags)
        files = [f"-I{folder}", source, folder / "model.o", "-o", self._program]
        output_of(*compiler, "-std=c99", "-pthread", *STRICT, *files)

    def run(self, calls, threads=1, failing_allocation=0):
        """Results or a refusal: for the opening, and then for each `(function, *arguments)`."""
        dtypes = [[spec.dtype for spec in self.reference[name].outputs] for name, *_ in calls]
        requests = b"".join(map(_request, calls, dtypes))
        command = [*self.emulator, self._program, str(threads), str(failing_allocation)]
        answers = io.BytesIO(output_of(*command, input=requests))
        return [_answer(answers, outputs) for outputs in [[], *dtypes]]


def _words(*numbers):
    return np.int64(numbers).tobytes()


def _request(call, dtypes):
    name, *arguments = call
    parts = [_words(len(arguments), len(name.encode())), name.encode()]
    for x in arguments:
        parts += [_words(x.ndim, *x.shape, x.nbytes), x.tobytes()]
    return b"".join([*parts, _words(len(dtypes), *(dtype.itemsize for dtype in dtypes))])


def _answer(stream, dtypes):
    def word():
        return int.from_bytes(stream.read(8), "little")

    def tensor(dtype):
        shape = np.frombuffer(stream.read(word()), np.int64)
        return np.frombuffer(stream.read(word()), dtype).reshape(shape)

    status, message = word(), stream.read(word()).decode()
    return list(map(tensor, dtypes)) if status == OK else Refusal(status, message)
