"""The types of the tensors that a function takes and gives."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refc.elements import DTYPES, Array, describe, kind_of, restored
from refc.errors import ArgumentError


class TensorSpec(NamedTuple):
    shape: tuple[int | None, ...]  # None is a dynamic dimension.
    dtype: np.dtype[Any]

    @staticmethod
    def of(described: Mapping[str, Any]) -> "TensorSpec":
        return TensorSpec(tuple(described["shape"]), DTYPES[described["element"]])

    def __str__(self) -> str:
        return describe(self.shape, self.dtype)

    def admits(self, array: Any) -> bool:
        """Returns whether a NumPy array or a `DeviceArray` has this type."""
        sizes = zip(self.shape, array.shape, strict=False)
        same_kind = array.dtype == self.dtype and array.ndim == len(self.shape)
        return same_kind and all(wanted in (None, size) for wanted, size in sizes)

    def checked(self, value: Any, what: str) -> Array:
        """Returns `value` as a contiguous, aligned array of this type. Errors call it `what`."""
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
    if kind_of(dtype) in "iu" and int(array) != number:  # ml_dtypes wraps the number around.
        raise OverflowError(f"{number} does not fit")
    return array


class Signature(NamedTuple):
    """A function's inputs are its caller's arguments, and then the globals that it takes.

    Its outputs are likewise the results, and then the new values of the globals that it gives.
    """

    inputs: Sequence[TensorSpec] = ()
    outputs: Sequence[TensorSpec] = ()
    taken_globals: Sequence[str] = ()
    given_globals: Sequence[str] = ()
    is_initializer: bool = False
    ranks: int | None = None  # Only a program with collectives has ranks.
    is_per_rank: bool = False
    input_names: Sequence[str] = ()  # These are empty if the program gives no names.
    output_names: Sequence[str] = ()

    @staticmethod
    def of(described: Mapping[str, Any]) -> "Signature":
        inputs, outputs = described["inputs"], described["outputs"]
        return Signature(
            list(map(TensorSpec.of, inputs)),
            list(map(TensorSpec.of, outputs)),
            [tensor["global"] for tensor in inputs if "global" in tensor],
            [tensor["global"] for tensor in outputs if "global" in tensor],
            described.get("is_initializer", False),
            described.get("ranks"),
            described.get("is_per_rank", False),
            tuple(tensor["name"] for tensor in inputs if "name" in tensor),
            tuple(tensor["name"] for tensor in outputs if "name" in tensor),
        )

    @property
    def arguments(self) -> Sequence[TensorSpec]:
        return self.inputs[: len(self.inputs) - len(self.taken_globals)]

    @property
    def results(self) -> Sequence[TensorSpec]:
        return self.outputs[: len(self.outputs) - len(self.given_globals)]


def in_order(
    names: Sequence[str], unnamed: Sequence[Any], named: Iterable[tuple[str, Any]], what: str
) -> dict[int, Any]:
    """Places values as Python places arguments. `what` is "input" or "output", for messages."""
    placed = dict(enumerate(unnamed))
    for name, value in named:
        if name not in names:
            known = f"they are {', '.join(names)}" if names else "they have no names"
            raise ArgumentError(f"no {what} is named '{name}'; {known}")
        if names.index(name) in placed:
            raise ArgumentError(f"the {what} '{name}' is given twice")
        placed[names.index(name)] = value
    return placed


def bound_arguments(
    names: Sequence[str], unnamed: Sequence[Any], named: Iterable[tuple[str, Any]]
) -> list[Any]:
    """Returns a call's arguments in order, of which some are given by name."""
    placed = in_order(names, unnamed, named, "input")
    if missing := [name for position, name in enumerate(names) if position not in placed]:
        raise ArgumentError(f"no value is given for {', '.join(missing)}")
    return [placed[position] for position in sorted(placed)]
