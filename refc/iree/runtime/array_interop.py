"""Defines the arrays that a call returns, which NumPy accepts as its own."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from refc.elements import NAMES, Array
from refc.iree.runtime.errors import InvalidArgument
from refc.iree.runtime.system_setup import HalDevice
from refc.runtime import arrays
from refc.runtime.gpu.arrays import DeviceArray as HeldArray


class _Shape(list[int]):
    """IREE's shape is a list, and NumPy's a tuple. This equals both."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and list(self) == list(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, held: Array | HeldArray) -> None:
        self.held = held

    @property
    def shape(self) -> list[int]:
        return _Shape(self.held.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.held.dtype

    @property
    def is_host_accessible(self) -> bool:
        return isinstance(self.held, np.ndarray)

    def __repr__(self) -> str:
        return f"<IREE DeviceArray: shape={self.shape}, dtype={self.dtype}>"

    def to_host(self) -> Array:
        """Returns the array itself if it is on the host, and otherwise a copy."""
        return np.asarray(self.held)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.held, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if "out" in keywords:
            keywords["out"] = tuple(map(_on_host, keywords["out"]))
        return getattr(ufunc, method)(*map(_on_host, inputs), **keywords)

    def astype(self, *arguments: Any, **keywords: Any) -> Any:
        return self.to_host().astype(*arguments, **keywords)

    def reshape(self, *arguments: Any, **keywords: Any) -> Any:
        return self.to_host().reshape(*arguments, **keywords)

    def __getitem__(self, index: Any) -> Any:
        return self.to_host()[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.to_host())

    def __len__(self) -> int:
        return len(self.to_host())

    def __bool__(self) -> bool:
        return bool(self.to_host())

    def __int__(self) -> int:
        return int(self.to_host())

    def __float__(self) -> float:
        return float(self.to_host())

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a NumPy array."""
        return np.array, (self.to_host(),)


def _on_host(value: Any) -> Any:
    return value.to_host() if isinstance(value, DeviceArray) else value


def asdevicearray(device: HalDevice, a: Any, dtype: Any = None, **hints: Any) -> DeviceArray:
    """Copies `a` to the device. refc needs no hints of how it will be used."""
    if not isinstance(device, HalDevice):
        raise InvalidArgument("asdevicearray takes a device first, such as `config.device`")
    if isinstance(a, DeviceArray) and dtype is None:
        return a
    array = np.array(a, dtype, order="C", copy=None if device.is_gpu else True)
    if array.dtype.newbyteorder("=") not in NAMES:
        raise InvalidArgument(f"a device cannot hold an array of {array.dtype}")
    return DeviceArray(arrays.asdevicearray(array, device.name_for()) if device.is_gpu else array)
