"""The interpreter's process grid: each process is a thread, and one of them runs at a time."""

from __future__ import annotations

import contextvars
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from refc.dialects.core.op import Op
from refc.errors import ExecutionError


class Grid:
    """Processes talk through queues. When all that are left wait in vain, they all fail."""

    def __init__(self, replicas: int, partitions: int) -> None:
        self.replicas, self.partitions = replicas, partitions
        self._queues = defaultdict[Hashable, deque[Any]](deque)
        self._turn = threading.Condition()
        self._running = 1
        self._awaited: list[deque[Any]] = []
        self._failures: list[BaseException] = []

    def put(self, key: Hashable, message: Any) -> None:
        self._queues[key].append(message)

    def take(self, key: Hashable, op: Op) -> Any:
        queue = self._queues[key]
        with self._turn:
            self._awaited.append(queue)
            self._turn.notify_all()
            while not queue:
                if self._failures or (
                    len(self._awaited) == self._running and not any(self._awaited)
                ):
                    raise ExecutionError(f"{op.name} waits for what no process sends", op.where)
                self._turn.wait()
            del self._awaited[[q is queue for q in self._awaited].index(True)]
        return queue.popleft()

    def run(self, programs: Sequence[Callable[[Process], Any]]) -> list[Any]:
        """What each returns. They are in the order of their ranks."""
        results: list[Any] = [None] * len(programs)

        def serve(rank: int) -> None:
            with self._turn:
                try:
                    results[rank] = programs[rank](Process(self, rank))
                except BaseException as error:
                    self._failures.append(error)
                self._running -= 1
                self._turn.notify_all()

        self._running = len(programs)
        threads = [
            threading.Thread(target=contextvars.copy_context().run, args=(serve, rank), daemon=True)
            for rank in range(len(programs))
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if self._failures:
            raise self._failures[0]
        return results


class Process(NamedTuple):
    grid: Grid
    rank: int  # replica * partitions + partition

    @property
    def replica(self) -> int:
        return self.rank // self.grid.partitions

    @property
    def partition(self) -> int:
        return self.rank % self.grid.partitions
