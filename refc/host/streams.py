"""The host's end of infeeds, outfeeds and channels, unless the user registers another.

They are queues that last for one call. What is left in them when it ends is dropped.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from refc.elements import Array
from refc.errors import ExecutionError

INFEED, OUTFEED, SEND, RECV = (f"stablehlo.{op}" for op in ("infeed", "outfeed", "send", "recv"))
FILL_INFEED, SEND_TO_SELF, RECV_FROM_SELF = "refc.fill_infeed", "refc.send", "refc.recv"

_queues = ContextVar[defaultdict[int | None, deque[Sequence[Array]]]]("queues")


@contextmanager
def for_one_call() -> Iterator[None]:
    token = _queues.set(defaultdict(deque))
    try:
        yield
    finally:
        _queues.reset(token)


def _queue(channel: int | None) -> deque[Sequence[Array]]:
    """None is the infeed."""
    if _queues.get(None) is None:
        _queues.set(defaultdict(deque))
    return _queues.get()[channel]


def send(*payload: Array, channel: int | None = None) -> None:
    _queue(channel).append(payload)


def recv(channel: int) -> Sequence[Array]:
    if not _queue(channel):
        raise ExecutionError(
            f"{RECV} has nothing to receive on channel {channel}; "
            f'refc.register_custom_call("{RECV}", ...) can stand for the host'
        )
    return _queue(channel).popleft()


def infeed(config: str) -> Sequence[Array]:
    if not _queue(None):
        raise ExecutionError(
            f'{INFEED} has nothing to read; refc.register_custom_call("{INFEED}", ...) can feed it'
        )
    return _queue(None).popleft()


def outfeed(*payload: Array, config: str) -> None:
    """Nothing in a program can read it back."""


TARGETS = {
    INFEED: infeed,
    OUTFEED: outfeed,
    **dict.fromkeys((SEND, SEND_TO_SELF, FILL_INFEED), send),
    **dict.fromkeys((RECV, RECV_FROM_SELF), recv),
}
