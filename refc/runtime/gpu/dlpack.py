"""DLPack capsules for memory that the host cannot read.

NumPy writes the capsule and its deleter, for an array that it never reads. The device and the
element type are then corrected.
"""

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from refc.elements import NAMES

CPU, CUDA = 1, 2  # DLDeviceType
_TYPE_CODES = {  # DLDataTypeCode, for the types that NumPy lacks
    "bf16": 4, "f8E3M4": 7, "f8E4M3": 8, "f8E4M3B11FNUZ": 9, "f8E4M3FN": 10, "f8E4M3FNUZ": 11,
    "f8E5M2": 12, "f8E5M2FNUZ": 13, "f8E8M0FNU": 14,
}  # fmt: skip
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}  # by the capsule's name

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_contents_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _Borrowed:
    def __init__(self, pointer: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (pointer, False),
            "shape": shape,
            "typestr": dtype.str,
        }


def capsule(
    pointer: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    device: tuple[int, int],
    max_version: tuple[int, int] | None,
    on_release: Callable[[], None],
) -> Any:
    """`on_release` is kept until the consumer is done with the memory, and is then called."""
    code = _TYPE_CODES.get(NAMES[dtype])
    if code is None and dtype.kind == "V":
        raise BufferError(f"an array of {dtype} cannot be shared through DLPack")
    borrowed = _Borrowed(pointer, shape, np.dtype(f"u{dtype.itemsize}") if code else dtype)
    weakref.finalize(borrowed, on_release).atexit = False
    request: dict[str, Any] = {"max_version": max_version} if max_version else {}
    result = np.asarray(borrowed).__dlpack__(**request)
    name = _name_of(result)
    tensor = _Tensor.from_address(_contents_of(result, name) + _TENSOR_OFFSETS[name])
    tensor.device_type, tensor.device_id = device
    tensor.type_code = code or tensor.type_code
    return result
