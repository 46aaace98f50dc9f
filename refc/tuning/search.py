"""Searches the schedule choices of one dispatch by hill climbing.

Each candidate differs in one choice from the leader, which is the fastest schedule so far. A
candidate becomes the leader if it gives the same results and wins a race against it.
"""

import math
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import ModuleOp

from refc.codegen.choices import Choices
from refc.codegen.cpu.target import CpuProgram
from refc.codegen.gpu.target import GpuProgram
from refc.codegen.overrides import Overrides
from refc.codegen.tuning_file import Entry, Wishes
from refc.compiler.steps import Steps
from refc.compiler.targets import artifact_for, program_for
from refc.elements import Array
from refc.errors import ArtifactError, warn
from refc.host.comparison import is_inexact
from refc.lowering.text import to_text
from refc.profiling.timing import Inputs, Timed
from refc.runtime.arrays import asdevicearray
from refc.runtime.gpu.device import Address
from refc.runtime.instrumentation import Run, as_address
from refc.runtime.parameters import Sources
from refc.tuning.isolating import Isolated
from refc.tuning.racing import race

_TURN_SECONDS = 0.004  # Each side of a race is timed for this long in each turn.
# A run that takes this long is not affected by cold caches or sleeping threads.
_LONG_SECONDS = 0.05


class Scheduled(NamedTuple):
    module: ModuleOp
    program: CpuProgram | GpuProgram
    chosen: dict[str, Choices]

    @property
    def code(self) -> str:
        """Returns the kernel IR as text, which tells whether two candidates are really the same."""
        return to_text(self.program.kernels.module)


class Setting(NamedTuple):
    """Holds what every candidate is compiled and run with."""

    target: str
    device: str
    flags: Namespace
    parameters: Sources

    def schedule(self, module: ModuleOp, entries: Sequence[Entry]) -> Scheduled:
        overrides = Overrides(entries, self.flags.disable, is_quiet=True)
        program = program_for(self.target, module, self.flags, overrides)
        return Scheduled(module, program, overrides.chosen)

    def load(self, scheduled: Scheduled, inputs: Inputs, function: str | None = None) -> Timed:
        module, program, _ = scheduled
        steps = Steps(module, self.flags, shows_progress=False)
        artifact = artifact_for(self.target, program, module, steps)
        return Timed(artifact, inputs, function, self.device, self.parameters)


def spelled(wishes: Wishes) -> str:
    return ", ".join(f"{name}={value}" for name, value in wishes.items()) or "refc's own schedule"


def agrees(result: Array, expected: Array) -> bool:
    """Returns whether two results are equal, up to the rounding of a reordered sum.

    Floats may differ in the last half of the digits of the largest element.
    """
    if not is_inexact(expected.dtype):
        return np.array_equal(result, expected)
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    tolerance = math.sqrt(ml_dtypes.finfo(expected.dtype).eps)  # type: ignore[no-untyped-call]
    result, expected = result.astype(wide), expected.astype(wide)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(result, expected, rtol=0, atol=tolerance * largest, equal_nan=True)


class Search:
    """Keeps `entry` up to date with the best choices that it has found for one dispatch.

    The first leader is the schedule that the program is compiled with now.
    """

    def __init__(
        self, setting: Setting, isolated: Isolated, entry: Entry, where: str | None
    ) -> None:
        self._setting, self._isolated, self._where, self.entry = setting, isolated, where, entry
        self._inputs = [asdevicearray(x, setting.device) for x in isolated.inputs]
        scheduled = setting.schedule(isolated.module, [entry])
        [(self._name, self._choices)] = scheduled.chosen.items()
        self._leader, self._seen = setting.load(scheduled, self._inputs), {scheduled.code}
        self._expected = self._results(self._leader)

    def step(self, has_time: Callable[[], bool]) -> str | None:
        """Tries one candidate and returns a line of progress, or None if no candidate is left."""
        for wishes in self._candidates():
            entry = Entry(self.entry.target, self.entry.dispatch, wishes)
            scheduled = self._setting.schedule(self._isolated.module, [entry])
            if (code := scheduled.code) in self._seen:
                self.entry.tried.append(wishes)
                continue
            if (outcome := self._try(scheduled, has_time)) is None:
                return f"{spelled(wishes)}: undecided when the time ran out"
            self._seen.add(code)
            self.entry.tried.append(wishes)
            return f"{spelled(wishes)}: {outcome}"
        return None

    def _candidates(self) -> Iterator[Wishes]:
        """Yields the untried candidates, beginning with refc's own schedule.

        Then each choice in turn moves to its nearest other option, then to its second nearest, and
        so on. Distance is a ratio, since most options are sizes.
        """
        current = _granted(self._choices)
        changes = [
            [
                current | {name: option}
                for option in sorted(options, key=lambda x: abs(math.log((x + 1) / (value + 1))))
                if option != value
            ]
            for name, (value, options, _) in self._choices.made.items()
        ]
        ordered = filter(None, chain.from_iterable(zip_longest(*changes)))
        return (wishes for wishes in ({}, *ordered) if wishes not in self.entry.tried)

    def _try(self, scheduled: Scheduled, has_time: Callable[[], bool]) -> str | None:
        try:
            candidate = self._setting.load(scheduled, self._inputs)
        except ArtifactError as error:
            return f"the device refuses it: {error.message}"
        choices = scheduled.chosen[self._name]
        if not all(map(agrees, self._results(candidate), self._expected)):
            cause = f"its results change with {spelled(_granted(choices))}, so that is left out"
            warn(f"{self._name}: {cause}", self._where)
            return "its results differ"
        verdict = race(lambda: self._time(self._leader), lambda: self._time(candidate), has_time)
        if verdict is None:
            return None
        if verdict.has_won:
            self._leader, self._choices = candidate, choices
            self.entry.choices = _granted(choices)
            self.entry.speedup = round(self.entry.speedup / verdict.ratio, 3)
        return f"{verdict.ratio:.2f} of the time" + (", kept" if verdict.has_won else "")

    def _results(self, timed: Timed) -> list[Array]:
        def poison(run: Run, buffers: list[Address | int]) -> None:
            """Overwrites the results, since reused memory could hold the right values already."""
            if run.name == self._name:
                sizes = self._isolated.result_bytes
                for buffer, size in zip(buffers[::-1], sizes[::-1], strict=False):
                    as_address(buffer, size).write(np.full(size, 0xFF, np.uint8))

        return list(map(np.asarray, timed.results(poison)))

    def _time(self, timed: Timed) -> float:
        """Returns the best time of a few runs. The first warms the caches and wakes the threads."""
        calls = [timed.call()]
        if calls[0].seconds < _LONG_SECONDS:
            calls += timed.calls(_TURN_SECONDS, 1)
        return min(run.seconds for call in calls for run in call.runs if run.name == self._name)


def _granted(choices: Choices) -> Wishes:
    return {name: choices.made[name].value for name in choices.wanted if choices.is_granted(name)}
