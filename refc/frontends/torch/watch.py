"""Notices, before each call, whether a module's `State` has changed.

A model has thousands of places to look at, and most are entries of dictionaries. A tripwire stands
for all of those. Only when it trips are the entries themselves compared.
"""

import gc
import operator
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, repeat
from types import CellType
from typing import Any

from refc.frontends.torch.state import ABSENT, Place, State, getter_of
from refc.frontends.torch.tripwires import ObjectTripwire, TensorGuard, has_versions

_TABLES = dict, OrderedDict, list, deque
_type_of = operator.attrgetter("dtype", "shape", "device")


class Watch:
    """Tells whether a state is as it was when the watch was made."""

    def __init__(self, roots: Iterable[Any], names: Mapping[int, Iterable[str]]) -> None:
        self._look = partial(State, list(roots), names)
        self._busy: set[int] = set()
        self._renew()
        self._traced, self._holds = self.state.description, True

    def holds(self) -> bool:
        if not self._is_current():
            self._renew()
            self._holds = self.state.description == self._traced
        return self._holds

    def _renew(self) -> None:
        self.state = state = self._look()
        self._all, self._opaque = _Entries(state.named.values(), state.tables), state.read_opaque()
        self._tensors = TensorGuard(state.tensors, _type_of, "layout")
        self._watch()

    def _watch(self) -> None:
        """Puts a tripwire on the dictionaries that have versions, on cells and on empty tables."""
        places, tables = self.state.named.values(), self.state.tables
        candidates = [*map(_dictionary_of, places), *filter(len, tables)]
        versioned = {id(x): x for x in candidates if _has_version(x) and id(x) not in self._busy}
        others = [x for x in tables if type(x) in _TABLES and not x]
        others += [owner for owner, _ in places if type(owner) is CellType]
        self._tripwire = ObjectTripwire(list(versioned.values()), others)
        watched = {*versioned, *map(id, others)}
        self._unwatched = _Entries(
            [place for place in places if id(_dictionary_of(place)) not in watched],
            [x for x in tables if id(x) not in watched],
        )

    def _is_current(self) -> bool:
        """Returns whether each place still holds the same object."""
        if self._tripwire.is_intact():
            is_alike = self._unwatched.are_current()
        else:
            # A script's globals change with each turn of its loop, so their entries are compared.
            if busy := [x for x in self._tripwire.reset() if "__builtins__" in x]:
                self._busy.update(map(id, busy))
                self._watch()
            is_alike = self._all.are_current()
        state = self.state
        is_alike = is_alike and self._tensors.holds(state.tensors, are_same=True)
        return is_alike and (not self._opaque or state.read_opaque() == self._opaque)


def _has_version(table: Any) -> bool:
    """Returns whether a version tells of all changes to a table. It omits those of order."""
    is_unordered = type(table) is dict or (type(table) is OrderedDict and len(table) == 1)
    return is_unordered and has_versions()


def _dictionary_of(place: Place) -> Any:
    """Returns what holds a place. A class shows only a proxy of its dictionary."""
    return gc.get_referents(vars(place.owner))[0] if isinstance(place.owner, type) else place.owner


class _Entries:
    """Remembers which objects some places and some lists and dictionaries hold."""

    def __init__(self, places: Collection[Place], tables: Sequence[Any]) -> None:
        self._getters = [getter_of(place.owner) for place in places]
        self._keys, self._tables = [place.key for place in places], tables
        self._filled = [table for table in tables if len(table)]
        self._mappings = [table for table in self._filled if isinstance(table, dict)]
        self._entries, self._lengths = list(self._read()), list(map(len, tables))

    def _read(self) -> Iterator[Any]:
        named = map(operator.call, self._getters, self._keys, repeat(ABSENT))
        return chain(named, *self._filled, *map(dict.values, self._mappings))

    def are_current(self) -> bool:
        """For speed, all loops run in C."""
        is_as_long = list(map(len, self._tables)) == self._lengths
        return is_as_long and all(map(operator.is_, self._read(), self._entries))
