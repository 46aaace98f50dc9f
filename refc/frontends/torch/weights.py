"""Passes a model's weights to a compiled graph, with little work in each call.

Weights seldom move, so `Views` keeps the arrays that lie over them. Packed weights are copies, so a
`Snapshot` must also notice when their elements change.
"""

import math
import operator
import weakref
from collections.abc import Callable, Sequence
from itertools import compress
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refc.elements import Array, raw
from refc.frontends.torch.tripwires import TensorGuard, reader

# A `Snapshot` compares weights in full up to this total size, and beyond it by samples.
_MOST_COMPARED_BYTES = 2**20
_SAMPLES_OF_A_WEIGHT = 16


def _placement_of(x: Tensor) -> tuple[Any, ...]:
    kind = x.dtype, x.shape, x.device, x.layout, x.is_neg(), x.is_conj()
    return (*kind, x.data_ptr(), x.stride()) if x.layout is torch.strided else kind


def _version_of(x: Tensor) -> tuple[Any, ...]:
    return _placement_of(x), x.is_inference() or x._version


class Views:
    """Holds arrays over the memory of some weights, but does not keep a replaced weight alive."""

    def __init__(self, weights: Sequence[Tensor], arrays: Sequence[Array]) -> None:
        self._guard = TensorGuard(weights, _placement_of, "address")
        self.arrays = list(map(_unowned, arrays))
        self._ends: list[object] = []  # It gains an item when a storage is freed.
        self._storages = [weakref.ref(x.untyped_storage(), self._ends.append) for x in weights]

    def hold(self, weights: Sequence[Tensor]) -> object | None:
        """Returns what keeps the `arrays` valid while it lives, or None if a weight has moved."""
        storages = list(map(operator.call, self._storages))
        return storages if not self._ends and self._guard.holds(weights) else None

    @staticmethod
    def can_lie_over(weight: Tensor) -> bool:
        return not (weight.is_neg() or weight.is_conj())  # The array of such a tensor is a copy.


def _unowned(array: Array) -> Array:
    interface = (array if array.dtype.kind == "c" else raw(array)).__array_interface__
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(array.dtype)


class Snapshot:
    """Tells whether some weights still hold what they did.

    PyTorch counts the writes to a tensor, but not those through `.data` or NumPy. For those, the
    bytes are compared: all of a small model's, and a few elements of each weight of a large one.
    """

    def __init__(self, weights: Sequence[Tensor], arrays: Sequence[Array]) -> None:
        self._guard = TensorGuard(weights, _version_of, "version")
        self._kept = [*map(Tensor.detach, weights), *arrays]  # So no address is reused.
        is_small = sum(array.nbytes for array in arrays) <= _MOST_COMPARED_BYTES
        ordered = [array.transpose(np.argsort(array.strides)[::-1]) for array in arrays]
        is_sampled = [not is_small and x.flags.c_contiguous and x.size > 0 for x in ordered]
        self._readers: list[Callable[[], bytes]] = [
            x.tobytes for x, y in zip(ordered, is_sampled, strict=True) if not y
        ]
        if any(is_sampled):
            self._readers.append(_sampler(list(compress(ordered, is_sampled))))
        self._contents = list(map(operator.call, self._readers))

    def matches(self, weights: Sequence[Tensor]) -> bool:
        is_alike = self._guard.holds(weights)
        return is_alike and list(map(operator.call, self._readers)) == self._contents


def _sampler(arrays: Sequence[Array]) -> Callable[[], bytes]:
    """Returns a function that gathers a few elements from all over each of some dense arrays."""
    width = math.gcd(8, *(n for x in arrays for n in (x.itemsize, x.ctypes.data)))
    addresses = []
    for x in arrays:
        step = x.size // _SAMPLES_OF_A_WEIGHT | 1  # An odd step seldom stays in one column.
        elements = x.ctypes.data + np.arange(0, x.nbytes, step * x.itemsize)
        addresses.append(np.add.outer(elements, range(0, x.itemsize, width)).ravel())
    read = reader(np.concatenate(addresses), width)
    return lambda: read().tobytes()
