"""This module times work by the device's own clock, between two events."""

from collections.abc import Callable

from refc.abi.gpu import KERNEL_NAME
from refc.runtime.gpu.cuda.context import Context
from refc.runtime.gpu.cuda.recording import Function, Recording
from refc.runtime.gpu.device import Kernel, Launch

# An idle device would pass the first event at once, and then wait for Python to launch the work.
# This kernel goes first, and keeps it busy until the work and both events are in its queue.
_PAUSE = f'extern "C" __global__ void {KERNEL_NAME}(long long) {{ __nanosleep(100000); }}'
PAUSE = Kernel("cuda", _PAUSE.encode(), 1, ())


class Stopwatch:
    def __init__(self, context: Context, pause: Function) -> None:
        self._context, self._pause = context, pause
        self._start, self._end = (context.call("cuEventCreate", 0) for _ in range(2))

    def seconds_of(self, submit: Callable[[], None]) -> float:
        call, stream = self._context.call, self._context.stream
        Recording(self._context, [Launch(self._pause, 1, ())])(())
        call("cuEventRecord", self._start, stream)
        submit()
        call("cuEventRecord", self._end, stream)
        call("cuEventSynchronize", self._end)
        return float(call("cuEventElapsedTime", self._start, self._end)) / 1e3
