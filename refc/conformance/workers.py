"""Runs cases in processes that last, and replaces one that crashes or runs out of time."""

import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import wait
from typing import TypeVar

from refc.conformance.cases import Case, Outcome
from refc.conformance.processes import Failure, Process

Task = TypeVar("Task")
Answer = TypeVar("Answer")


def run_cases(
    cases: Sequence[Case], decide: Callable[[Case], Outcome], jobs: int, timeout: float
) -> Iterator[tuple[Case, Outcome]]:
    """Yields each case as it ends."""
    for case, answer, seconds in work_off(list(reversed(cases)), decide, jobs, timeout):
        outcome = Outcome("failed", answer.message) if isinstance(answer, Failure) else answer
        yield case, outcome._replace(seconds=seconds)


def work_off(
    waiting: list[Task], work: Callable[[Task], Answer], jobs: int, timeout: float
) -> Iterator[tuple[Task, Answer | Failure, float]]:
    """Takes tasks from the end of the list, which may grow. Yields each with its seconds."""
    busy: dict[Process[Answer], Task] = {}

    def give_work(worker: Process[Answer]) -> None:
        busy[worker] = waiting.pop()
        worker.start(busy[worker])

    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                give_work(Process(work, may_fork=True))
            patience = min(worker.patience(timeout) for worker in busy)
            ready = wait([worker.connection for worker in busy], patience)
            for worker, task in list(busy.items()):
                if worker.connection in ready or not worker.patience(timeout):
                    seconds = time.monotonic() - worker.started
                    yield task, _answer(worker, timeout), seconds
                    if waiting and worker.can_go_on:
                        give_work(worker)
                    else:
                        worker.stop()
                        del busy[worker]
    finally:
        for worker in busy:
            worker.stop()


def _answer(worker: Process[Answer], timeout: float) -> Answer | Failure:
    try:
        return worker.result(timeout)
    except Failure as failure:
        return failure
