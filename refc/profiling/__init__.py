"""Measures where a call's time goes, and compares each dispatch with the limits of its device.

`timing` times the dispatches, `limits` measures the device's roofline, `counting` reads the
counters of the CUDA emulator, and `report` holds and prints the results.
"""

import os
import statistics
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

from refc.options import Devices
from refc.profiling.counting import count, counters_by_dispatch, is_emulated
from refc.profiling.limits import CACHED_BYTES, limits_of, tensor_core_gflops
from refc.profiling.report import Device, Dispatch, DispatchKey, Event, Profile
from refc.profiling.timing import Call, Timed
from refc.runtime.binding import Bound
from refc.runtime.gpu.cuda_emulator.counters import Counters
from refc.runtime.instrumentation import Run
from refc.runtime.parameters import Sources

__all__ = ["count", "profile", "profile_of"]

_FEWEST_CALLS, _MOST_CALLS = 3, 1000


def profile(
    artifact: bytes | str | os.PathLike[str],
    inputs: Sequence[Any] = (),
    *,
    function: str | None = None,
    device: Devices = None,
    parameters: Sources = None,
    seconds: float = 1.0,
) -> Profile:
    """Calls a function for about `seconds`, and times each dispatch.

    `artifact`, `device` and `parameters` mean what they do for `load`. Without `inputs`, floats are
    random, and integers and booleans are zero.
    """
    return profile_of(Timed(artifact, inputs, function, device, parameters), seconds)


def profile_of(timed: Timed, seconds: float, fewest_calls: int = _FEWEST_CALLS) -> Profile:
    timed.call()  # The first call allocates memory and fills the caches, so it does not count.
    calls = list(islice(timed.calls(seconds, fewest_calls), max(fewest_calls, _MOST_CALLS)))
    typical = sorted(calls, key=lambda call: call.seconds)[len(calls) // 2]
    bindings: dict[str | None, Bound] = dict(timed.binding.devices.items())
    if not timed.binding.is_multi_device:
        bindings = {None: timed.binding.default}
    devices = {name: _measure_device(name, bound, typical) for name, bound in bindings.items()}
    counters = counters_by_dispatch(timed, may_skip=False) if is_emulated(timed) else {}
    dispatches = _dispatches(calls, typical, devices, counters)
    events = [Event(*run.key, run.start - typical.start, run.seconds) for run in typical.runs]
    name = timed.function.name
    return Profile(name, len(calls), typical.seconds, list(devices.values()), dispatches, events)


def _measure_device(name: str | None, bound: Bound, call: Call) -> Device:
    sites = (run.site for run in call.runs)
    used = sorted({site.factors for site in sites if site.factors and site.device == name})
    products = {x: tensor_core_gflops(bound.target, bound.device, x) for x in used}
    hardware = bound.gpu.name if bound.gpu else "cpu"
    return Device(name, hardware, *limits_of(bound.target, bound.device), products)


def _runs_by_dispatch(call: Call) -> dict[DispatchKey, list[Run]]:
    found = defaultdict(list)
    for run in call.runs:
        found[run.key].append(run)
    return found


def _dispatches(
    calls: list[Call],
    typical: Call,
    devices: dict[str | None, Device],
    counters: dict[DispatchKey, Counters],
) -> list[Dispatch]:
    """Describes each dispatch by its median time over the calls. The costliest comes first."""
    totals = defaultdict(list)
    for call in calls:
        for key, runs in _runs_by_dispatch(call).items():
            totals[key].append(sum(run.seconds for run in runs))
    typical_runs = _runs_by_dispatch(typical)
    times = {key: statistics.median(totals[key]) for key in typical_runs}
    total_seconds = sum(times.values())
    touched_bytes = sum(max(run.bytes for run in runs) for runs in typical_runs.values())

    def describe(key: DispatchKey, runs: list[Run]) -> Dispatch:
        seconds, device = times[key], devices[runs[0].site.device]
        operations, size = sum(run.operations for run in runs), sum(run.bytes for run in runs)
        gflops, gbps = operations / seconds / 1e9, size / seconds / 1e9
        if factors := runs[0].site.factors:
            shares = {"tensor cores": gflops / device.tensor_core_gflops[factors]}
        else:
            shares = {"arithmetic": gflops / device.gflops}
        if touched_bytes <= CACHED_BYTES or gbps > device.memory_gbps:
            shares["cache"] = gbps / device.cache_gbps
        else:
            shares["memory"] = gbps / device.memory_gbps
        limit = max(shares, key=shares.__getitem__) if operations or size else None
        return Dispatch(
            *key,
            runs=len(runs),
            seconds=seconds,
            share_of_time=seconds / total_seconds,
            operations=operations,
            bytes=size,
            gflops=gflops,
            gbps=gbps,
            limit=limit,
            share_of_limit=max(shares.values()),
            counters=counters.get(key),
        )

    return sorted(map(describe, typical_runs, typical_runs.values()), key=lambda x: -x.seconds)
