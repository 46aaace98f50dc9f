"""Tells in a few microseconds that hundreds of dictionaries and tensors have not changed.

A model's weights push all else out of the processor's caches, so asking each object in turn costs a
cache miss or several for each. A tripwire instead reads the words that describe the objects, as a C
extension would, in one gather whose misses overlap. Equal words prove that nothing has changed.
Other words prove nothing, and the caller then asks the objects themselves.

The offsets of those words are found by trial. If the trial fails, there is no tripwire.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import compress
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from refc.elements import Array

_WORD = 8
# A list, a deque and a dictionary keep their length at this offset, and a cell its contents.
_FIRST_FIELD = object.__basicsize__
_MOST_INLINE_DIMENSIONS = 5  # A `TensorImpl` keeps further sizes and strides elsewhere.
_SEARCHED_WORDS = 32  # A `TensorImpl` has fewer.

# Each of these includes those before it.
Depth = Literal["layout", "address", "version"]


def reader(addresses: ArrayLike, width: int = _WORD) -> Callable[[], Array]:
    """Returns a function that reads `width` bytes at each address, which must be aligned."""
    # NumPy refuses the address 0, so this view of all memory starts one element later.
    view = {
        "data": (width, True),
        "shape": (2**59 // width,),
        "typestr": f"=u{width}",
        "version": 3,
    }
    take = np.asarray(SimpleNamespace(__array_interface__=view)).take
    indices = np.asarray(addresses, np.int64) // width - 1
    return partial(take, indices)


def _words_at(addresses: ArrayLike) -> Array:
    return reader(addresses)().astype(np.int64)


class Tripwire:
    """Watches words in stages. A stage is read only if the pointers to it have not changed."""

    def __init__(self, *stages: ArrayLike) -> None:
        self._stages = [(read, read().tobytes()) for read in map(reader, stages)]

    def is_intact(self) -> bool:
        for read, words in self._stages:  # noqa: SIM110 (a generator would take as long as a stage)
            if read().tobytes() != words:
                return False
        return True


def _offset_of(value: int, address: int, size: int) -> int:
    """Returns where a word first lies in an object, or raises `ValueError`."""
    for offset in range(0, size, _WORD):  # Nothing beyond that word is read.
        if reader([address + offset])()[0] == value:
            return offset
    raise ValueError("the object has no such word")


@cache
def _version_offset() -> int | None:
    """Returns where a dictionary counts its changes. Python 3.14 has dropped that count."""
    probe = {"key": 0}
    read = reader(range(id(probe), id(probe) + dict.__basicsize__, _WORD))
    before, probe["key"] = read(), 1
    changed = np.flatnonzero(read() != before)
    return int(changed[0]) * _WORD if len(changed) == 1 else None


def has_versions() -> bool:
    return _version_offset() is not None


class ObjectTripwire(Tripwire):
    """Watches the entries of `dictionaries`, in any order, and the first field of `others`."""

    def __init__(self, dictionaries: Sequence[dict[Any, Any]], others: Sequence[Any]) -> None:
        self._dictionaries, self._others, offset = dictionaries, others, _version_offset() or 0
        versions = [id(x) + offset for x in dictionaries]
        super().__init__([*versions, *(id(x) + _FIRST_FIELD for x in others)])

    def reset(self) -> list[dict[Any, Any]]:
        """Takes the words as they are now, and returns the dictionaries that had changed."""
        [(read, before)] = self._stages
        self._stages = [(read, (now := read()).tobytes())]
        return list(compress(self._dictionaries, now != np.frombuffer(before, np.uint64)))


class _Offsets(NamedTuple):
    impl: int  # A `Tensor` points to its `TensorImpl` here.
    storage: int  # The fields of a `TensorImpl` start with its storage, and end with its keys.
    keys: int
    counter: int  # It points to its version counter here.
    version: int
    data: int  # A `StorageImpl` has its address here.


@cache
def _tensor_offsets() -> _Offsets | None:
    with (
        suppress(ValueError, AttributeError),
        _disable_current_modes(),
        torch.inference_mode(False),
    ):
        offsets = _search_tensor()
        if all(_is_noticed(change, offsets) for change in _TRIALS):
            return offsets
    return None


def _probe() -> Tensor:
    return torch.zeros(2, 3, 5, 7, 11, dtype=torch.float32, device="cpu")


def _search_tensor() -> _Offsets:
    x, size = _probe(), _SEARCHED_WORDS * _WORD
    storage, count = x.untyped_storage(), 13
    for _ in range(count):
        x.zero_()
    first = _offset_of(storage._cdata, x._cdata, size)
    last = _offset_of(torch._C._dispatch_keys(x).raw_repr(), x._cdata, size)
    # `detach` shares the version counter, and `data` makes another.
    fields, kin = np.arange(first, last, _WORD), (x, x.detach(), x.data)
    own, detached, data = (_words_at(y._cdata + fields) for y in kin)
    [counter] = fields[(own == detached) & (own != data) & (own != 0)]
    words = _words_at(own[fields == counter] + np.arange(3) * _WORD)
    # The count has 32 bits, and padding follows it.
    [version] = np.flatnonzero(words.astype(np.uint32) == count) * _WORD
    impl = _offset_of(x._cdata, id(x), Tensor.__basicsize__)
    address = _offset_of(x.data_ptr(), storage._cdata, size)
    return _Offsets(impl, first, last, int(counter), int(version), address)


# A tripwire must notice each of these.
_TRIALS: list[Callable[[Tensor], object]] = [
    lambda x: setattr(x, "data", x.view(torch.int32)),
    lambda x: setattr(x, "data", x.transpose(3, 4)),
    lambda x: setattr(x, "data", x.as_strided(x.shape, (*x.stride()[:4], 0))),
    lambda x: setattr(x, "data", x.clone()),
    lambda x: torch._C._set_neg(x, True),
    lambda x: x.untyped_storage().resize_(2 * x.nbytes),
    lambda x: x.zero_(),
]


def _is_noticed(change: Callable[[Tensor], object], offsets: _Offsets) -> bool:
    tripwire = _tensor_tripwire([x := _probe()], "version", offsets)
    was_intact = tripwire.is_intact()
    change(x)
    return was_intact and not tripwire.is_intact()


def _tensor_tripwire(tensors: Sequence[Tensor], depth: Depth, at: _Offsets) -> Tripwire:
    handles = np.array(list(map(id, tensors)), np.int64) + at.impl
    impls = _words_at(handles)
    stages = [handles, np.add.outer(impls, range(at.storage, at.keys + 1, _WORD)).ravel()]
    if depth != "layout":
        storages, counters = _words_at(impls + at.storage), _words_at(impls + at.counter)
        versions = counters[(counters != 0) & (depth == "version")] + at.version
        stages.append(np.concatenate([storages[storages != 0] + at.data, versions]))
    return Tripwire(*stages)


def _is_plain(x: Tensor) -> bool:
    """Returns whether the fields of a tensor's `TensorImpl` say all about it."""
    return (
        type(x) in (Tensor, torch.nn.Parameter)
        and x.layout is torch.strided
        and not x.is_nested
        and x.ndim <= _MOST_INLINE_DIMENSIONS
    )


