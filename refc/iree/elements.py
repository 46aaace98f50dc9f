"""Converts the arrays that IREE admits for a tensor type, beyond those of exactly that type."""

from typing import Any

import numpy as np

from refc.elements import Array

_WIDER = {("f4", "f8"), ("c8", "c16"), ("i4", "i8"), ("u4", "u8")}


def as_declared(array: Array, dtype: np.dtype[Any]) -> Array:
    """Converts an array that IREE would admit. Any other is left for the call to refuse."""
    given = array.dtype
    if given == np.int8 and dtype == np.bool_:  # In IREE, a boolean is a byte.
        return np.asarray(array != 0)
    if {given.kind, dtype.kind} == {"i", "u"} and given.itemsize == dtype.itemsize:
        return array.astype(dtype)  # In IREE, an integer has no sign.
    # IREE demotes 64 bits to 32 by default, or once did.
    if (given.str[1:], dtype.str[1:]) in _WIDER:
        return array.astype(dtype)
    return array
