"""This module writes and reads DLPack capsules, for memory and types that NumPy does not know.

NumPy writes the capsule and its deleter, for an array that it never reads. The device and the
element type are then corrected.
"""

import ctypes
import sys
from typing import Any, NamedTuple

import numpy as np

from refc.elements import DTYPES, NAMES, Array

CPU, CUDA, _CUDA_MANAGED = 1, 2, 13  # These are values of DLDeviceType.
_TYPE_CODES = {  # These are values of DLDataTypeCode, for the types that NumPy lacks.
    "bf16": 4, "f8E3M4": 7, "f8E4M3": 8, "f8E4M3B11FNUZ": 9, "f8E4M3FN": 10, "f8E4M3FNUZ": 11,
    "f8E5M2": 12, "f8E5M2FNUZ": 13, "f8E8M0FNU": 14,
}  # fmt: skip
_ELEMENTS = {  # The keys are a DLDataTypeCode and a number of bits.
    **{(0, bits): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits): f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits): f"f{bits}" for bits in (16, 32, 64)},
    **{(5, 2 * bits): f"complex<f{bits}>" for bits in (32, 64)},
    **{(code, 16 if name == "bf16" else 8): name for name, code in _TYPE_CODES.items()},
    (6, 8): "i1",
}
_VERSION, _FLAGS_OFFSET, _READ_ONLY = (1, 0), 24, 1
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}  # The key is the capsule's name.

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_contents_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """A DLTensor."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def _tensor_in(capsule: Any) -> _Tensor:
    name = _name_of(capsule)
    return _Tensor.from_address(_contents_of(capsule, name) + _TENSOR_OFFSETS[name])


def can_describe(dtype: np.dtype[Any]) -> bool:
    return NAMES.get(dtype) in _ELEMENTS.values()


def of_array(array: Array, **request: Any) -> Any:
    """Returns `array.__dlpack__()`, for bf16 and the 8-bit floats too."""
    if (code := _TYPE_CODES.get(NAMES[array.dtype])) is None:
        return array.__dlpack__(**request)
    result = array.view(f"u{array.itemsize}").__dlpack__(**request)
    _tensor_in(result).type_code = code
    return result


class _Lent:
    def __init__(self, pointer: int, shape: tuple[int, ...], itemsize: int, owner: Any) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (pointer, False),
            "shape": shape,
            "typestr": f"|V{itemsize}",
        }


def capsule(
    pointer: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    device: tuple[int, int],
    max_version: tuple[int, int] | None,
    owner: Any,
) -> Any:
    """Returns a capsule over device memory. It keeps `owner` until the consumer is done."""
    array = np.asarray(_Lent(pointer, shape, dtype.itemsize, owner)).view(dtype)
    result = of_array(array, **({"max_version": max_version} if max_version else {}))
    tensor = _tensor_in(result)
    tensor.device_type, tensor.device_id = device
    return result


def cuda_ordinal_of(value: Any) -> int | None:
    """Returns the GPU of a tensor that CUDA holds, and None for anything else."""
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return value.get_device() if value.is_cuda else None  # Its `__dlpack_device__` is slow.
    try:
        kind, ordinal = value.__dlpack_device__()
    except (AttributeError, BufferError):  # An array over several devices raises the second.
        return None
    return int(ordinal) if kind in (CUDA, _CUDA_MANAGED) else None


class View(NamedTuple):
    pointer: int
    shape: tuple[int, ...]
    # They are in bytes, or None if the elements are dense, in row-major order.
    strides: list[int] | None
    dtype: np.dtype[Any]
    is_writable: bool
    owner: Any  # The memory is valid while this lives.


def view_of(value: Any, stream: int) -> View:
    """Views another library's tensor, whose values are then ready for later work on `stream`."""
    try:
        given = value.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # The producer is older than DLPack 1.0.
        given = value.__dlpack__(stream=stream)
    tensor, name = _tensor_in(given), _name_of(given)
    # A capsule with no version cannot say whether its memory may be written.
    flags = ctypes.c_uint64.from_address(_contents_of(given, name) + _FLAGS_OFFSET)
    is_writable = name != b"dltensor" and not flags.value & _READ_ONLY
    shape, dtype = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else (), _dtype_in(tensor)
    strides = [n * dtype.itemsize for n in tensor.strides[: tensor.ndim]] if tensor.strides else []
    loose = strides if strides and not _is_dense(shape, strides, dtype.itemsize) else None
    # A capsule that nobody has renamed calls the producer's deleter as it is dropped.
    return View(tensor.data + tensor.byte_offset, shape, loose, dtype, is_writable, given)


def _dtype_in(tensor: _Tensor) -> np.dtype[Any]:
    found = _ELEMENTS.get((tensor.type_code, tensor.bits)) if tensor.lanes == 1 else None
    if found is None:
        kind = f"code {tensor.type_code}, {tensor.bits} bits and {tensor.lanes} lanes"
        raise BufferError(f"a device cannot hold DLPack's type of {kind}")
    return DTYPES[found]


def _is_dense(shape: tuple[int, ...], strides: list[int], step: int) -> bool:
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size != 1 and stride != step:
            return False
        step *= size
    return True
