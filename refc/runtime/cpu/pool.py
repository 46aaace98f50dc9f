"""The threads that help with dispatches. They spin and sleep in native code, without the GIL."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import count
from typing import Any

from refc.abi import commands as abi
from refc.abi import processors, thread_pool
from refc.elements import Array
from refc.runtime.cpu.buffers import Buffer
from refc.runtime.cpu.native import NativeCode

_WORD = ctypes.c_int64
# CPython's plain locks are the same on every system, and need no GIL.
_new_lock = ctypes.PYFUNCTYPE(_WORD)(("PyThread_allocate_lock", ctypes.pythonapi))
_take_lock = ctypes.CFUNCTYPE(None, _WORD, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_try_lock = ctypes.PYFUNCTYPE(None, _WORD, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_release_lock = ctypes.PYFUNCTYPE(None, _WORD)(("PyThread_release_lock", ctypes.pythonapi))


def _system_functions() -> dict[int, int]:
    """Returns the address of each function that native code may call, by its word of the pool."""
    if sys.platform == "win32":
        give_way, clock = ctypes.windll.kernel32.SwitchToThread, ctypes.cdll.ucrtbase._time64
        nap = give_way  # Windows has no sleep that is as short as a nap.
    else:
        libc = ctypes.CDLL(None)
        give_way, clock, nap = libc.sched_yield, libc.time, libc.usleep
    functions: dict[int, Any] = {
        thread_pool.YIELD: give_way,
        thread_pool.CLOCK: clock,
        thread_pool.NAP: nap,
        thread_pool.TAKE_LOCK: _take_lock,
        thread_pool.RELEASE_LOCK: _release_lock,
    }
    return {word: ctypes.cast(f, ctypes.c_void_p).value or 0 for word, f in functions.items()}


class Pool:
    """One call has the threads at a time. Any others that come meanwhile run alone."""

    def __init__(self, code: NativeCode, threads: int) -> None:
        self.threads, self._code = threads, code
        self.replay_address = code.address(abi.REPLAY_SYMBOL)
        self._replay = ctypes.CFUNCTYPE(_WORD)(self.replay_address)
        self.kernels = {name: code.address(name) for name in (abi.COPY_SYMBOL, abi.LAPACK_SYMBOL)}
        self._work = ctypes.CFUNCTYPE(None, _WORD, _WORD)(code.address(abi.WORK_SYMBOL))
        self._shared, self._alone = (
            Buffer(8 * (thread_pool.QUEUES + n * thread_pool.LINE)) for n in (threads, 1)
        )
        self.alone_address = self._alone.address
        self._forget_threads()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_threads)

    def _forget_threads(self) -> None:
        for buffer, threads in ((self._alone, 1), (self._shared, self.threads)):
            ctypes.memset(buffer.address, 0, buffer.size)
            self._words = (_WORD * (buffer.size // 8)).from_address(buffer.address)
            for word, value in {thread_pool.THREADS: threads, **_system_functions()}.items():
                self._words[word] = value
        self._owner = threading.Lock()
        self._alarms = {number: _new_lock() for number in range(1, self.threads)}
        for number, alarm in self._alarms.items():
            self._words[thread_pool.QUEUES + number * thread_pool.LINE + thread_pool.ALARM] = alarm
        self._are_started, self._numbers = False, count(1)

    def replays(self, commands: Array, registers: Array) -> list[Callable[[], int]]:
        """Returns two functions that replay until a request: alone, and on acquired threads."""
        words = commands.ctypes.data, registers.ctypes.data
        # Arguments that are converted once spare half the time of a foreign call.
        return [
            partial(self._replay, *map(ctypes.c_void_p.from_param, (*words, pool.address)))
            for pool in (self._alone, self._shared)
        ]

    def acquire(self, has_threads: list[bool]) -> None:
        """Wakes the threads, without waiting for them: they join in as they arrive.

        The one item of `has_threads` says whether the caller has them.
        """
        # An interrupt right after a plain call would lose its result, but cannot come in `map`.
        has_threads[:] = map(self._owner.acquire, (False,))
        if not has_threads[0]:
            return
        self._words[thread_pool.IS_IN_USE] = 1
        if not self._are_started:
            self._start_threads()
        self._wake(1, 2)

    def _wake(self, first: int, end: int) -> None:
        for number in range(first, min(end, self.threads)):
            _try_lock(self._alarms[number], False)  # So wake-ups never pile up.
            _release_lock(self._alarms[number])

    def release(self, has_threads: list[bool]) -> None:
        """Does all or nothing, so a caller that is interrupted just calls this again."""
        if has_threads[0]:
            has_threads[0], self._words[thread_pool.IS_IN_USE] = False, 0
            self._owner.release()

    def _start_threads(self) -> None:
        with suppress(RuntimeError):  # If a thread cannot start, the others take its tasks.
            for number in range(1, self.threads):
                threading.Thread(target=self._serve, name=f"refc-{number}", daemon=True).start()
        self._are_started = True

    def _serve(self) -> None:
        """After an interrupt the threads are started again, so each takes a number that is free."""
        if (number := next(self._numbers)) >= self.threads:
            return
        end = number * thread_pool.FAN_OUT + 2
        while True:
            self._work(self._shared.address, number)
            # The loop in an artifact of refc 0.1.0 returns, and leaves sleep to the host.
            _take_lock(self._alarms[number], True)
            self._wake(end - thread_pool.FAN_OUT, end)


def pool_for(instruction_set: str, replay_code: bytes) -> Pool:
    """A pool has at most one thread for each core, since more could only wait for each other."""
    threads = min(processors.thread_count(), processors.core_count())
    return _pool(instruction_set, replay_code, threads)


@cache
def _pool(instruction_set: str, replay_code: bytes, threads: int) -> Pool:
    return Pool(NativeCode(instruction_set, [replay_code]), threads)
