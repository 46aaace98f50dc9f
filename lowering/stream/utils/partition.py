"""Divides work among execute regions, so that no device waits for more than it needs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from refc.dialects import stream
from refc.dialects.core.op import Op, Value
from refc.lowering.analysis.storage import is_resource, origin


class Dependencies:
    """What each op must follow: by the storage that it reads and writes, and by its effects."""

    def __init__(self) -> None:
        self.earlier: dict[Op, list[Op]] = {}
        self._writers: dict[Value | None, Op] = {}  # None stands for the world outside
        self._readers: dict[Value | None, list[Op]] = defaultdict(list)

    def add(self, op: stream.Work) -> None:
        read = [_storage(value) for value in op.operands if is_resource(value)]
        written = [*map(_storage, op.written), *[None] * isinstance(op, stream.AsyncCall)]
        earlier = [self._writers[key] for key in (*read, *written) if key in self._writers]
        for key in written:
            earlier += self._readers.pop(key, [])
            self._writers[key] = op
        for key in read:
            self._readers[key].append(op)
        self.earlier[op] = earlier


def _storage(value: Value) -> Value:
    first = origin(value)
    return first.owner.tensor if isinstance(first.owner, stream.Import) else first


def partition(
    work: Sequence[Op], devices: Mapping[Op, str | None], earlier: Mapping[Op, list[Op]]
) -> list[list[Op]]:
    """Regions of one device each, in an order in which they can be submitted.

    A region ends once it has what another device needs, and before it would wait for one.
    """
    foreign = {op: [x for x in earlier[op] if devices[x] != devices[op]] for op in work}
    awaited = {x for op in work for x in foreign[op]}
    ranks = _ranks(work, earlier, foreign)
    regions: list[list[Op]] = []
    latest: dict[tuple[int, str | None], list[Op]] = {}
    for op in sorted(work, key=ranks.__getitem__):
        region = latest.get(key := (ranks[op][0], devices[op]))
        if (
            region is None
            or (foreign[op] and not foreign[region[-1]])
            or (region[-1] in awaited and op not in awaited)
        ):
            region = latest[key] = []
            regions.append(region)
        region.append(op)
    return regions


def _ranks(
    work: Sequence[Op], earlier: Mapping[Op, list[Op]], foreign: Mapping[Op, list[Op]]
) -> dict[Op, tuple[int, float]]:
    """Work sorts by its stage, which counts the changes of device before it, then as written."""
    ranks: dict[Op, tuple[int, float]] = {}
    later: dict[Op, list[Op]] = defaultdict(list)
    for position, op in enumerate(work):
        stages = (ranks[x][0] + (x in foreign[op]) for x in earlier[op] if x in ranks)
        ranks[op] = max(stages, default=0), position
        for x in earlier[op]:
            later[x].append(op)
    for op in work:  # bytes arrive just before their first use, so that nothing else waits
        if foreign[op] and isinstance(op, stream.AsyncTransfer):
            stage, first_use = min(map(ranks.__getitem__, later[op]), default=(len(work), 0))
            ranks[op] = stage, first_use - 0.5
    return ranks
