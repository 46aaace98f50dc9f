"""A function in a process of its own, so that its crash or its hang is only a result."""

import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Generic, TypeVar

from refc.errors import Error

T = TypeVar("T")

_CALLS_PER_PROCESS = 500  # Numba keeps memory for each kernel that it has compiled


class Failure(Error):
    """A call gave no result: it raised an error, crashed or ran out of time."""


class Process(Generic[T]):
    """A fork has the compiler imported already, but is unsafe once XLA or a GPU is in use."""

    def __init__(self, function: Callable[..., T], may_fork: bool) -> None:
        method = "fork" if may_fork and sys.platform == "linux" else "spawn"
        context: Any = multiprocessing.get_context(method)
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self.connection, function))
        self._process.start()
        theirs.close()
        self._calls_left = _CALLS_PER_PROCESS

    @property
    def can_go_on(self) -> bool:
        return self._calls_left > 0 and self._process.is_alive()

    def start(self, *arguments: object) -> None:
        self.started = time.monotonic()
        self._calls_left -= 1
        with suppress(BrokenPipeError, ConnectionResetError):  # `result` reports how it died
            self.connection.send(arguments)

    def result(self, timeout: float) -> T:
        """Waits until `timeout` seconds after the start."""
        while not self.connection.poll(self.patience(timeout)):
            if not self.patience(timeout):
                self.stop()
                raise Failure(f"timed out after {timeout:g} s")
        try:
            answer: T | Failure = self.connection.recv()
        except (EOFError, OSError):
            self._process.join()
            raise crash(self._process.exitcode or 0) from None
        if isinstance(answer, Failure):
            raise answer
        return answer

    def patience(self, timeout: float) -> float:
        """How long to wait at a stretch. It is 0 once the time has run out."""
        return min(max(self.started + timeout - time.monotonic(), 0), 60)

    def stop(self) -> None:
        """Also ends the commands that it has started."""
        if self.connection.closed:
            return
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self.connection.close()


def crash(exit_code: int) -> Failure:
    cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
    return Failure(f"crashed: {cause}")


def _serve(connection: Connection, parents_end: Connection, function: Callable[..., T]) -> None:
    parents_end.close()  # so that it notices when the parent is gone
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops it
    if sys.platform != "win32":
        os.setsid()
    with open(os.devnull, "w") as sys.stdout, suppress(EOFError, OSError):
        while True:
            arguments = connection.recv()
            try:
                connection.send(guarded(function, *arguments))
            except Failure as failure:
                connection.send(failure)


def guarded(function: Callable[..., T], *arguments: object) -> T:
    """Whatever goes wrong in the call is raised as a `Failure`."""
    try:
        return function(*arguments)
    except Error as error:
        raise Failure(error.message) from None
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(frame.filename).name}:{frame.lineno}"
        raise Failure(f"crashed: {type(error).__name__} at {where}: {error}") from None
