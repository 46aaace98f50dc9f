"""Counts on the CUDA emulator what each dispatch of a call would cost on a real GPU."""

import os
from collections.abc import Sequence
from contextvars import copy_context
from typing import Any

from refc.errors import ArgumentError
from refc.options import Devices
from refc.profiling.report import Counted, Counts, DispatchKey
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
    """Counts bank conflicts, memory sectors and idle threads. It takes what `profile` takes.

    It is quick for a program of any size, since it runs only a few blocks of a large grid, unless
    the host reads a result on the way.
    """
    return counts_of(Timed(artifact, inputs, function, device, parameters))


def counts_of(timed: Timed) -> Counts:
    if not is_emulated(timed):
        raise ArgumentError(f"only the device cuda-emulator has counters, not {timed.binding}")
    may_skip = not timed.artifact.host_reads_results(timed.function.name)
    found = counters_by_dispatch(timed, may_skip)
    return Counts(timed.function.name, [Counted(*key, x) for key, x in found.items()])


def is_emulated(timed: Timed) -> bool:
    bindings = (timed.binding.default, *timed.binding.devices.values())
    return any(isinstance(bound.gpu, Emulator) for bound in bindings)


def counters_by_dispatch(timed: Timed, may_skip: bool) -> dict[DispatchKey, Counters]:
    """Returns the counters of one call, in the order in which the dispatches first ran."""
    found: dict[DispatchKey, Counters] = {}

    def before_dispatch(run: Run, _: object) -> None:
        def report(counters: Counters) -> None:
            found[run.key] = found.get(run.key, Counters()) + counters

        # This runs in the thread that serves the dispatch's device.
        counting.set(Counting(report, may_skip))

    # The call runs in a copy of the context, so that the caller's stays unchanged.
    copy_context().run(timed.results, before_dispatch)
    return found
