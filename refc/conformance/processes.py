"""Calls a function in a child process, so that a crash or a hang is only a failed call."""

import multiprocessing
import os
import re
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Generic, TypeVar

from refc.errors import Error

T = TypeVar("T")

# A process is replaced after this many calls, since Numba never frees a compiled kernel.
_CALLS_PER_PROCESS = 500
# This finds the line with which C, LLVM, Abseil or Python explains an abort.
_FAILED_CHECK = re.compile(r"(Assertion |LLVM ERROR|Check failed|Fatal Python error|UNREACHABLE).*")
_LONGEST_WAIT_SECONDS = 60  # `poll` overflows on a very long timeout, so it waits in stretches.


class Failure(Error):
    """Signals a call that gave no result: it raised an error, crashed or timed out."""


class Process(Generic[T]):
    """Serves calls of `function` in a child process.

    A fork starts quickly, since it has the compiler imported already. But it is unsafe once XLA or
    a GPU is in use, so the caller says whether it `may_fork`.
    """

    def __init__(self, function: Callable[..., T], may_fork: bool) -> None:
        method = "fork" if may_fork and sys.platform == "linux" else "spawn"
        context: Any = multiprocessing.get_context(method)
        self.connection, theirs = context.Pipe()
        # The child's stderr goes through a file, so that a crash can be told by its last words.
        descriptor, self._log_path = tempfile.mkstemp(prefix="refc-", suffix=".log")
        self._log = open(descriptor, errors="replace")  # noqa: SIM115 (`stop` closes it)
        served = theirs, self.connection, function, self._log_path
        self._process = context.Process(target=_serve, args=served)
        self._process.start()
        theirs.close()
        self._calls_left = _CALLS_PER_PROCESS

    @property
    def is_reusable(self) -> bool:
        return self._calls_left > 0 and self._process.is_alive()

    def start(self, *arguments: object) -> None:
        self.started = time.monotonic()
        self._calls_left -= 1
        # If the child has died, `result` reports how.
        with suppress(BrokenPipeError, ConnectionResetError):
            self.connection.send(arguments)

    def result(self, timeout: float) -> T:
        """Returns the call's result, or raises `Failure` `timeout` seconds after its start."""
        while not self.connection.poll(self.wait_seconds(timeout)):
            if not self.wait_seconds(timeout):
                self.stop()
                raise Failure(f"timed out after {timeout:g} s")
        try:
            answer: T | Failure = self.connection.recv()
        except (EOFError, OSError):
            self._process.join()
            raise crash(self._process.exitcode or 0, stderr=self._log.read()) from None
        sys.stderr.write(self._log.read())
        if isinstance(answer, Failure):
            raise answer
        return answer

    def wait_seconds(self, timeout: float) -> float:
        """Returns the seconds for the next wait, which are 0 once the time has run out."""
        return min(max(self.started + timeout - time.monotonic(), 0), _LONGEST_WAIT_SECONDS)

    def stop(self) -> None:
        """Kills the child, along with any commands that it has started."""
        if self.connection.closed:
            return
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self.connection.close()
        self._log.close()
        os.unlink(self._log_path)


def crash(exit_code: int, program: str = "", stderr: str = "") -> Failure:
    cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
    if check := _FAILED_CHECK.search(stderr):
        cause = f"{cause}: {check[0].strip()[:300]}"
    return Failure(f"{program} crashed: {cause}".lstrip())


def _serve(
    connection: Connection, parents_end: Connection, function: Callable[..., T], log: str
) -> None:
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    parents_end.close()  # Once this copy is closed, the child notices when the parent is gone.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the parent stops the child.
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
    """Calls `function`, and turns any exception into a `Failure`."""
    try:
        return function(*arguments)
    except Error as error:
        raise Failure(error.message) from None
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(frame.filename).name}:{frame.lineno}"
        raise Failure(f"crashed: {type(error).__name__} at {where}: {error}") from None
