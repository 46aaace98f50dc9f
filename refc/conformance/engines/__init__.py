"""An engine is anything that can run a program, be it refc or another compiler.

It is a function that takes MLIR text with a public `@main` and a list of arrays, and returns the
results as a sequence of arrays. It raises `refc.Error` if it refuses the program.
"""

import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from typing import Self

import numpy as np

from refc import __version__
from refc.conformance.engines import command, iree, own, xla
from refc.conformance.engines.recipes import RUN_SCRIPT, Recipe, Step, script
from refc.conformance.processes import Process
from refc.elements import Array
from refc.errors import ArgumentError
from refc.options import DEVICES

Run = Callable[[str, Sequence[Array]], Sequence[Array]]

GROUP = "refc.engines"  # Plug-ins register engines in this group of entry points.
_FUNCTION = re.compile(r"[\w.]+:[\w.]+")


@dataclass(frozen=True)
class Runner:
    """Runs an engine in the process that calls it."""

    run: Run
    recipe: Callable[[str, Sequence[Array]], Recipe]
    is_own: bool = False  # This is set for refc itself, which promises more than StableHLO does.

    def __call__(self, text: str, arguments: Sequence[Array]) -> Sequence[Array]:
        return self.run(text, arguments)


def find(name: str, compiler_flags: Sequence[str] = ()) -> Runner:
    """Returns the engine that `--engine NAME` means."""
    if own.is_device(name):
        return Runner(
            partial(own.run, name, compiler_flags),
            partial(own.recipe, name, compiler_flags),
            is_own=True,
        )
    if name.startswith("after:"):
        definition = f"from refc.conformance.engines import find\n\nrun = find({name!r})"
        recipe = partial(_calling, definition, f"refc {__version__}")
        return Runner(own.after_pass(name.removeprefix("after:")), recipe, is_own=True)
    try:
        first, *rest = shlex.split(name)
    except ValueError:
        raise ArgumentError(f"the engine '{name}' is no name and no command") from None
    if first == "iree":
        _require(name, "iree-base-compiler and iree-base-runtime", "iree.compiler", "iree.runtime")
        return Runner(partial(iree.run, rest), partial(iree.recipe, rest))
    if name == "xla":
        _require(name, "jax", "jax")
        return Runner(xla.run, xla.recipe)
    plug_ins = {point.name: point for point in entry_points(group=GROUP)}
    if name in plug_ins or _FUNCTION.fullmatch(name):
        return _plug_in(name, plug_ins.get(name) or EntryPoint(name, name, GROUP))
    if shutil.which(first):
        return Runner(partial(command.run, [first, *rest]), partial(command.recipe, [first, *rest]))
    known = ", ".join([*DEVICES, "xla", "iree", *plug_ins])
    raise ArgumentError(f"unknown engine '{name}'; choose {known}, MODULE:FUNCTION or a command")


def _plug_in(name: str, point: EntryPoint) -> Runner:
    _require(name, "its module, or add it to PYTHONPATH", re.split("[.:]", point.value)[0])
    definition = f"from pkgutil import resolve_name\n\nrun = resolve_name({point.value!r})"
    version = f"{point.dist.name} {point.dist.version}" if point.dist else ""
    return Runner(partial(_run_plug_in, point.value), partial(_calling, definition, version))


def _calling(definition: str, version: str, text: str, arguments: Sequence[Array]) -> Recipe:
    """Returns the recipe for a Python function, which `definition` binds to the name `run`."""
    files = script(definition, arguments, "print(run(text, arguments))")
    return Recipe(version, [Step("engine", RUN_SCRIPT)], files)


def _require(engine: str, libraries: str, *modules: str) -> None:
    if not all(find_spec(module.partition(".")[0]) and find_spec(module) for module in modules):
        raise ArgumentError(f"the engine '{engine}' cannot be imported; install {libraries}")


def _run_plug_in(function: str, text: str, arguments: Sequence[Array]) -> list[Array]:
    results = EntryPoint("", function, GROUP).load()(text, list(arguments))
    return list(map(np.asarray, results if isinstance(results, list | tuple) else [results]))


class Engine:
    """Runs an engine in a child process. A refusal, a crash or a hang raises `Failure`."""

    def __init__(self, name: str, timeout: float = 300, compiler_flags: Sequence[str] = ()) -> None:
        self.name, self.timeout, self.runner = name, timeout, find(name, compiler_flags)
        self._process: Process[Sequence[Array]] | None = None

    def __call__(self, text: str, arguments: Sequence[Array]) -> Sequence[Array]:
        if not (self._process and self._process.is_reusable):
            self.close()
            self._process = Process(self.runner.run, may_fork=False)
        self._process.start(text, list(arguments))
        return self._process.result(self.timeout)

    def close(self) -> None:
        if self._process:
            self._process.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
