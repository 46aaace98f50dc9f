"""An engine is anything that can run a program, be it refc or another compiler.

It is a function that takes MLIR text with a public `@main` and a list of arrays, and returns the
results as a sequence of arrays. It raises `refc.Error` if it refuses the program.
"""

import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from typing import Self

import numpy as np

from refc.conformance.engines import command, iree, own, xla
from refc.conformance.processes import Process
from refc.elements import Array
from refc.errors import ArgumentError
from refc.options import DEVICES

Run = Callable[[str, Sequence[Array]], Sequence[Array]]

GROUP = "refc.engines"  # Plug-ins register engines in this group of entry points.
_FUNCTION = re.compile(r"[\w.]+:[\w.]+")


def find(name: str, compiler_flags: Sequence[str] = ()) -> Run:
    """Returns the engine that `--engine NAME` means. It runs in the process that calls it."""
    if own.is_device(name):
        return partial(own.run, name, compiler_flags)
    if name.startswith("after:"):
        return own.after_pass(name.removeprefix("after:"))
    try:
        first, *rest = shlex.split(name)
    except ValueError:
        raise ArgumentError(f"the engine '{name}' is no name and no command") from None
    if first == "iree":
        _require(name, "iree-base-compiler and iree-base-runtime", "iree.compiler", "iree.runtime")
        return partial(iree.run, rest)
    if name == "xla":
        _require(name, "jax", "jax")
        return xla.run
    plug_ins = {point.name: point.value for point in entry_points(group=GROUP)}
    if name in plug_ins or _FUNCTION.fullmatch(name):
        function = plug_ins.get(name, name)
        _require(name, "its module, or add it to PYTHONPATH", re.split("[.:]", function)[0])
        return partial(_run_plug_in, function)
    if shutil.which(first):
        return partial(command.run, [first, *rest])
    known = ", ".join([*DEVICES, "xla", "iree", *plug_ins])
    raise ArgumentError(f"unknown engine '{name}'; choose {known}, MODULE:FUNCTION or a command")


def _require(engine: str, libraries: str, *modules: str) -> None:
    if not all(find_spec(module.partition(".")[0]) and find_spec(module) for module in modules):
        raise ArgumentError(f"the engine '{engine}' cannot be imported; install {libraries}")


def _run_plug_in(function: str, text: str, arguments: Sequence[Array]) -> list[Array]:
    results = EntryPoint("", function, GROUP).load()(text, list(arguments))
    return list(map(np.asarray, results if isinstance(results, list | tuple) else [results]))


class Engine:
    """Runs an engine in a child process. A refusal, a crash or a hang raises `Failure`."""

    def __init__(self, name: str, timeout: float = 300, compiler_flags: Sequence[str] = ()) -> None:
        self.name, self.timeout, self._run = name, timeout, find(name, compiler_flags)
        self._process: Process[Sequence[Array]] | None = None

    def __call__(self, text: str, arguments: Sequence[Array]) -> Sequence[Array]:
        if not (self._process and self._process.is_reusable):
            self.close()
            self._process = Process(self._run, may_fork=False)
        self._process.start(text, list(arguments))
        return self._process.result(self.timeout)

    def close(self) -> None:
        if self._process:
            self._process.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
