"""Passes messages between ranks, be they threads or MPI processes, and ends them all together.

Ranks work in sessions. In a session, messages between two ranks arrive in order, and each rank's
last is its exit status. No rank leaves before it has every status, so all succeed or all fail.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple, Protocol, TypeVar

from refc.elements import Array
from refc.errors import Error, ExecutionError

T = TypeVar("T")
Channel = int | str | None  # All collectives share None, so their order is checked.

# A waiting rank sends a probe after a timeout, which doubles from the first to the longest.
_FIRST_TIMEOUT, _LONGEST_TIMEOUT = 0.05, 1.0
_END = "the end of its work"


class Data(NamedTuple):
    sender: int
    channel: Channel
    label: str  # This says what the sender is doing, which the receiver must be doing too.
    arrays: Sequence[Array]


class Wait(NamedTuple):
    rank: int
    label: str
    number: int  # This tells one wait of a rank from the next.


class Probe(NamedTuple):
    """Detects a deadlock by edge chasing: each waiting rank passes it to the one it waits for."""

    sender: int
    received: int  # If the receiver has sent it more messages than these, the sender may go on.
    waits: tuple[Wait, ...]


class Status(NamedTuple):
    sender: int
    failure: str | None


Message = Data | Probe | Status


class Transport(Protocol):
    def send(self, receiver: int, message: Message) -> None:
        """Sends without waiting for the receiver."""

    def receive(self, timeout: float) -> Message | None:
        """Returns the next message from any rank, or None after that many seconds."""


class Peers:
    """Sends and receives the messages of one rank in a session."""

    def __init__(self, rank: int, count: int, transport: Transport) -> None:
        self.rank, self.count, self._transport = rank, count, transport
        self.statuses: dict[int, str | None] = {}
        self._others = [other for other in range(count) if other != rank]
        self._arrived = defaultdict[tuple[int, Channel], deque[Data]](deque)
        self._sent, self._received = Counter[int](), Counter[int]()
        self._takes = 0
        self._failure: str | None = None  # A collective's failure lasts, even if it is caught.

    def run(self, work: Callable[[], T]) -> T:
        """Runs `work` as this rank's part of the session."""
        token = _current.set(self)
        try:
            result = work()
            self.exchange(range(self.count), _END, lambda _: ())
        except BaseException as error:
            follows_another = any(self.statuses.values())
            self.conclude(None if follows_another else _describe(error))
            raise
        finally:
            _current.reset(token)
        self.conclude(None)
        self._raise_failures()
        return result

    def conclude(self, failure: str | None) -> None:
        self.statuses[self.rank] = failure
        for other in self._others:
            self._transport.send(other, Status(self.rank, failure))
        while len(self.statuses) < self.count:
            if isinstance(message := self._transport.receive(_LONGEST_TIMEOUT), Status):
                self.statuses[message.sender] = message.failure

    def exchange(
        self, group: Sequence[int], label: str, arrays_for: Callable[[int], Sequence[Array]]
    ) -> list[Sequence[Array]]:
        """Gives each member the arrays for its place in the group, and returns what each gave."""
        for place, member in enumerate(group):
            self.post(member, None, label, arrays_for(place))
        return [self.take(member, None, label) for member in group]

    def post(self, receiver: int, channel: Channel, label: str, arrays: Sequence[Array]) -> None:
        data = Data(self.rank, channel, label, arrays)
        if receiver == self.rank:
            self._arrived[receiver, channel].append(data)
        else:
            self._sent[receiver] += 1
            self._transport.send(receiver, data)

    def take(self, sender: int, channel: Channel, label: str) -> Sequence[Array]:
        if self._failure:
            raise ExecutionError(self._failure)
        self._takes += 1
        queue, wait = self._arrived[sender, channel], Wait(self.rank, label, self._takes)
        timeout = _FIRST_TIMEOUT
        while not queue:
            self._raise_failures()
            if sender == self.rank:
                raise self._deadlock([wait])
            match message := self._transport.receive(timeout):
                case Data():
                    self._received[message.sender] += 1
                    self._arrived[message.sender, message.channel].append(message)
                case Status():
                    self.statuses[message.sender] = message.failure
                case Probe() if message.received == self._sent[message.sender]:
                    self._pass_on(message.waits, wait, sender)
                case None:
                    self._pass_on((), wait, sender)
                    timeout = min(2 * timeout, _LONGEST_TIMEOUT)
        data = queue.popleft()
        if data.label != label:
            places = f"rank {self.rank} is at {label}, but rank {sender} is at {data.label}"
            raise self._error(f"the ranks disagree: {places}")
        return data.arrays

    def _pass_on(self, waits: tuple[Wait, ...], own: Wait, awaited: int) -> None:
        if waits[:1] == (own,):
            raise self._deadlock(waits)
        if all(wait.rank != self.rank for wait in waits):
            self._transport.send(awaited, Probe(self.rank, self._received[awaited], (*waits, own)))

    def _deadlock(self, waits: Sequence[Wait]) -> ExecutionError:
        places = "; ".join(f"rank {wait.rank} is at {wait.label}" for wait in sorted(waits))
        return self._error(f"the ranks wait for what none of them sends: {places}")

    def _error(self, message: str) -> ExecutionError:
        self._failure = message
        return ExecutionError(message)

    def _raise_failures(self) -> None:
        for rank, failure in sorted(self.statuses.items()):
            if failure:
                raise ExecutionError(f"rank {rank} failed: {failure}")


def _describe(error: BaseException) -> str:
    """Returns a message that is never empty, since that would pass for success."""
    is_explained = isinstance(error, Error) and error.message
    return str(error) if is_explained else f"{type(error).__name__}: {error}"


_current = ContextVar[Peers | None]("peers", default=None)


def is_in_session() -> bool:
    return _current.get() is not None


def current(count: int) -> Peers:
    """Returns the session of a program that was compiled for `count` ranks."""
    peers = _current.get()
    if (found := peers.count if peers else 1) != count or peers is None:
        raise ExecutionError(f"this is written for {count} ranks, but runs on {found}")
    return peers


def from_first_rank(label: str, work: Callable[[], Sequence[Array]]) -> Sequence[Array]:
    """Runs `work` on rank 0 alone, and returns its arrays on every rank."""
    if (peers := _current.get()) is None:
        return work()
    arrays = work() if peers.rank == 0 else ()
    return peers.exchange(range(peers.count), label, lambda _: arrays)[0]


def current_rank() -> int:
    """Returns the caller's rank, in a custom call or under `on_each_rank`. Elsewhere it is 0."""
    peers = _current.get()
    return peers.rank if peers else 0
