"""Defines the dtypes of the suite, and draws the values that each is tested on."""

import math
import zlib
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from refc.conformance.suite.case import Tolerance
from refc.elements import DTYPES, Array, bits_of, info_of, kind_of, raw, rounded

Shape = tuple[int, ...]

# An element that is in several corners counts for the first of them.
_PRECEDENCE = ("subnormal", "nan", "infinity", "zeros", "extremes")


def dtypes_of(kinds: str, narrow: bool = False) -> list[str]:
    """Lists the dtypes of NumPy's `kinds`. The narrow ones are f8 and the sub-byte numbers."""
    return [name for name in DTYPES if kind(name) in kinds and (narrow or not is_narrow(name))]


def kind(dtype: str) -> str:
    return kind_of(DTYPES[dtype])


def is_narrow(dtype: str) -> bool:
    return dtype != "i1" and bits_of(DTYPES[dtype]) < (16 if kind(dtype) == "f" else 8)


def widened(x: Array) -> Array:
    """Converts `x` to a type in which NumPy computes exactly, or with the least error."""
    wide = {"f": np.float64, "c": np.complex128, "b": bool}.get(kind_of(x.dtype), object)
    if wide is object and x.dtype.kind == "V":
        x = x.astype(np.int8)
    return x.astype(wide)


def narrowed(values: Any, dtype: str) -> Array:
    if kind(dtype) == "f":
        return rounded(np.asarray(values, np.float64), DTYPES[dtype])
    is_small = kind(dtype) in "iu" and is_narrow(dtype)
    return np.asarray(values, np.int8 if is_small else None).astype(DTYPES[dtype])


def limits(dtype: str) -> Any:
    """Returns the `iinfo` of an integer, or the `finfo` of a float or a complex number's parts."""
    return info_of(DTYPES[dtype])


def fits(values: Array, dtype: str) -> Array:
    """Returns a mask of the widened real `values` that the dtype holds exactly."""
    if kind(dtype) in "iu":
        least, most = int(limits(dtype).min), int(limits(dtype).max)
        return np.array([least <= x <= most for x in values.tolist()], bool)
    back = widened(narrowed(values, dtype))
    return np.asarray((back == values) | ((back != back) & (values != values)), bool)


def approximately(dtype: str, scale: float = 0) -> Tolerance:
    """Returns a tolerance of half a float's bits, since the spec states no accuracy.

    `scale` is the size of the terms, which sets the absolute error. An approximation may also
    underflow on its way to a result that is barely normal.
    """
    share, least = math.sqrt(limits(dtype).eps), float(limits(dtype).smallest_normal)
    return Tolerance(share, max(share * scale, 2 * least))


