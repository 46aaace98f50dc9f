"""This pass chooses between the two lowerings of a Fourier transform, where the cache is large.

Any target can transform by products with small matrices. Butterflies take a fraction of that
arithmetic, but pass over the data more often, so they pay where whole transforms stay in the cache.
The pass marks the ops, which `convert-to-linalg` then lowers to `linalg_ext.fft`:

    stablehlo.fft %x, type = FFT    ->    stablehlo.fft %x, type = FFT {refc.butterflies = true}
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects.core.kinds import FLAG
from refc.dialects.core.op import walk
from refc.dialects.stablehlo.fourier import Fft
from refc.dialects.tosa.contraction import Transforming


def fft_by_butterflies(module: ModuleOp) -> None:
    """Marks each Fourier transform to be computed by butterflies."""
    for op in walk(module):
        if isinstance(op, Fft | Transforming):
            op.properties["refc.butterflies"] = FLAG.encode(True)
