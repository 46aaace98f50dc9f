"""The host's end of infeeds, outfeeds, channels and probes, unless the user registers another.

They are queues that last for one call. What is left in them when it ends is dropped.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from refc.elements import Array, describe
from refc.errors import ExecutionError

INFEED, OUTFEED, SEND, RECV = (f"stablehlo.{op}" for op in ("infeed", "outfeed", "send", "recv"))
PROBE, PRINT = "refc.probe", "refc.print"
FILL_INFEED, SEND_TO_SELF, RECV_FROM_SELF = "refc.fill_infeed", "refc.send", "refc.recv"

_queues = ContextVar[defaultdict[int | str | None, deque[Sequence[Array]]]]("queues")


@contextmanager
def for_one_call() -> Iterator[None]:
    token = _queues.set(defaultdict(deque))
    try:
        yield
    finally:
        _queues.reset(token)


def _queue(channel: int | str | None) -> deque[Sequence[Array]]:
    """None is the infeed, and a string is a probe."""
    if _queues.get(None) is None:
        _queues.set(defaultdict(deque))
    return _queues.get()[channel]


def send(*payload: Array, channel: int | None = None) -> None:
    _queue(channel).append(payload)


def recv(channel: int) -> Sequence[Array]:
    if not _queue(channel):
        advice = f'refc.register_custom_call("{RECV}", ...) can stand for the host'
        raise ExecutionError(f"{RECV} has nothing to receive on channel {channel}; {advice}")
    return _queue(channel).popleft()


def infeed(config: str) -> Sequence[Array]:
    if not _queue(None):
        advice = f'refc.register_custom_call("{INFEED}", ...) can feed it'
        raise ExecutionError(f"{INFEED} has nothing to read; {advice}")
    return _queue(None).popleft()


def outfeed(*payload: Array, config: str) -> None:
    """Nothing in a program can read it back."""


def probe(value: Array, probe_id: str) -> None:
    _queue(probe_id).append([value])


def probed(probe_id: str, iteration: int) -> Array:
    if not 0 <= iteration < len(_queue(probe_id)):
        raise ExecutionError(f"the probe '{probe_id}' has no value from iteration {iteration}")
    return _queue(probe_id)[iteration][0]


def print_tensor(value: Array) -> None:
    print(f"{describe(value.shape, value.dtype)}={value.tolist()}")


TARGETS = {
    PROBE: probe,
    PRINT: print_tensor,
    INFEED: infeed,
    OUTFEED: outfeed,
    **dict.fromkeys((SEND, SEND_TO_SELF, FILL_INFEED), send),
    **dict.fromkeys((RECV, RECV_FROM_SELF), recv),
}
