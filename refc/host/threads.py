"""Runs ranks as the threads of one process."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from refc.errors import Error
from refc.host.peers import Message, Peers

T = TypeVar("T")


class _Mailboxes(NamedTuple):
    rank: int
    queues: Sequence[SimpleQueue[Message]]

    def send(self, receiver: int, message: Message) -> None:
        self.queues[receiver].put(message)

    def receive(self, timeout: float) -> Message | None:
        try:
            return self.queues[self.rank].get(timeout=timeout)
        except Empty:
            return None


def alone() -> Peers:
    return Peers(0, 1, _Mailboxes(0, [SimpleQueue()]))


def run(count: int, work: Callable[[int], T]) -> list[T]:
    """Returns `work(rank)` for each rank. Rank 0 is the calling thread, which gets signals."""
    queues = [SimpleQueue[Message]() for _ in range(count)]
    results: list[Any] = [None] * count
    failures: dict[int, BaseException] = {}

    def serve(rank: int) -> None:
        own = Peers(rank, count, _Mailboxes(rank, queues))
        try:
            results[rank] = own.run(partial(work, rank))
        except BaseException as error:
            if own.statuses.get(rank) or isinstance(error, KeyboardInterrupt):
                failures[rank] = error

    threads = [
        threading.Thread(target=contextvars.copy_context().run, args=(serve, rank), daemon=True)
        for rank in range(1, count)
    ]
    for thread in threads:
        thread.start()
    serve(0)
    if not isinstance(failures.get(0), KeyboardInterrupt):
        for thread in threads:
            thread.join()
    if failures:
        rank, error = min(failures.items())
        if len(failures) < count and isinstance(error, Error):
            error.message += f" (on rank {rank})"
        elif len(failures) < count:
            error.add_note(f"on rank {rank}")
        raise error
    return results
