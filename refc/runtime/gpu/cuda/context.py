"""This module wraps one CUDA device's primary context and its queue, on cuda-bindings.

The queue is the legacy default stream. PyTorch and CuPy use it too unless told otherwise, so their
work and ours are in order with no event between them.
"""

import atexit
import itertools
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from queue import SimpleQueue
from typing import Any

from refc.errors import ExecutionError

LEGACY_STREAM = 1  # CUDA and DLPack both give it this number.
# Retirements gather so long, so that the thread which ends them seldom takes the GIL.
_SECONDS_TO_GATHER = 0.002


def call(api: Any, name: str, *arguments: Any) -> Any:
    """Calls the driver, and returns the one result that it has beside its status, if any."""
    status, *results = getattr(api, name)(*arguments)
    if status:
        raise failure(name, status)
    return results[0] if results else None


def failure(name: str, status: Any) -> Exception:
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        return MemoryError(f"the CUDA device has no room for {name}")
    return ExecutionError(f"{name} failed with {status.name}")


class Context:
    """The primary context is the one that PyTorch and JAX use, so memory can pass between us.

    It is current within a `with` block, after which the thread's own context is restored.
    """

    def __init__(self, api: Any, device: Any) -> None:
        self.api, self.device, self.stream = api, device, api.CUstream(LEGACY_STREAM)
        self._retired: dict[int, Callable[[], Any]] = {}
        self._tickets, self._wakes = itertools.count(), SimpleQueue[bool]()

    @cached_property
    def handle(self) -> Any:
        handle = call(self.api, "cuDevicePrimaryCtxRetain", self.device)
        thread = threading.Thread(target=self._end_retired, name="refc-cuda", daemon=True)
        thread.start()
        atexit.register(thread.join)
        atexit.register(self._wakes.put, False)  # This runs first, and ends the thread.
        return handle

    def __enter__(self) -> None:
        [status] = self.api.cuCtxPushCurrent(self.handle)
        if status:
            raise failure("cuCtxPushCurrent", status)

    def __exit__(self, *exception: object) -> None:
        self.api.cuCtxPopCurrent()

    def call(self, name: str, *arguments: Any) -> Any:
        with self:
            return call(self.api, name, *arguments)

    def attribute(self, name: str) -> int:
        which = getattr(self.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(self.api, "cuDeviceGetAttribute", which, self.device))

    def event(self, sleeps: bool = False) -> Any:
        """Creates an event. A thread that waits for it spins, unless it `sleeps`."""
        flags = self.api.CUevent_flags
        sleeping = int(flags.CU_EVENT_BLOCKING_SYNC) * sleeps
        return self.call("cuEventCreate", int(flags.CU_EVENT_DISABLE_TIMING) | sleeping)

    @cached_property
    def _between_streams(self) -> Any:
        return self.event()

    @cached_property
    def _after_all_streams(self) -> Any:
        return self.event()

    def order(self, first: int, second: int) -> None:
        """Makes the second stream's later work wait for what the first has been given so far."""
        if (first or LEGACY_STREAM) != (second or LEGACY_STREAM):
            with self:
                call(self.api, "cuEventRecord", self._between_streams, first)
                call(self.api, "cuStreamWaitEvent", second, self._between_streams, 0)

    def follow_all_streams(self) -> None:
        """Makes the queue's later work, but not the host, wait for all streams' earlier work."""
        with self:
            call(self.api, "cuCtxRecordEvent", self.handle, self._after_all_streams)
            call(self.api, "cuStreamWaitEvent", self.stream, self._after_all_streams, 0)

    def finish(self) -> None:
        tickets = list(self._retired.copy())
        with self:
            call(self.api, "cuStreamSynchronize", self.stream)
            self._end(tickets)

    def retire(self, action: Callable[[], Any]) -> None:
        """Acts once the work in the queue is done, and then drops `action` and what it holds.

        A finalizer calls this, on any thread and at any time, so it neither waits nor locks.
        """
        self._retired[next(self._tickets)] = action
        self._wakes.put(True)

    def _end(self, tickets: list[int]) -> None:
        for ticket in tickets:
            if action := self._retired.pop(ticket, None):  # Another thread may have taken it.
                action()

    def _end_retired(self) -> None:
        # In the default mode, this thread's calls would break a graph that another is capturing.
        relaxed = self.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        event = None
        while self._wakes.get():
            time.sleep(_SECONDS_TO_GATHER)
            if not all(self._wakes.get() for _ in range(self._wakes.qsize())):
                return
            if not (tickets := list(self._retired.copy())):
                continue
            with suppress(ExecutionError, MemoryError), self:  # The next call will report it.
                self.call("cuThreadExchangeStreamCaptureMode", relaxed)
                event = event or self.event(sleeps=True)
                self.call("cuEventRecord", event, self.stream)
                self.call("cuEventSynchronize", event)
                self._end(tickets)
