"""This module prints kernel IR as CUDA C++ that needs no header, and lists the generations.

A grid has a limited number of blocks, so a kernel first takes the task that its block 0 runs.
"""

from dataclasses import replace

from refc.codegen.clike.dialect import C_FUNCTIONS, Dialect
from refc.codegen.clike.printer import kernel_source
from refc.codegen.cuda import arithmetic
from refc.codegen.cuda.instructions import instruction
from refc.codegen.machine import Gpu, MmaIntrinsic
from refc.dialects import kernel
from refc.dialects.kernel.tensor_cores import WARP_GROUP
from refc.dialects.kernel.workgroup import WARP

_BY_WARPS = (
    MmaIntrinsic("f16", WARP, 1300),
    MmaIntrinsic("bf16", WARP, 1300),
    MmaIntrinsic("tf32", WARP, 650),
    MmaIntrinsic("i8", WARP, 2600),
    MmaIntrinsic("ui8", WARP, 2600),
)
_BY_WARP_GROUPS = (
    MmaIntrinsic("f16", WARP_GROUP, 2048),
    MmaIntrinsic("bf16", WARP_GROUP, 2048),
    MmaIntrinsic("tf32", WARP_GROUP, 1024, allows_transposed=False),
    MmaIntrinsic("i8", WARP_GROUP, 4096, allows_transposed=False),
    MmaIntrinsic("ui8", WARP_GROUP, 4096, allows_transposed=False),
)

GPU = Gpu(
    threads=256,
    shared_bytes=48 << 10,
    name="sm_75",
    most_threads=1024,
    subgroup=WARP,
    atomics=(32, 64),
    halves=("f16", "bf16"),
    half_primitives=arithmetic.HALF_PRIMITIVES,
    estimates=True,
    converts_slowly=True,
)
# Cards of 8.6, 8.9 and 12.0 have less shared memory than those of 8.0.
_AMPERE = replace(GPU, name="sm_80", shared_bytes=99 << 10, copies_async=True, products=_BY_WARPS)
_HOPPER = replace(
    _AMPERE, name="sm_90a", shared_bytes=227 << 10, products=_BY_WARP_GROUPS + _BY_WARPS
)
VARIANTS = (_HOPPER, _AMPERE)
SUFFIX = "cu"

CUDA = Dialect(
    preamble="// Compile with --fmad=false.",
    f64_preamble="",
    scalars={
        "i8": "signed char", "i16": "short", "i32": "int", "i64": "long long",
        "ui8": "unsigned char", "ui16": "unsigned short", "ui32": "unsigned",
        "ui64": "unsigned long long", "f32": "float", "f64": "double",
    },
    builtins={
        **{f"{op} f32": f"{name}f" for op, name in C_FUNCTIONS.items()},
        **{f"{op} f64": name for op, name in C_FUNCTIONS.items()},
        "to_bits f32": "__float_as_uint", "from_bits f32": "__uint_as_float",
        "to_bits f64": "__double_as_longlong", "from_bits f64": "__longlong_as_double",
        "popcount ui32": "__popc", "leading_zeros ui32": "__clz",
        "popcount ui64": "__popcll", "leading_zeros ui64": "__clzll",
    },
    bodies=arithmetic.BODIES,
    helper="static __device__ inline",
    kernel='extern "C" __global__ void __launch_bounds__({bounds})',
    leading_parameters=("long long first_task",),
    task="(first_task + blockIdx.x)",
    thread="threadIdx.x",
    barrier="__syncthreads();",
    global_space="",
    shared_space="",
    restrict="__restrict__",
    shared="__shared__ __align__({alignment}) {type} {name}[{count}];",
    takes_offsets=False,
    vector="struct __align__({bytes}) {name} {{ {element} {fields}; }};",
    pack="{{{fields}}}",
    vector_cast="reinterpret_cast<{type}>({address})",
    instruction=instruction,
    opaque='asm("" : "+r"(x)); return x;',
    dynamic_shared="extern __shared__ __align__(1024) unsigned char {name}[];",
)  # fmt: skip


def emit(entry: kernel.Entry) -> bytes:
    return kernel_source(entry, CUDA).encode()
