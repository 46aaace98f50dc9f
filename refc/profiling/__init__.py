"""Where a call's time goes: each dispatch, beside the limits of its device."""

import os
import statistics
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

from refc.options import Devices
from refc.profiling.counting import count, counters_by_place, is_emulated
from refc.profiling.limits import CACHED_BYTES, limits_of, tensor_core_gflops
from refc.profiling.report import Device, Dispatch, Event, Place, Profile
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

    `artifact`, `device` and `parameters` are as for `load`. Without `inputs`, floats are random,
    and integers and booleans are zero.
    """
    return profile_of(Timed(artifact, inputs, function, device, parameters), seconds)


def profile_of(timed: Timed, seconds: float, fewest_calls: int = _FEWEST_CALLS) -> Profile:
    timed.call()  # which allocates, and fills the caches
    calls = list(islice(timed.calls(seconds, fewest_calls), max(fewest_calls, _MOST_CALLS)))
    typical = sorted(calls, key=lambda call: call.seconds)[len(calls) // 2]
    places: dict[str | None, Bound] = dict(timed.binding.devices.items())
    if not timed.binding.is_multi_device:
        places = {None: timed.binding.default}
    devices = {name: _measured(name, bound, typical) for name, bound in places.items()}
    counters = counters_by_place(timed, may_skip=False) if is_emulated(timed) else {}
    return Profile(
        timed.function.name,
        len(calls),
        typical.seconds,
        list(devices.values()),
        _dispatches(calls, typical, devices, counters),
        [
            Event(r.name, r.site.location, r.site.device, r.start - typical.start, r.seconds)
            for r in typical.runs
        ],
    )


def _measured(name: str | None, bound: Bound, call: Call) -> Device:
    sites = (run.site for run in call.runs)
    used = sorted({site.factors for site in sites if site.factors and site.device == name})
    products = {x: tensor_core_gflops(bound.target, bound.device, x) for x in used}
    hardware = bound.gpu.name if bound.gpu else "cpu"
    return Device(name, hardware, *limits_of(bound.target, bound.device), products)


def _by_place(call: Call) -> dict[Place, list[Run]]:
    found = defaultdict(list)
    for run in call.runs:
        found[run.name, run.site.location, run.site.device].append(run)
    return found


def _dispatches(
    calls: list[Call],
    typical: Call,
    devices: dict[str | None, Device],
    counters: dict[Place, Counters],
) -> list[Dispatch]:
    """The costliest first. Each one's time is its median over the calls."""
    totals = defaultdict(list)
    for call in calls:
        for place, runs in _by_place(call).items():
            totals[place].append(sum(run.seconds for run in runs))
    places = _by_place(typical)
    times = {place: statistics.median(totals[place]) for place in places}
    whole = sum(times.values())
    is_cached = sum(max(run.bytes for run in runs) for runs in places.values()) <= CACHED_BYTES

    def described(place: Place, runs: list[Run]) -> Dispatch:
        seconds, most = times[place], devices[place[2]]
        operations, size = sum(run.operations for run in runs), sum(run.bytes for run in runs)
        gflops, gbps = operations / seconds / 1e9, size / seconds / 1e9
        if factors := runs[0].site.factors:
            shares = {"tensor cores": gflops / most.tensor_core_gflops[factors]}
        else:
            shares = {"arithmetic": gflops / most.gflops}
        if is_cached or gbps > most.memory_gbps:
            shares["cache"] = gbps / most.cache_gbps
        else:
            shares["memory"] = gbps / most.memory_gbps
        limit = max(shares, key=shares.__getitem__) if operations or size else None
        return Dispatch(
            *place,
            runs=len(runs),
            seconds=seconds,
            share_of_time=seconds / whole,
            operations=operations,
            bytes=size,
            gflops=gflops,
            gbps=gbps,
            limit=limit,
            share_of_limit=max(shares.values()),
            counters=counters.get(place),
        )

    return sorted(map(described, places, places.values()), key=lambda x: -x.seconds)
