"""Finds the side effects of a traced call on Python data, so that real calls can repeat them."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch import Tensor, nn

from refc.errors import CompileError
from refc.frontends.torch.state import ABSENT, DERIVED, Place, State


class Change(NamedTuple):
    place: Place
    old: Any
    new: Any


def unrepeatable(cause: str) -> CompileError:
    return CompileError(f"{cause}, which a compiled call cannot repeat; use torch.compile")


class SavedState:
    """Saves the contents of a state, to find what a trace changes and to undo it."""

    def __init__(self, state: State) -> None:
        self._state, self._opaque = state, state.read_opaque()
        self._named = list(state.read_named())
        self._tables = list(map(_entries_of, state.tables))
        self._reached: set[Hashable] | None = None

    def restrict_to(self, roots: Sequence[Any], reads: Mapping[int, Iterable[str]]) -> None:
        """Ignores what the trace could not reach, which another thread may have changed."""
        state = self._state
        own = {id(vars(x)) for x in state.objects.values() if isinstance(x, nn.Module)}
        replaced = [old for (owner, _), old, _ in self.changes() if id(owner) in own]
        reached = State([*roots, *replaced], reads)
        self._reached = {*own, *reached.objects, *reached.named}

    def _is_reached(self, *keys: Hashable) -> bool:
        return self._reached is None or not self._reached.isdisjoint(keys)

    def _reaches(self, owner: Any, key: Any) -> bool:
        return self._is_reached(id(owner), (id(owner), key))

    def _resized(self) -> Iterator[tuple[Any, dict[Any, Any]]]:
        for table, before in zip(self._state.tables, self._tables, strict=True):
            is_resized = not isinstance(table, dict) and len(table) != len(before)
            if is_resized and self._is_reached(id(table)):
                yield table, before

    def changes(self, writes: Sequence[Place] = ()) -> list[Change]:
        """Lists the changes. A place in `writes` counts even if its value is the same."""
        state, written = self._state, {(id(owner), key) for owner, key in writes}
        pairs = zip(state.named.values(), self._named, state.read_named(), strict=True)
        changes = [Change(place, old, new) for place, old, new in pairs if old is not new]
        for table, before in zip(state.tables, self._tables, strict=True):
            after = _entries_of(table)
            for key in before | after:
                old, new = before.get(key, ABSENT), after.get(key, ABSENT)
                if old is not new or (id(table), key) in written:
                    changes.append(Change(Place(table, key), old, new))
        return [change for change in changes if self._reaches(*change.place)]

    def repeatable_changes(self, writes: Sequence[Place]) -> list[Change]:
        """Lists the assignments, and refuses any change that builds on earlier calls."""
        for (read, value), old in zip(self._state.opaque, self._opaque, strict=True):
            if self._is_reached(id(value)) and read(value) != old:
                raise unrepeatable(f"the module changes a Python {type(value).__name__}")
        for table, _ in self._resized():
            kind = type(table).__name__
            raise unrepeatable(f"the module or a hook changes the length of a {kind}")
        changes = [x for x in self.changes(writes) if x.place.key not in DERIVED]
        for place, old, new in changes:
            if new is not old and isinstance(new, nn.Parameter):
                raise unrepeatable(f"the module makes the parameter {place.key!r}")
        return changes

    def undo(self) -> None:
        for table, before in self._resized():
            table.clear()
            table.extend(before.values())
        for place, old, _ in self.changes():
            place.put(old)


@contextmanager
def swapped(state: State, stand_ins: Mapping[int, Tensor]) -> Iterator[None]:
    """Replaces each of the state's tensors by the stand-in for its `id`, within the block."""
    entries = [*zip(state.named.values(), state.read_named(), strict=True)]
    entries += [(Place(t, key), x) for t in state.tables for key, x in _entries_of(t).items()]
    tensors = [(place, value) for place, value in entries if id(value) in stand_ins]
    try:
        for place, tensor in tensors:
            place.put(stand_ins[id(tensor)])
        yield
    finally:
        for place, tensor in tensors:
            place.put(tensor)


def _entries_of(table: Any) -> dict[Any, Any]:
    return dict(dict.items(table) if isinstance(table, dict) else enumerate(table))


def is_settled(change: Change) -> bool:
    """Returns whether a trace for the change's old value also holds for its new one."""
    return State([change.old], {}).description == State([change.new], {}).description


def replaced_tensors(change: Change) -> list[tuple[Tensor, Tensor]]:
    """Pairs each old tensor of a settled change with the tensor that replaces it."""
    pairs = zip(State([change.old], {}).tensors, State([change.new], {}).tensors, strict=True)
    return [(old, new) for old, new in pairs if old is not new]


def can_stand_in_for(value: Any) -> bool:
    """Returns whether a trace can take the value as an input."""
    is_usual = type(value) in (Tensor, nn.Parameter)
    return is_usual and not (value.is_quantized or value.is_nested or value.is_sparse)
