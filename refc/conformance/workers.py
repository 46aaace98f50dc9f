"""Runs cases in processes that last, and replaces one that crashes or runs out of time."""

import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from refc.conformance.cases import Case, Outcome

Decide = Callable[[Case], Outcome]

_CASES_PER_PROCESS = 500  # Numba keeps memory for each kernel that it has compiled


def run_cases(
    cases: Sequence[Case], decide: Decide, jobs: int, timeout: float
) -> Iterator[tuple[Case, Outcome]]:
    """Yields each case as it ends."""
    waiting = list(reversed(cases))
    busy: list[_Worker] = []
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                busy.append(_Worker(decide))
                busy[-1].start(waiting.pop())
            patience = min(worker.started for worker in busy) + timeout - time.monotonic()
            wait([worker.connection for worker in busy], min(max(patience, 0), 60))
            for worker in list(busy):
                if outcome := worker.outcome(timeout):
                    case = worker.case
                    if waiting and worker.can_go_on:
                        worker.start(waiting.pop())
                    else:
                        worker.stop()
                        busy.remove(worker)
                    yield case, outcome
    finally:
        for worker in busy:
            worker.stop()


class _Worker:
    def __init__(self, decide: Decide) -> None:
        # A fork has the compiler imported already.
        start: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self.connection, theirs = start.Pipe()
        self._process = start.Process(target=_serve, args=(theirs, self.connection, decide))
        self._process.start()
        theirs.close()
        self._cases_left = _CASES_PER_PROCESS

    @property
    def can_go_on(self) -> bool:
        return self._cases_left > 0 and self._process.is_alive()

    def start(self, case: Case) -> None:
        self.case, self.started = case, time.monotonic()
        self._cases_left -= 1
        self.connection.send(case)

    def outcome(self, timeout: float) -> Outcome | None:
        """None while the case still runs."""
        seconds = time.monotonic() - self.started
        if self.connection.poll():
            try:
                outcome: Outcome = self.connection.recv()
                return outcome._replace(seconds=seconds)
            except (EOFError, OSError):
                self._process.join()
                code = self._process.exitcode or 0
                cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
                return Outcome("failed", f"crashed: {cause}", seconds=seconds)
        if seconds < timeout:
            return None
        self.stop()
        return Outcome("failed", f"timed out after {timeout:g} s", seconds=seconds)

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


def _serve(connection: Connection, parents_end: Connection, decide: Decide) -> None:
    parents_end.close()  # so that it notices when the parent is gone
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops it
    with open(os.devnull, "w") as sys.stdout, suppress(EOFError, OSError):
        while True:
            connection.send(_guarded(decide, connection.recv()))


def _guarded(decide: Decide, case: Case) -> Outcome:
    try:
        return decide(case)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(frame.filename).name}:{frame.lineno}"
        return Outcome("failed", f"crashed: {type(error).__name__} at {where}: {error}")
