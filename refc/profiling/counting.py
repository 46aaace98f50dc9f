"""Counts what each dispatch of a call would cost on a card, on the CUDA emulator."""

import os
from collections.abc import Sequence
from contextvars import copy_context
from typing import Any

from refc.errors import ArgumentError
from refc.options import Devices
from refc.profiling.report import Counted, Counts, Place
from refc.profiling.timing import Timed
from refc.runtime.gpu.cuda_emulator.counters import Counters
from refc.runtime.gpu.cuda_emulator.device import Emulator
from refc.runtime.gpu.cuda_emulator.sampling import Counting, counting
from refc.runtime.instrumentation import Run
from refc.runtime.parameters import Sources


def count(
    artifact: bytes | str | os.PathLike[str],
    inputs: Sequence[Any] = (),
    *,
    function: str | None = None,
    device: Devices = "cuda-emulator",
    parameters: Sources = None,
) -> Counts:
    """Bank conflicts, sectors and idle threads. The arguments are as for `profile`.

    It is quick for a program of any size, since it runs only a few blocks of a large grid, unless
    the host reads a result on the way.
    """
    return counts_of(Timed(artifact, inputs, function, device, parameters))


def counts_of(timed: Timed) -> Counts:
    if not is_emulated(timed):
        raise ArgumentError(f"only the device cuda-emulator has counters, not {timed.binding}")
    found = counters_by_place(timed, may_skip=not timed.host_reads_results)
    return Counts(timed.function.name, [Counted(*place, x) for place, x in found.items()])


def is_emulated(timed: Timed) -> bool:
    bindings = (timed.binding.default, *timed.binding.devices.values())
    return any(isinstance(bound.gpu, Emulator) for bound in bindings)


def counters_by_place(timed: Timed, may_skip: bool) -> dict[Place, Counters]:
    """Of one call, in the order of their first launches."""
    found: dict[Place, Counters] = {}

    def before_dispatch(run: Run, _: object) -> None:
        place = run.name, run.site.location, run.site.device

        def report(counters: Counters) -> None:
            found[place] = found.get(place, Counters()) + counters

        counting.set(Counting(report, may_skip))  # in whichever thread serves this device

    copy_context().run(timed.results, before_dispatch)  # so that the caller's is left as it was
    return found
