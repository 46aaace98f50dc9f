"""Instruments an artifact, so that each dispatch, copy and host call can be timed.

A hook is added before and after each as the plans are read, so other calls pay nothing for them.
"""

import json
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refc.abi import commands, requests
from refc.abi.encoder import Encoder
from refc.abi.plan import Plan
from refc.runtime.artifact import Artifact, Source
from refc.runtime.cpu.buffers import array_at
from refc.runtime.gpu.arrays import HostMemory
from refc.runtime.gpu.device import Address, Device
from refc.runtime.parameters import Sources


class Site(NamedTuple):
    """A command that runs a dispatch, a copy or a host call. `codegen/work.py` describes `work`."""

    work: dict[str, Any]
    location: str | None
    device: str | None  # This is the logical device, if the program has several.
    scalars: list[int]  # These and the buffers are registers.
    buffers: list[int]
    factors: str | None = None  # This is the type that it multiplies on tensor cores, if any.


class Run(NamedTuple):
    site: Site
    scalars: tuple[int, ...]
    start: float = 0.0
    seconds: float = 0.0

    @property
    def name(self) -> str:
        return str(self.site.work["name"])

    @property
    def key(self) -> tuple[str, str | None, str | None]:
        """Identifies the dispatch by its name, its source location and its logical device."""
        return self.name, self.site.location, self.site.device

    @property
    def operations(self) -> int:
        return self._total(self.site.work["operations"])

    @property
    def bytes(self) -> int:
        """Each element that the run touches counts once, however often that is."""
        tensors = self.site.work["tensors"]
        return sum(n * min(self._total([size]), self._total(used)) for n, size, used in tensors)

    def _total(self, counts: Sequence[Sequence[int]]) -> int:
        return sum(n * math.prod(self.scalars[p] for p in positions) for n, *positions in counts)


# An inspector is given a run that is about to start, and its buffers: its ins, and then its outs.
Inspector = Callable[[Run, list[Address | int]], None]


def as_address(buffer: Address | int, size: int) -> Address:
    """Makes the first `size` bytes of such a buffer readable. On the CPU, it is a plain number."""
    if isinstance(buffer, Address):
        return buffer
    return Address(HostMemory(array_at(buffer, (size,), np.dtype(np.uint8))), 0)


class _Timer:
    """Times one site. A driver calls `before` and `after` once its device is idle."""

    def __init__(self, artifact: "InstrumentedArtifact", site: Site) -> None:
        self._artifact, self._site = artifact, site
        self._clock = threading.local()  # Calls on several threads may share a function.

    def before(self, registers: Any) -> None:
        if inspect := self._artifact.inspect:
            inspect(self._run(registers), [registers[n] for n in self._site.buffers])
        self._clock.device_seconds, self._clock.start = None, time.perf_counter()

    def time_submission(self, device: Device, submit: Callable[[], None]) -> None:
        """Starts the clock again, since recording a GPU's work is no part of a kernel's time."""
        self._clock.start = time.perf_counter()
        self._clock.device_seconds = device.timed(submit)

    def after(self, registers: Any) -> None:
        end, start = time.perf_counter(), self._clock.start
        seconds = self._clock.device_seconds or end - start
        self._artifact.runs.append(self._run(registers, start, seconds))

    def _run(self, registers: Any, *times: float) -> Run:
        return Run(self._site, tuple(registers[n] for n in self._site.scalars), *times)


class InstrumentedArtifact(Artifact):
    def __init__(self, source: Source, parameters: Sources = None) -> None:
        super().__init__(source, parameters)
        self.runs: list[Run] = []
        self.inspect: Inspector | None = None

    def plans(self, target: Mapping[str, Any]) -> dict[str, Plan]:
        plans = super().plans(target)
        for plan in plans.values():
            for part in [plan] if plan.regions is None else plan.regions:
                self._add_hooks(part, target.get("kernels", {}))
        return plans

    def host_reads_results(self, function: str) -> bool:
        """Returns whether a branch, a size or a host call may depend on a dispatch's result."""
        targets = (x for own in self.targets.values() for x in (own, *own.get("variants", ())))
        plans = (self.plans(target)[function] for target in targets if "functions" in target)
        return any(_reads_memory(part) for plan in plans for part in plan.with_regions())

    def _add_hooks(self, plan: Plan, kernels: Mapping[str, Any]) -> None:
        sites = {
            at: Site(work, location, plan.device, scalars, buffers)
            for work in json.loads(plan.work)
            for at, location, scalars, buffers in work["sites"]
        }
        factors = {at: kernels.get(name, {}).get("factors") for name, at in plan.symbols.items()}
        decoded, plan.commands = commands.decode(plan.commands), []
        encoder, moved = Encoder(plan), dict[int, int]()
        for at, (command, _) in decoded.items():
            moved[at] = encoder.position
            if (site := sites.get(at)) is None:
                encoder.emit(command)
                continue
            if isinstance(command, commands.Dispatch):
                site = site._replace(factors=factors[command.kernel])
            timer = _Timer(self, site)
            encoder.ask(requests.Hook(timer.before, timer.time_submission))
            encoder.emit(command)
            encoder.ask(requests.Hook(timer.after, timer.time_submission))
        for at, (command, _) in decoded.items():
            if isinstance(command, commands.JumpUnless):
                encoder.set_target(moved[at], moved[command.target])
        if plan.first_write:
            plan.first_write = moved.get(plan.first_write, encoder.position)


def _reads_memory(plan: Plan) -> bool:
    decoded = commands.decode(plan.commands).values()
    loads = (isinstance(x, commands.Compute) and x.opcode == commands.LOAD for x, _ in decoded)
    return any(loads) or any(
        isinstance(x, requests.Call | requests.Lapack | requests.Load) for x in plan.requests
    )
