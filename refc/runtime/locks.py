"""Locks that a forked child can still take, or that tell it why it cannot."""

import os
import threading
import weakref
from _thread import RLock
from itertools import count

from refc.errors import ExecutionError

_SECONDS_BEFORE_FORK = 5  # A fork waits only so long for a call, which may be waiting for it.


class ForkSafeLock(RLock):  # type: ignore[misc]
    """A reentrant lock on `what`. A fork takes it, so that the child finds no call half done.

    It keeps the methods of Python's own lock, between which and `with` no interrupt can come.
    """

    def __new__(cls, what: str, survives_fork: bool = True) -> "ForkSafeLock":
        return super().__new__(cls)

    def __init__(self, what: str, survives_fork: bool = True) -> None:
        self._what, self._survives_fork = what, survives_fork
        _LOCKS[next(_NUMBERS)] = self


class _Refusing(ForkSafeLock):  # type: ignore[misc]
    """A lock becomes this in a child that cannot have what the lock guards."""

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if blocking and timeout < 0:
            cause = "was in use as" if self._survives_fork else "was opened before"
            advice = "spawn the process instead"
            raise ExecutionError(f"{self._what} {cause} this process forked; {advice}")
        return False

    __enter__ = acquire


_NUMBERS = count()
_LOCKS = weakref.WeakValueDictionary[int, ForkSafeLock]()
_forking = threading.local()


def _before_fork() -> None:
    # The newest comes first, as a call takes its module's lock and then an older device's.
    locks = (reference() for reference in reversed(_LOCKS.valuerefs()))
    surviving = (lock for lock in locks if lock and lock._survives_fork)
    _forking.held = [lock for lock in surviving if lock.acquire(timeout=_SECONDS_BEFORE_FORK)]


def _after_fork() -> None:
    while _forking.held:
        _forking.held.pop().release()


def _in_child() -> None:
    for lock in set(_LOCKS.values()) - set(_forking.held):
        lock.__class__ = _Refusing
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
