"""What a function or a global admits."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refc.elements import DTYPES, Array, describe
from refc.errors import ArgumentError
from refc.runtime.arrays import DeviceArray

# What a driver gives for each function. The arguments are checked, contiguous and aligned, and only
# globals among them are written. A GPU's also takes `DeviceArray`s of its own, and gives those.
Runner = Callable[[Sequence[Any]], Sequence[Any]]


class Unprepared(Exception):
    """The `cpu` driver takes any arguments. It raises this if one is not just as kernels need."""


class TensorSpec(NamedTuple):
    shape: tuple[int | None, ...]  # None is a dynamic dimension
    dtype: np.dtype[Any]

    @staticmethod
    def of(described: Mapping[str, Any]) -> "TensorSpec":
        return TensorSpec(tuple(described["shape"]), DTYPES[described["element"]])

    def __str__(self) -> str:
        return describe(self.shape, self.dtype)

    def admits(self, array: Array | DeviceArray) -> bool:
        sizes = zip(self.shape, array.shape, strict=False)
        same_kind = array.dtype.newbyteorder("=") == self.dtype and array.ndim == len(self.shape)
        return same_kind and all(wanted in (None, size) for wanted, size in sizes)

    def checked(self, value: Any, what: str) -> Array:
        """`value` as a contiguous, aligned array of this type."""
        try:
            array = np.asarray(value)
            if array.dtype.type is np.void and array.itemsize == self.dtype.itemsize:
                array = _as_saved(array, self.dtype)
            # A Python number has no dtype of its own, so it takes any that holds its kind.
            is_number = type(value) in (bool, int, float)
            if is_number and np.result_type(value, self.dtype) == self.dtype:
                array = np.asarray(value, self.dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise ArgumentError(f"{what} must be {self}: {error}") from None
        if not self.admits(array):
            found = describe(array.shape, array.dtype)
            raise ArgumentError(f"{what} must be {self}, but is {found}")
        array = np.require(array, self.dtype, ["C", "A"])
        return array if array.dtype is self.dtype else array.view(self.dtype)


def _as_saved(array: Array, dtype: np.dtype[Any]) -> Array:
    """A .npy file holds the types that NumPy itself lacks, such as bf16, as plain bytes."""
    return (
        array.view(dtype) if dtype.type.__module__ != "numpy" and not array.dtype.names else array
    )