@cache
def pool(dtype: str) -> Array:
    """Returns the values that an elementwise op is tried on: ordinary ones and each corner's."""
    if kind(dtype) == "b":
        return np.array([False, True])
    # All are finite and off the axes, since the rest is implementation-defined.
    if kind(dtype) == "c":
        numbers = [0.5 + 0.25j, -1.5 + 2j, 0.75 - 1.25j, -0.375 - 0.5j, 2 + 3j, 2 - 0.5j]
        return narrowed(numbers, dtype)
    info = limits(dtype)
    if kind(dtype) in "iu":
        least, most = int(info.min), int(info.max)
        integers = {0, 1, 2, 3, 5, 7, 11, -1, -2, -7, info.bits - 1, most // 2 + 1, most // 3}
        integers |= {least, least + 1, most - 1, most}
        held = np.array(sorted(x for x in integers if least <= x <= most), object)
        return narrowed(held, dtype)
    eps, normal = float(info.eps), float(info.smallest_normal)
    magnitudes = [0.3, 0.5, 1, 1.5, 2, 2.5, 3, 0.0, math.inf, math.nan, float(info.max), normal / 4]
    positives = [0.9, 7.1, 20, 100, 0.5 - eps / 4, 1 / eps + 1, eps / 4, normal]
    wanted = np.array([*magnitudes, *positives, *(-x for x in magnitudes)])
    floats = narrowed(wanted, dtype)
    floats = floats[np.isfinite(widened(floats)) | fits(wanted, dtype)]
    return floats[np.sort(np.unique(raw(floats), return_index=True)[1])]


def corners_of(operands: list[Array], results: list[Array]) -> Array:
    """Returns the corner of each position in these vectors."""
    found = {name: np.zeros(len(operands[0]), bool) for name in _PRECEDENCE}
    for x in operands:
        for name, holds in _traits(x).items():
            found[name] |= holds
    for traits in map(_traits, results):
        found["subnormal"] |= traits.get("subnormal", False)
        found["nan"] |= traits.get("nan", False)
        found["extremes"] |= traits.get("infinity", False)
    return np.select(list(found.values()), list(found), "ordinary")


def _traits(x: Array) -> dict[str, Array]:
    if kind_of(x.dtype) in "bc":
        return {}
    size, info = abs(widened(x).astype(np.float64)), info_of(x.dtype)
    if kind_of(x.dtype) in "iu":
        return {"zeros": size == 0, "extremes": size >= min(64, info.max)}
    return {
        "subnormal": (size > 0) & (size < float(info.smallest_normal)),
        "nan": np.isnan(size),
        "infinity": np.isinf(size),
        "zeros": size == 0,
        "extremes": (size >= min(64, float(info.max))) | (size < 1 / 64),
    }


class Draw:
    """Draws tensors of one dtype for one op. They are the same on every run."""

    def __init__(self, op: str, dtype: str, corner: str = "") -> None:
        self.op, self.dtype, self.kind = op, dtype, kind(dtype)
        self.scalar_type = f"tensor<{dtype}>"
        # A dynamic op takes as operands what its static variant has as attributes.
        self.is_dynamic = "dynamic" in op
        # Unlike a `Generator`, a `RandomState` gives the same numbers in every version of NumPy.
        self._random = np.random.RandomState(zlib.crc32(f"{op} {dtype}{corner}".encode()))

    def of(self, values: Any) -> Array:
        return narrowed(values, self.dtype)

    def whole(self, least: int, most: int, *shape: int) -> Array:
        return np.asarray(self._random.randint(least, most + 1, shape, np.int32))

    def uniform(self, least: float, most: float, *shape: int) -> Array:
        return np.asarray(self._random.uniform(least, most, shape))

    def small(self, *shape: int) -> Array:
        """Draws whole numbers so small that sums of their products are exact in any order."""
        least, most = {"b": (0, 1), "u": (0, 2)}.get(self.kind, (-2, 2))
        parts = self.whole(least, most, 2, *shape)
        return self.of(parts[0] + 1j * parts[1] if self.kind == "c" else parts[0])

    def varied(self, *shape: int) -> Array:
        """Draws finite numbers that need all the bits of the type."""
        if self.kind == "b" or is_narrow(self.dtype):
            return self.among(shape, "ordinary", "zeros", "extremes")
        if self.kind in "iu":
            bits = self.whole(0, 255, math.prod(shape) * DTYPES[self.dtype].itemsize)
            return bits.astype(np.uint8).view(DTYPES[self.dtype]).reshape(shape)
        parts = self._random.uniform(0.25, 4, (2, *shape)) * (2 * self.whole(0, 1, 2, *shape) - 1)
        return self.of(parts[0] + 1j * parts[1] if self.kind == "c" else parts[0])

    def among(self, shape: Shape, *corners: str) -> Array:
        """Draws values of these corners in a random order. Each comes up if there is room."""
        values = pool(self.dtype)
        chosen = np.resize(values[np.isin(corners_of([values], []), corners)], math.prod(shape))
        return chosen[self._random.permutation(len(chosen))].reshape(shape)

    def tensors(self, *shape: int, empty: int | None = 0) -> Iterator[tuple[str, Array]]:
        """Yields a tensor for each corner of data movement. `empty` is the dimension to make 0."""
        yield "ordinary", self.varied(*shape)
        if self.kind in "iuf":
            yield "extremes", self.among(shape, "extremes", "zeros", "infinity")
        if self.kind == "f":
            yield "nan", self.among(shape, "nan", "zeros")
        if empty is not None:
            yield "empty", self.varied(*shape[:empty], 0, *shape[empty + 1 :])
