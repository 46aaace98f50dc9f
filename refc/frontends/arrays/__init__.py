"""This is a small array library that writes StableHLO. Front ends define their ops with it.

    program = Program()
    with program.writing():
        x = Array.of(program.add_argument(tensor_type([None, 8], F32)))
        module = program.finish([softmax(x * 2, -1).value])

It depends on no framework, and follows NumPy's names where it can. Every function either works for
symbolic (dynamic) sizes or raises `Unsupported`. Read `program`, `sizes` and `core` first: the
other modules are built on those three.
"""

# mypy: implicit-reexport
# ruff: noqa: F401

from refc.frontends.arrays.contractions import contract, grouped_matmul, matmul, solve_triangular
from refc.frontends.arrays.control import call_host, check, cond, repeat, while_loop
from refc.frontends.arrays.core import (
    Array,
    Operand,
    as_size,
    asarray,
    bitcast,
    broadcast_all,
    broadcast_shapes,
    complex_of,
    constant,
    diagonal_offsets,
    elementwise,
    full,
    iota,
    type_with,
    where,
    working_type,
)
from refc.frontends.arrays.fourier import fft
from refc.frontends.arrays.functions import (
    ceil,
    clip,
    conj,
    copysign,
    cos,
    erf,
    erfc,
    exp,
    expm1,
    floor,
    floor_divide,
    isinf,
    isnan,
    log,
    log1p,
    logaddexp,
    logistic,
    maximum,
    minimum,
    mod,
    rint,
    rsqrt,
    signbit,
    sin,
    sqrt,
    tanh,
    trunc,
)
from refc.frontends.arrays.indexing import (
    Combine,
    gather,
    overwrite,
    put,
    put_along,
    scatter,
    segment_sum,
    take,
    take_along,
)
from refc.frontends.arrays.movement import (
    concatenate,
    flip,
    narrow,
    pad,
    resize,
    select,
    stack,
    strided_slice,
    unstack,
    update_slice,
)
from refc.frontends.arrays.ordering import (
    accumulate,
    flatnonzero,
    scan,
    searchsorted,
    sort,
    top_k,
    unravel,
)
from refc.frontends.arrays.program import Program, Unsupported, current
from refc.frontends.arrays.reductions import (
    ALL,
    ANY,
    MAX,
    MIN,
    PRODUCT,
    SUM,
    Axes,
    Combiner,
    all_of,
    amax,
    amin,
    any_of,
    arg_extreme,
    axes_of,
    first_true,
    highest,
    log_softmax,
    lowest,
    mean,
    product,
    reduce,
    softmax,
    total,
)
from refc.frontends.arrays.rng import Generator, fresh_key
from refc.frontends.arrays.sizes import (
    Shape,
    Size,
    Symbolic,
    count,
    floor_divide_sizes,
    is_static,
    max_size,
    min_size,
    replaced,
    static,
    wrap_negative,
)
from refc.frontends.arrays.windows import Window, convolve, convolve_transposed, pool
