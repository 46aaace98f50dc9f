"""Prints kernel IR as CUDA C++ that needs no header.

A grid has a limited number of blocks, so a kernel first takes the task that its block 0 runs.
"""

from refc.codegen.clike.dialect import C_FUNCTIONS, Dialect
from refc.codegen.clike.printer import kernel_source
from refc.codegen.machine import Gpu
from refc.dialects import kernel

GPU = Gpu(threads=256, shared_bytes=48 << 10, has_tensor_cores=True)
SUFFIX = "cu"

_MMA = """asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.{factors}.{factors}.f32 "
        "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
        : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));"""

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
    bodies={},
    helper="static __device__ inline",
    kernel='extern "C" __global__ void __launch_bounds__({threads})',
    leading_parameters=("long long first_task",),
    task="(first_task + blockIdx.x)",
    thread="threadIdx.x",
    barrier="__syncthreads();",
    global_space="",
    shared_space="",
    restrict="__restrict__",
    shared="__shared__ __align__(16) {type} {name}[{count}];",
    takes_offsets=False,
    vector="struct __align__({bytes}) {name} {{ {element} {fields}; }};",
    pack="{{{fields}}}",
    vector_cast="reinterpret_cast<{type}>({address})",
    mma=_MMA,
)  # fmt: skip


def emit(entry: kernel.Entry) -> bytes:
    return kernel_source(entry, CUDA).encode()