class TensorGuard:
    """Tells whether `describe` gives for some tensors what it gave for others.

    It must look no further than `depth`. The guard keeps no tensor alive.
    """

    def __init__(
        self, tensors: Sequence[Tensor], describe: Callable[[Tensor], object], depth: Depth
    ) -> None:
        self._describe, self._depth = describe, depth
        self._arm(tensors)
        self._described = list(map(describe, tensors))
        self._ids: list[int] | None = list(map(id, tensors))

    def _arm(self, tensors: Sequence[Tensor]) -> None:
        offsets = _tensor_offsets() if tensors else None
        is_plain = [bool(offsets) and _is_plain(x) for x in tensors]
        plain = list(compress(tensors, is_plain))
        self._others = [n for n in range(len(tensors)) if not is_plain[n]]
        self._tripwire = _tensor_tripwire(plain, self._depth, offsets) if offsets else Tripwire()

    def holds(self, tensors: Sequence[Tensor], are_same: bool = False) -> bool:
        """`are_same` promises that these are the very objects that the guard was given."""
        # The tripwire may be read only while the objects that it watches are alive.
        are_watched = self._ids is not None if are_same else list(map(id, tensors)) == self._ids
        if are_watched and self._tripwire.is_intact():
            others, described = self._others, self._described
            return not others or all(self._describe(tensors[n]) == described[n] for n in others)
        self._ids = None
        self._arm(tensors)  # This comes first, so that a change made meanwhile trips it.
        if is_alike := list(map(self._describe, tensors)) == self._described:
            self._ids = list(map(id, tensors))
        return is_alike
