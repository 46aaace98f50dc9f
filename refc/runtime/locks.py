"""Locks that a forked child can still take, or that tell it why it cannot."""

import os
import threading
import weakref
from itertools import count

from refc.errors import ExecutionError

_SECONDS_BEFORE_FORK = 5  # that a fork waits for a call, which may itself wait for the forker


class ForkSafeLock:
    """A reentrant lock on `what`. A fork takes it, so that the child finds no call half done."""

    def __init__(self, what: str, survives_fork: bool = True) -> None:
        self._what, self._survives_fork = what, survives_fork
        self._lock, self._refusal = threading.RLock(), ""
        _LOCKS[next(_NUMBERS)] = self

    def acquire(self, blocking: bool = True) -> bool:
        if self._refusal and blocking:
            raise ExecutionError(self._refusal)
        return not self._refusal and self._lock.acquire(blocking)

    def release(self) -> None:
        self._lock.release()

    __enter__ = acquire

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


_NUMBERS = count()
_LOCKS = weakref.WeakValueDictionary[int, ForkSafeLock]()
_forking = threading.local()


def _before_fork() -> None:
    # The newest first, as a call takes the lock of its module and then that of an older device.
    locks = (reference() for reference in reversed(_LOCKS.valuerefs()))
    _forking.held = [
        lock
        for lock in locks
        if lock and lock._survives_fork and lock._lock.acquire(timeout=_SECONDS_BEFORE_FORK)
    ]


def _after_fork() -> None:
    while _forking.held:
        _forking.held.pop().release()


def _in_child() -> None:
    for lock in set(_LOCKS.values()) - set(_forking.held):
        cause = "was in use as" if lock._survives_fork else "was opened before"
        lock._refusal = f"{lock._what} {cause} this process forked; spawn the process instead"
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
