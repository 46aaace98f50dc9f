"""Which donated arguments a call may really write. The program copies any other."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def donors_of(manifest: Mapping[str, Any], function: str) -> list[int]:
    """The positions of the arguments that results would take. `reference` has no requests."""
    requests = manifest["functions"][function]["requests"] if "functions" in manifest else []
    return [request["donor"] for request in requests if "donor" in request]


def unshared(starts: Sequence[int], sizes: Sequence[int]) -> list[bool]:
    """For each range of addresses, whether it meets no other. An empty one counts as a byte."""
    firsts = np.array(starts, np.int64)
    ends = firsts + np.maximum(sizes, 1)
    met = np.sort(firsts).searchsorted(ends) - np.sort(ends).searchsorted(firsts, "right")
    alone: list[bool] = (met == 1).tolist()
    return alone


def can_hold(argument: Any, shape: tuple[int, ...], size: int) -> bool:
    """Whether a NumPy array or a `DeviceArray` can become a result of `size` bytes."""
    is_writable = not isinstance(argument, np.ndarray) or argument.flags.writeable
    return is_writable and argument.shape == shape and size <= argument.nbytes
