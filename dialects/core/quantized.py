"""`!quant.uniform<...>`: integers that stand for the floats `(integer - zero point) * scale`."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from refc.dialects.core.types import ElementType, Shape
from refc.elements import info_of


@dataclass(frozen=True)
class Quantization:
    """Holds the parameters of a quantized type. Invalid ones raise `ValueError`."""

    storage: ElementType
    least: int
    greatest: int
    expressed: ElementType
    dimension: int | None  # It is None if one scale serves the whole tensor.
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]

    def __post_init__(self) -> None:
        least, greatest = self.storage.limits
        fits = least <= self.least < self.greatest <= greatest
        _require(fits, "(C3) storage_min is below storage_max, and the storage type holds both")
        _require(self.expressed.is_float, "the expressed type is a float")
        info = info_of(self.expressed.dtype)
        tiny, huge = float(info.smallest_subnormal), float(info.max)
        is_positive = all(scale >= tiny for scale in self.scales)
        _require(is_positive, f"(C5) the scales are positive in {self.expressed}")
        is_finite = max(self.scales, default=0) <= huge
        _require(is_finite, f"(C6) the scales are finite in {self.expressed}")
        if self.dimension is None:
            _require(len(self.scales) == 1, "(C10) without a dimension there is one scale")
        else:
            _require(self.dimension >= 0, "(C11) the quantization dimension is not negative")

    def __str__(self) -> str:
        storage = str(self.storage).replace("ui", "u")
        if (self.least, self.greatest) != self.storage.limits:
            storage += f"<{self.least}:{self.greatest}>"
        parameters = ",".join(
            np.format_float_scientific(scale, trim="0") + (f":{point}" if point else "")
            for scale, point in zip(self.scales, self.zero_points, strict=True)
        )
        if self.dimension is None:
            return f"!quant.uniform<{storage}:{self.expressed}, {parameters}>"
        return f"!quant.uniform<{storage}:{self.expressed}:{self.dimension}, {{{parameters}}}>"


def _require(condition: Any, constraint: str) -> None:
    if not condition:
        raise ValueError(f"a quantized type requires that {constraint}")


class QuantizedType(ElementType):
    """An element type that is stored as integers. `quantized_type` gives the one instance."""

    name = "quantized"
    quantization: Quantization

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return self.quantization.storage.dtype

    @cached_property
    def kind(self) -> str:
        return "q"


_INSTANCES: dict[Quantization, QuantizedType] = {}


def quantized_type(quantization: Quantization) -> QuantizedType:
    type = QuantizedType(str(quantization))
    object.__setattr__(type, "quantization", quantization)
    return _INSTANCES.setdefault(quantization, type)


def quantization_of(element: ElementType) -> Quantization | None:
    return element.quantization if isinstance(element, QuantizedType) else None


def expressed(element: ElementType) -> ElementType:
    """Returns the floats that a quantized type stands for. Any other type stands for itself."""
    return element.quantization.expressed if isinstance(element, QuantizedType) else element


def stored(element: ElementType) -> ElementType:
    return element.quantization.storage if isinstance(element, QuantizedType) else element


def baseline(element: ElementType) -> Hashable:
    """Returns the spec's `baseline_element_type`: all but the scales and the zero points."""
    if (q := quantization_of(element)) is None:
        return element
    return q.storage, q.least, q.greatest, q.expressed, q.dimension


def check_quantized_shape(shape: Shape, element: ElementType) -> None:
    """Raises `ValueError` if no op can take such a tensor. The verifier asks, to name the op."""
    if (q := quantization_of(element)) is None:
        return
    is_stored = all(q.least <= point <= q.greatest for point in q.zero_points)
    _require(is_stored, "(C7) the zero points lie between storage_min and storage_max")
    if (axis := q.dimension) is not None:
        _require(axis < len(shape), "(C12) the quantization dimension is below the rank")
        fits = shape[axis] in (None, len(q.scales))
        _require(fits, "(C13) there is a scale for each index of the quantization dimension")
