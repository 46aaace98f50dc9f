"""The arrays that IREE admits for a tensor type, beyond those of exactly that type."""

from typing import Any

import numpy as np

from refc.elements import Array

_WIDER = {("f4", "f8"), ("c8", "c16"), ("i4", "i8"), ("u4", "u8")}


def as_declared(array: Array, dtype: np.dtype[Any]) -> Array:
    """Any other array comes back as it is, for the call to refuse."""
    given = array.dtype
    if given == np.int8 and dtype == np.bool_:  # a boolean is a byte
        return np.asarray(array != 0)
    if {given.kind, dtype.kind} == {"i", "u"} and given.itemsize == dtype.itemsize:
        return array.astype(dtype)  # an integer has no sign
    if (given.str[1:], dtype.str[1:]) in _WIDER:  # IREE demotes by default, or once did
        return array.astype(dtype)
    return array
