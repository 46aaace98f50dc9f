"""What a function or a global admits."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refc.elements import DTYPES, Array, describe, kind_of, restored
from refc.errors import ArgumentError

# What a driver gives for each function. The arguments are checked, contiguous and (but on `cpu`)
# aligned, and only globals among them are written. A GPU's also takes `DeviceArray`s of its own,
# and gives those.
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

    def admits(self, array: Any) -> bool:
        sizes = zip(self.shape, array.shape, strict=False)
        same_kind = array.dtype == self.dtype and array.ndim == len(self.shape)
        return same_kind and all(wanted in (None, size) for wanted, size in sizes)

    def checked(self, value: Any, what: str) -> Array:
        """`value` as a contiguous, aligned array of this type."""
        dtype, is_number = self.dtype, type(value) in (bool, int, float, complex)
        try:
            array = _scalar(value, dtype) if is_number else restored(np.asarray(value), dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise ArgumentError(f"{what} must be {self}: {error}") from None
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        if not self.admits(array):
            found = describe(array.shape, array.dtype)
            raise ArgumentError(f"{what} must be {self}, but is {found}")
        array = np.require(array, dtype, ["C", "A"])
        return array if array.dtype is dtype else array.view(dtype)


def _scalar(number: complex, dtype: np.dtype[Any]) -> Array:
    """A Python number has no dtype of its own, so it takes any that holds its kind."""
    if np.result_type(number, dtype) != dtype:
        return np.asarray(number)
    array = np.asarray(number, dtype)
    if kind_of(dtype) in "iu" and int(array) != number:  # ml_dtypes wraps it around
        raise OverflowError(f"{number} does not fit")
    return array


def own_tensors(signature: Mapping[str, Any], side: str) -> list[TensorSpec]:
    """A function's "inputs" or "outputs" that are not globals."""
    return [TensorSpec.of(tensor) for tensor in signature[side] if "global" not in tensor]
