"""Converts ONNX's element types and tensors to refc's."""

import numpy as np
from onnx import TensorProto, helper

from refc.dialects.core.types import ELEMENTS, ElementType
from refc.elements import NAMES, Array
from refc.frontends import arrays as xp


def element_type(code: int) -> ElementType:
    """Returns the element type for a `TensorProto.DataType`, such as the `to` of a Cast."""
    if code not in TensorProto.DataType.values():
        raise xp.Unsupported(f"has the element type {code}, which ONNX does not define")
    dtype = helper.tensor_dtype_to_np_dtype(code) if code else None
    if dtype is None or dtype not in NAMES:
        name = TensorProto.DataType.Name(code)
        raise xp.Unsupported(f"has the element type {name}, which is not supported")
    return ELEMENTS[NAMES[dtype]]


def constant(elements: Array) -> xp.Array:
    """Adds a constant with the element type of a NumPy array."""
    return xp.constant(np.asarray(elements), ELEMENTS[NAMES[elements.dtype]])
