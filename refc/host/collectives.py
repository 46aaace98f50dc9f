"""The host's part of collectives and of transfers between ranks. It moves bytes, and computes none.

Each target takes `ranks`, the number of ranks that the program was compiled for.
"""

from collections.abc import Sequence

import numpy as np

from refc.elements import Array
from refc.host import peers
from refc.host.calls import DestinationPassing, describe_all
from refc.host.peers import Channel, Peers

OF_RANK, EXCHANGE, PERMUTE, SEND, RECV = (
    f"ranks.{name}" for name in ("of_rank", "exchange", "permute", "send", "recv")
)
Groups = Sequence[Sequence[int]]  # These hold ranks. Each of `pairs` is a source and a target.


def _label(op: str, arrays: Sequence[Array]) -> str:
    return f"{op} of ({describe_all(arrays)})"


def gather(
    own: Peers, op: str, group: Sequence[int], arrays: Sequence[Array], split: int | None = None
) -> list[Sequence[Array]]:
    """Returns each member's arrays, or this rank's part of them along the dimension `split`."""
    label = f"{_label(op, arrays)} among ranks {list(group)}"
    if split is None:
        return own.exchange(group, label, lambda _: arrays)
    parts = [np.split(x, len(group), split) for x in arrays]
    return own.exchange(group, label, lambda place: [x[place] for x in parts])


def permuted(own: Peers, op: str, pairs: Groups, arrays: Sequence[Array]) -> Sequence[Array]:
    """Returns the arrays of this rank's source, or zeros."""
    _post(own, None, _label(op, arrays), pairs, arrays)
    return _take(own, None, _label(op, arrays), pairs, arrays)


def _post(own: Peers, channel: Channel, label: str, pairs: Groups, arrays: Sequence[Array]) -> None:
    for source, target in pairs:
        if source == own.rank:
            own.post(target, channel, label, arrays)


def _take(
    own: Peers, channel: Channel, label: str, pairs: Groups, like: Sequence[Array]
) -> Sequence[Array]:
    for source, target in pairs:
        if target == own.rank:
            return own.take(source, channel, label)
    return [np.zeros_like(x) for x in like]


def of_rank(results: list[Array], values: Sequence[int]) -> None:
    results[0][...] = values[peers.current(len(values)).rank]


def exchange(
    results: list[Array],
    *operands: Array,
    ranks: int,
    op: str,
    groups: Groups,
    split: int | None = None,
) -> None:
    """Row k of a result comes from member k of this rank's group. Any other rows stay zero."""
    own = peers.current(ranks)
    group = next((group for group in groups if own.rank in group), ())
    for place, arrays in enumerate(gather(own, op, group, operands, split)):
        for result, array in zip(results, arrays, strict=True):
            result[place] = array


def permute(results: list[Array], *operands: Array, ranks: int, op: str, pairs: Groups) -> None:
    results[:] = permuted(peers.current(ranks), op, pairs, operands)


def _on_channel(channel: Channel, arrays: Sequence[Array]) -> str:
    return f"{_label('a transfer', arrays)} on channel {channel}"


def send(*payload: Array, ranks: int, channel: Channel, pairs: Groups) -> None:
    _post(peers.current(ranks), channel, _on_channel(channel, payload), pairs, payload)


def recv(results: list[Array], ranks: int, channel: Channel, pairs: Groups) -> None:
    results[:] = _take(peers.current(ranks), channel, _on_channel(channel, results), pairs, results)


TARGETS = {
    OF_RANK: DestinationPassing(of_rank),
    EXCHANGE: DestinationPassing(exchange),
    PERMUTE: DestinationPassing(permute),
    SEND: send,
    RECV: DestinationPassing(recv),
}
