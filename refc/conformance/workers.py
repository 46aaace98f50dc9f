"""Runs cases in a pool of worker processes, and replaces a worker that crashes or times out."""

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
    """Yields each case with its outcome, as soon as it ends."""
    for case, answer, seconds in run_tasks(list(reversed(cases)), decide, jobs, timeout):
        outcome = Outcome("failed", answer.message) if isinstance(answer, Failure) else answer
        yield case, outcome._replace(seconds=seconds)


def run_tasks(
    waiting: list[Task], work: Callable[[Task], Answer], jobs: int, timeout: float
) -> Iterator[tuple[Task, Answer | Failure, float]]:
    """Yields each task with its answer and its seconds, as soon as it ends.

    Tasks are taken from the end of `waiting`, to which the caller may add more meanwhile.
    """
    busy: dict[Process[Answer], Task] = {}

    def give_work(worker: Process[Answer]) -> None:
        busy[worker] = waiting.pop()
        worker.start(busy[worker])

    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                give_work(Process(work, may_fork=True))
            wait_seconds = min(worker.wait_seconds(timeout) for worker in busy)
            ready = wait([worker.connection for worker in busy], wait_seconds)
            for worker, task in list(busy.items()):
                if worker.connection in ready or not worker.wait_seconds(timeout):
                    seconds = time.monotonic() - worker.started
                    yield task, _answer(worker, timeout), seconds
                    if waiting and worker.is_reusable:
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
