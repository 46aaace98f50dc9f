"""The weights that a module is given as it loads."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from difflib import get_close_matches
from itertools import accumulate
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from refc.abi.processors import thread_count
from refc.abi.signatures import TensorSpec
from refc.elements import DTYPES, Array
from refc.errors import ArgumentError, ExecutionError
from refc.host.layouts import ALIGNMENT, Layout, aligned_empty
from refc.options.files import scope_and_path
from refc.runtime.checkpoints import Checkpoint
from refc.runtime.contents import aligned_copy

_LEAST_BYTES_FOR_THREADS = 8 << 20  # Packing so much repays the start of threads.
_MOST_THREADS = 4  # Each may hold a weight of a file twice while it packs that.

# A source is a checkpoint, arrays by key, a mapping from scopes to these, or a list of sources.
Sources = str | os.PathLike[str] | Mapping[str, Any] | Sequence["Sources"] | None
_Source = Checkpoint | Mapping[str, Any]


def from_flags(flags: Iterable[str]) -> Sources:
    """Returns the sources that any number of `--parameters=[scope=]file` name."""
    return [{scope: path} for scope, path in map(scope_and_path, flags)]


def _is_source(value: Any) -> bool:
    """Returns whether a mapping's value is a scope's source, and not an array."""
    is_list = isinstance(value, list | tuple) and len(value) > 0
    return isinstance(value[0] if is_list else value, str | os.PathLike | Mapping)


def _opened(sources: Sources, scope: str, copy: bool) -> Iterator[tuple[str, _Source]]:
    if isinstance(sources, str | os.PathLike):
        yield scope, Checkpoint(sources, is_mapped=not copy)
    elif isinstance(sources, Mapping):
        arrays = {}
        for name, value in sources.items():
            if not scope and _is_source(value):
                yield from _opened(value, name, copy)
            else:
                arrays[name] = value
        yield scope, arrays
    elif isinstance(sources, list | tuple):
        for source in sources:
            yield from _opened(source, scope, copy)
    elif sources is not None:
        kinds = "a safetensors file, a mapping of arrays or a list of these"
        raise ArgumentError(f"parameters are {kinds}, not {type(sources).__name__}")


def _keys(source: _Source) -> Mapping[str, Any]:
    return source.files if isinstance(source, Checkpoint) else source


def _packed_bytes(recipe: Mapping[str, Any]) -> int:
    """Returns the room that a weight's panels take, which is 0 if it has none."""
    layout = Layout.of(recipe["layout"])
    count = layout.result_count(math.prod(recipe["shape"])) if layout.panel_width else 0
    size = (count or 0) * DTYPES[[recipe["element"], *layout.conversions][-1]].itemsize
    return size + -size % ALIGNMENT


class Parameters:
    """A key is looked for in its own scope, and then in the sources that have none.

    Of several sources that hold it, the last counts. Without `copy`, weights stay where they lie.
    """

    def __init__(self, sources: Sources, copy: bool = True) -> None:
        self._sources, self._copies = list(_opened(sources, "", copy))[::-1], copy
        # Functions and ranks share a weight, and it is freed once a GPU has its own copy.
        self._made = WeakValueDictionary[bytes, Array]()

    def weight(self, recipe: bytes, room: Array | None = None) -> Array:
        """Returns the bytes that a `Recipe` describes."""
        if (array := self._made.get(recipe)) is None:
            array = self._made[recipe] = self._make(json.loads(recipe), room)
        return array

    def weights(self, recipes: Sequence[bytes]) -> list[Array]:
        """Returns the bytes of each recipe, and makes all the packed ones in one allocation.

        That is large enough for NumPy to ask for huge pages, from which panels stream faster.
        """
        sizes = {x: _packed_bytes(json.loads(x)) for x in recipes if x not in self._made}
        try:
            whole = aligned_empty([sum(sizes.values())], np.dtype(np.uint8))
        except MemoryError as error:
            raise ExecutionError(f"there is no memory for the packed parameters: {error}") from None
        rooms = dict(zip(sizes, np.split(whole, list(accumulate(sizes.values()))), strict=False))
        made: list[Array] = []  # This keeps the weights alive until they are returned.
        if whole.size >= _LEAST_BYTES_FOR_THREADS:
            with ThreadPoolExecutor(min(thread_count(), _MOST_THREADS)) as threads:
                made += threads.map(self.weight, rooms, rooms.values())
        return [self.weight(recipe, rooms.get(recipe)) for recipe in recipes]

    def _make(self, recipe: Mapping[str, Any], room: Array | None) -> Array:
        scope, key, spec = recipe["scope"], recipe["key"], TensorSpec.of(recipe)
        what = f'the parameter "{scope}"::"{key}"' if scope else f'the parameter "{key}"'
        source = self._source_of(scope, key, f"{what} ({spec})")
        file = source.files[key] if isinstance(source, Checkpoint) else None
        path = file.path if file else None
        value = file.array(key, spec.dtype, what) if file else _keys(source)[key]
        try:
            stored = spec.checked(value, what)
            array = Layout.of(recipe["layout"]).apply(stored, room)
            if self._copies and not file and np.may_share_memory(array, stored):
                array = aligned_copy(array)
        except ArgumentError as error:
            raise ArgumentError(error.message, path) from None
        except (OverflowError, RuntimeError) as error:  # PyTorch raises the second in `__array__`.
            raise ArgumentError(f"{what} cannot be used: {error}", path) from None
        except MemoryError as error:
            raise ExecutionError(f"there is no memory for {what}: {error}") from None
        if file and not np.may_share_memory(array, value):
            file.contents.release()
        return array.reshape(-1).view(np.uint8)

    def _source_of(self, scope: str, key: str, what: str) -> _Source:
        for wanted in (scope, ""):
            for own, source in self._sources:
                if own == wanted and key in _keys(source):
                    return source
        raise ArgumentError(f"{what} is missing{self._advice(key)}")

    def _advice(self, key: str) -> str:
        if not self._sources:
            return "; give it with --parameters=FILE, or with refc.load(..., parameters=...)"
        for scope, source in self._sources:
            if key in _keys(source):
                return f'; that key was given only in the scope "{scope}"'
        keys = [str(key) for _, source in self._sources for key in _keys(source)]
        files = [source.path for _, source in self._sources if isinstance(source, Checkpoint)]
        place = f" from {', '.join(reversed(files))}" if files else ""
        nearest = get_close_matches(key, keys, 1)
        return place + "".join(f'; the nearest key is "{x}"' for x in nearest)
