"""Records which constant each laid-out weight comes from, for the cache to make it again."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from refc.abi.signatures import TensorSpec
from refc.elements import Array
from refc.host.layouts import Layout, Recipe

_END_BYTES = 4096  # So many bytes from each end nearly always tell an artifact's blobs apart.


class Derivation(NamedTuple):
    blob: tuple[int, int, int]  # This is what `mark_of` gives for the weight.
    origin: int  # This is the hash of the constant's bytes.
    recipe: str


_recorded = ContextVar[list[Derivation] | None]("derivations", default=None)


@contextmanager
def recording_derivations() -> Iterator[list[Derivation]]:
    token = _recorded.set(found := list[Derivation]())
    try:
        yield found
    finally:
        _recorded.reset(token)


def note_derivation(blob: bytes, origin: bytes, recipe: Recipe) -> None:
    if (recorded := _recorded.get()) is not None:
        recorded.append(Derivation(mark_of(blob), hash(origin), recipe.decode()))


def mark_of(blob: bytes | memoryview) -> tuple[int, int, int]:
    return len(blob), hash(bytes(blob[:_END_BYTES])), hash(bytes(blob[-_END_BYTES:]))


def derived(recipe: str, origin: bytes | memoryview) -> Array:
    """Returns the bytes of the weight that a recipe makes from a constant's bytes."""
    described = json.loads(recipe)
    spec = TensorSpec.of(described)
    stored = np.frombuffer(origin, spec.dtype).reshape(described["shape"])
    return Layout.of(described["layout"]).apply(stored).reshape(-1).view(np.uint8)
