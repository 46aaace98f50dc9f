"""This is a small array library that writes StableHLO. Front ends define their ops with it.

    program = Program()
    with program.writing():
        x = Array.of(program.add_argument(tensor_type([None, 8], F32)))
        module = program.finish([softmax(x * 2, -1).value])

It depends on no framework, and follows NumPy's names where it can. Every function either works for
symbolic (dynamic) sizes or raises `Unsupported`. Read `program`, `sizes` and `core` first: the
other modules are built on those three.
"""

# The library is all that these modules define. `attention` and `grids` go by their own names.
# ruff: noqa: F403

from refc.frontends.arrays.argmax_pooling import *
from refc.frontends.arrays.contractions import *
from refc.frontends.arrays.control import *
from refc.frontends.arrays.core import *
from refc.frontends.arrays.fourier import *
from refc.frontends.arrays.functions import *
from refc.frontends.arrays.indexing import *
from refc.frontends.arrays.layers import *
from refc.frontends.arrays.movement import *
from refc.frontends.arrays.ordering import *
from refc.frontends.arrays.program import *
from refc.frontends.arrays.reductions import *
from refc.frontends.arrays.resampling import *
from refc.frontends.arrays.rng import *
from refc.frontends.arrays.sizes import *
from refc.frontends.arrays.windows import *
