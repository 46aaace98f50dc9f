"""Runs cases in processes that last, and replaces one that crashes or runs out of time."""

import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import wait

from refc.conformance.cases import Case, Outcome
from refc.conformance.processes import Failure, Process

Decide = Callable[[Case], Outcome]


def run_cases(
    cases: Sequence[Case], decide: Decide, jobs: int, timeout: float
) -> Iterator[tuple[Case, Outcome]]:
    """Yields each case as it ends."""
    waiting = list(reversed(cases))
    busy: dict[Process[Outcome], Case] = {}

    def give_work(worker: Process[Outcome]) -> None:
        busy[worker] = waiting.pop()
        worker.start(busy[worker])

    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                give_work(Process(decide, may_fork=True))
            patience = min(worker.patience(timeout) for worker in busy)
            ready = wait([worker.connection for worker in busy], patience)
            for worker, case in list(busy.items()):
                if worker.connection in ready or not worker.patience(timeout):
                    outcome = _outcome(worker, timeout)
                    if waiting and worker.can_go_on:
                        give_work(worker)
                    else:
                        worker.stop()
                        del busy[worker]
                    yield case, outcome
    finally:
        for worker in busy:
            worker.stop()


def _outcome(worker: Process[Outcome], timeout: float) -> Outcome:
    seconds = time.monotonic() - worker.started
    try:
        return worker.result(timeout)._replace(seconds=seconds)
    except Failure as failure:
        return Outcome("failed", failure.message, seconds=seconds)
