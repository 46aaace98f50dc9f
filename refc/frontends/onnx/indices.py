"""Turns the indices of ONNX's gathers and scatters into positions."""

from refc.dialects.core.types import I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.onnx.folding import constant_of


def positions_in(indices: Array, size: Size) -> Array:
    """Makes negative indices count from the end. An index that is out of range fails the call."""
    known = constant_of(indices)
    if known is not None and (known >= 0).all():
        if not (isinstance(size, int) and (known < size).all()) and known.size:
            xp.checked_index(xp.asarray(int(known.max()), I64), size)
        return indices
    indices = xp.checked_index(indices, size, -size)
    return xp.where(indices < 0, indices + size, indices)
