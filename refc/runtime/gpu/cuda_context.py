"""One CUDA device's primary context and stream, through the driver API of cuda-bindings."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from refc.errors import ExecutionError


def call(api: Any, name: str, *arguments: Any) -> Any:
    """The function's one result, if it has any beside its status."""
    status, *results = getattr(api, name)(*arguments)
    if status == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError(f"the CUDA device has no room for {name}")
    if status != api.CUresult.CUDA_SUCCESS:
        raise ExecutionError(f"{name} failed with {status.name}")
    return results[0] if results else None


class Context:
    """The primary context is the one that PyTorch and JAX use, so memory can pass between us."""

    def __init__(self, api: Any, device: Any) -> None:
        self.api, self._device = api, device
        self._lock, self._depth = threading.RLock(), 0
        self._releases: deque[Callable[[], Any]] = deque()

    def call(self, name: str, *arguments: Any) -> Any:
        with self.current():
            return call(self.api, name, *arguments)

    @cached_property
    def _primary(self) -> Any:
        return call(self.api, "cuDevicePrimaryCtxRetain", self._device)

    @cached_property
    def stream(self) -> Any:
        return self.call("cuStreamCreate", self.api.CUstream_flags.CU_STREAM_NON_BLOCKING)

    def finish(self) -> None:
        self.call("cuStreamSynchronize", self.stream)

    @contextmanager
    def current(self) -> Iterator[None]:
        """On this thread, whose own context is restored afterwards."""
        with self._lock:
            self._depth += 1
            try:
                if self._depth > 1:
                    yield
                    return
                call(self.api, "cuCtxPushCurrent", self._primary)
                try:
                    yield
                finally:
                    self._release_all()
                    self.api.cuCtxPopCurrent()
            finally:
                self._depth -= 1

    def free_with(self, owner: object, function: str, handle: Any) -> None:
        release = weakref.finalize(owner, self.release, lambda: getattr(self.api, function)(handle))
        release.atexit = False

    def release(self, action: Callable[[], Any]) -> None:
        """Acts once the device is idle. A finalizer calls this, on any thread and at any time.

        In the midst of other calls, which may be capturing a graph, it waits for their end.
        """
        self._releases.append(action)
        if self._lock.acquire(blocking=False):
            try:
                with suppress(ExecutionError), self.current():
                    pass
            finally:
                self._lock.release()

    def _release_all(self) -> None:
        """A failure here stays with the context, and the next call reports it."""
        while count := len(self._releases):
            self.api.cuCtxSynchronize()  # others' streams too, as they may have borrowed memory
            for _ in range(count):
                self._releases.popleft()()
