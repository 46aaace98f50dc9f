"""The `lapack_*` targets, which call SciPy's LAPACK by its function pointers.

JAX's targets, such as `lapack_sgetrf_ffi`, have matrices that lie row by row, as all tensors do. A
target without `_ffi` has them as the routine wants them, which for most is transposed.
`transpose-for-lapack` turns the first kind into the second, which native code can call on a CPU.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from refc.abi.signatures import TensorSpec
from refc.elements import Array
from refc.host.calls import DestinationPassing
from refc.host.lapack.binding import bind
from refc.host.lapack.conventions import ROUTINES

ROW_MAJOR = "_ffi"  # This ends the name of each of JAX's targets.
# These give a pair of conjugate eigenvectors as two real vectors, where JAX wants complex ones.
PACKING_PAIRS = ("lapack_sgeev", "lapack_dgeev")


def _specs(arrays: Sequence[Array]) -> list[TensorSpec]:
    return [TensorSpec(x.shape, x.dtype) for x in arrays]


def _call(target: str, outs: Sequence[Array], *ins: Array, **config: Any) -> None:
    tensors = [*(np.asarray(x, order="C") for x in ins), *outs]
    bind(target, config, _specs(ins), _specs(outs)).run(tensors)


def _call_transposed(target: str, outs: Sequence[Array], *ins: Array, **config: Any) -> None:
    rank = max(2, *(x.ndim for x in ins))

    def transposed(x: Array) -> Array:
        return x.swapaxes(-1, -2) if x.ndim == rank and not ROUTINES[target].takes_rows else x

    has_pairs = target in PACKING_PAIRS
    results = [np.empty_like(transposed(x.real if has_pairs else x), order="C") for x in outs]
    _call(target, results, *map(transposed, ins), **config)
    for out, result in zip(outs, results, strict=True):
        is_packed = has_pairs and out.dtype.kind == "c"
        out[...] = transposed(_unpacked(result, results[1]) if is_packed else result)


def _unpacked(vectors: Array, imaginary: Array) -> Array:
    """Of a conjugate pair, the first has the positive eigenvalue, and holds the real part."""
    signs, before, after = imaginary[..., None], np.roll(vectors, 1, -2), np.roll(vectors, -1, -2)
    imag = np.select([signs > 0, signs < 0], [after, -vectors])
    return np.asarray(np.where(signs < 0, before, vectors) + 1j * imag)


TARGETS = {
    target + suffix: DestinationPassing(partial(call, target))
    for target in ROUTINES
    for suffix, call in (("", _call), (ROW_MAJOR, _call_transposed))
}
