"""Runs ranks as the processes that `mpiexec` has started."""

import atexit
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

from refc.errors import ArtifactError
from refc.host import launcher
from refc.host.peers import Message, Peers

T = TypeVar("T")

_EXITED = "its process has exited"
# A receiver polls for this many seconds, and then sleeps for at most that many between polls.
_BUSY_SECONDS, _LONGEST_NAP = 2e-4, 2e-3


class World:
    """Connects this process to the others, as the transport of one session at a time."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
            from mpi4py.util import pkl5
        except (ImportError, RuntimeError) as error:
            advice = "`pip install mpi4py`, and an MPI library such as `pip install mpich`"
            raise ArtifactError(f"ranks under mpiexec need {advice} ({error})") from None
        self._mpi = MPI
        self._communicator = pkl5.Intracomm(MPI.COMM_WORLD.Dup())
        self.rank: int = self._communicator.Get_rank()
        self.count: int = self._communicator.Get_size()
        self._lock = threading.Lock()
        self._tag = 0  # The tag alternates, since another rank can be one session ahead.
        self._sending: list[Any] = []
        launcher.unwatch()
        atexit.register(self._leave)

    def send(self, receiver: int, message: Message) -> None:
        self._sending = [request for request in self._sending if not request.test()[0]]
        self._sending.append(self._communicator.isend(message, receiver, self._tag))

    def receive(self, timeout: float) -> Message | None:
        """Polls, since MPI's own waits have no timeout, and spin."""
        start = time.monotonic()
        while (found := self._communicator.improbe(tag=self._tag)) is None:
            if (waited := time.monotonic() - start) > timeout:
                return None
            if waited > _BUSY_SECONDS:
                time.sleep(min(waited / 8, _LONGEST_NAP))
        message: Message = found.recv()
        return message

    def run(self, work: Callable[[int], T]) -> T:
        with self._lock:
            try:
                return Peers(self.rank, self.count, self).run(partial(work, self.rank))
            finally:
                self._end_session()

    def _end_session(self) -> None:
        while self._sending:
            self._sending.pop().wait()
        self._tag = 1 - self._tag

    def _leave(self) -> None:
        """Fails each session that the others start, until they all exit too."""
        while not self._mpi.Is_finalized():
            peers = Peers(self.rank, self.count, self)
            peers.conclude(_EXITED)
            self._end_session()
            if set(peers.statuses.values()) == {_EXITED}:
                return


world = cache(World)
