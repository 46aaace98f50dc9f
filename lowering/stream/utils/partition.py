"""Divides work among execute regions, so that no device waits for more than it needs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from refc.dialects import stream
from refc.dialects.core.op import Op, Value
from refc.lowering.analysis.storage import Origins, is_resource


class Dependencies:
    """Records which ops each op must follow, because of the storage it uses or its effects."""

    def __init__(self) -> None:
        self.earlier: dict[Op, list[Op]] = {}
        self._writers: dict[Value | None, Op] = {}  # None stands for the world outside.
        self._readers: dict[Value | None, list[Op]] = defaultdict(list)

    def add(self, op: stream.Work) -> None:
        storage = Origins().storage
        read = [storage(value) for value in op.operands if is_resource(value)]
        written: list[Value | None] = list(map(storage, op.written))
        if isinstance(op, stream.AsyncCall):
            written.append(None)
        earlier = [self._writers[key] for key in (*read, *written) if key in self._writers]
        for key in written:
            earlier += self._readers.pop(key, [])
            self._writers[key] = op
        for key in read:
            self._readers[key].append(op)
        self.earlier[op] = earlier


def partition(
    work: Sequence[Op], devices: Mapping[Op, str | None], earlier: Mapping[Op, list[Op]]
) -> list[list[Op]]:
    """Returns regions of one device each, in an order in which they can be submitted.

    A region ends once it has what another device needs, and before it would wait for one.
    """
    foreign = {op: [x for x in earlier[op] if devices[x] != devices[op]] for op in work}
    awaited = {x for op in work for x in foreign[op]}
    keys = _sort_keys(work, earlier, foreign)
    regions: list[list[Op]] = []
    latest: dict[tuple[int, str | None], list[Op]] = {}
    for op in sorted(work, key=keys.__getitem__):
        region = latest.get(key := (keys[op][0], devices[op]))
        if (
            region is None
            or (foreign[op] and not foreign[region[-1]])
            or (region[-1] in awaited and op not in awaited)
        ):
            region = latest[key] = []
            regions.append(region)
        region.append(op)
    return regions


def _sort_keys(
    work: Sequence[Op], earlier: Mapping[Op, list[Op]], foreign: Mapping[Op, list[Op]]
) -> dict[Op, tuple[int, float]]:
    """Orders work by its stage, which counts the changes of device before it, then as written."""
    keys: dict[Op, tuple[int, float]] = {}
    later: dict[Op, list[Op]] = defaultdict(list)
    for position, op in enumerate(work):
        stages = (keys[x][0] + (x in foreign[op]) for x in earlier[op] if x in keys)
        keys[op] = max(stages, default=0), position
        for x in earlier[op]:
            later[x].append(op)
    for op in work:  # Bytes arrive just before their first use, so that nothing else waits.
        if foreign[op] and isinstance(op, stream.AsyncCopy):
            stage, first_use = min(map(keys.__getitem__, later[op]), default=(len(work), 0))
            keys[op] = stage, first_use - 0.5
    return keys
