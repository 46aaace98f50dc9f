"""An artifact whose commands stop before and after each dispatch, so that it can be timed.

The stops are added to a copy of the commands as it is opened, so other calls pay nothing for them.
"""

import json
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from refc.abi import commands
from refc.errors import ArtifactError
from refc.runtime.artifact import Artifact
from refc.runtime.gpu.device import Address, Device
from refc.runtime.parameters import Sources


class Site(NamedTuple):
    """A command that runs a dispatch, a copy or a host call. `codegen/work.py` describes `work`."""

    work: dict[str, Any]
    location: str | None
    device: str | None  # the logical one, if the program has several
    scalars: list[int]  # registers, as are the next
    buffers: list[int]
    factors: str | None = None  # their type, if it multiplies on tensor cores


class Run(NamedTuple):
    site: Site
    scalars: tuple[int, ...]
    start: float = 0.0
    seconds: float = 0.0

    @property
    def name(self) -> str:
        return str(self.site.work["name"])

    @property
    def operations(self) -> int:
        return self._total(self.site.work["operations"])

    @property
    def bytes(self) -> int:
        """Each element that it touches counts once, however often that is."""
        tensors = self.site.work["tensors"]
        return sum(n * min(self._total([size]), self._total(used)) for n, size, used in tensors)

    def _total(self, counts: Sequence[Sequence[int]]) -> int:
        return sum(n * math.prod(self.scalars[p] for p in positions) for n, *positions in counts)


# Is given a run that is about to start, and its buffers: its ins, and then its outs.
Inspector = Callable[[Run, list[Address | int]], None]


class Watch:
    """Serves the two requests around a site. A driver does so once its device is idle."""

    def __init__(self, artifact: "InstrumentedArtifact", site: Site) -> None:
        self._artifact, self._site = artifact, site
        # These are by thread, since ranks share an artifact.
        self._starts: dict[int, float] = {}
        self._device_seconds: dict[int, float | None] = {}

    def before(self, registers: Any) -> None:
        if inspect := self._artifact.inspect:
            inspect(self._run(registers), [registers[n] for n in self._site.buffers])
        self._restart()

    def _restart(self) -> None:
        self._device_seconds[threading.get_ident()] = None
        self._starts[threading.get_ident()] = time.perf_counter()

    def submit(self, device: Device, submit: Callable[[], None]) -> None:
        """Submits a GPU's work. Recording it was no part of a kernel's time."""
        self._restart()
        self._device_seconds[threading.get_ident()] = device.timed(submit)

    def after(self, registers: Any) -> None:
        end, start = time.perf_counter(), self._starts[threading.get_ident()]
        seconds = self._device_seconds[threading.get_ident()] or end - start
        self._artifact.runs.append(self._run(registers, start, seconds))

    def _run(self, registers: Any, *times: float) -> Run:
        return Run(self._site, tuple(registers[n] for n in self._site.scalars), *times)


class InstrumentedArtifact(Artifact):
    def __init__(self, source: bytes | str | os.PathLike[str], parameters: Sources = None) -> None:
        super().__init__(source, parameters)
        self.runs: list[Run] = []
        self.inspect: Inspector | None = None
        for target in (x for own in self.targets.values() for x in (own, *own.get("variants", ()))):
            for plan in target.get("functions", {}).values():
                for part in plan.get("regions", [plan]):
                    self._add_stops(part, target.get("kernels", {}))

    def host_reads_results(self, function: str) -> bool:
        """Whether a branch, a size or a host call of the function may depend on a dispatch."""
        targets = (x for own in self.targets.values() for x in (own, *own.get("variants", ())))
        plans = (target["functions"][function] for target in targets if "functions" in target)
        return any(self._reads(part) for plan in plans for part in (plan, *plan.get("regions", ())))

    def _reads(self, plan: dict[str, Any]) -> bool:
        words, at = self.words(plan["commands"]), 0
        while at < len(words) and words[at] != commands.LOAD:
            at += _length(words, at)
        return at < len(words) or any(x["kind"] in ("call", "load") for x in plan["requests"])

    def _add_stops(self, plan: dict[str, Any], kernels: dict[str, Any]) -> None:
        if "work" not in plan:
            cause = "this artifact is too old to say what its dispatches do; compile it again"
            raise ArtifactError(cause, self._name)
        old, registers = self.words(plan["commands"]), self.words(plan["registers"])
        symbols = {register: symbol for symbol, register in plan["symbols"].items()}

        def factors(at: int) -> str | None:
            kernel = kernels.get(symbols[old[at + 1]], {}) if old[at] == commands.DISPATCH else {}
            return kernel.get("factors")

        sites = {
            at: Site(work, location, plan.get("device"), scalars, buffers, factors(at))
            for work in json.loads(self.blob(plan["work"]))
            for at, location, scalars, buffers in work["sites"]
        }
        zero, requests = len(registers), plan["requests"]
        words, moved, jumps, at = list[int](), dict[int, int](), list[int](), 0
        while at < len(old):
            moved[at], command = len(words), old[at : at + _length(old, at)]
            if at in sites:
                watch, ask = Watch(self, sites[at]), [commands.ASK_UNLESS, zero]
                words += [*ask, len(requests), *command, *ask, len(requests) + 1]
                for notify in (watch.before, watch.after):
                    requests.append({"kind": "watch", "notify": notify, "submit": watch.submit})
            else:
                jumps += [len(words) + 2] * (command[0] == commands.JUMP_UNLESS)
                words += command
            at += len(command)
        for hole in jumps:
            words[hole] = moved[words[hole]]
        plan["commands"], plan["registers"] = self._added(words), self._added([*registers, 0])

    def _added(self, words: list[int]) -> int:
        self._blobs.append(np.array(words, np.int64).view(np.uint8))
        return len(self._blobs) - 1


def _length(words: Sequence[int], at: int) -> int:
    if words[at] == commands.DISPATCH:
        return 4 + words[at + 3]
    return 5 if words[at] <= commands.LOAD else 3
