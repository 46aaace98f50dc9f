"""This module prints kernel IR as OpenCL C 1.2."""

import re

from refc.abi.gpu import F32_MACRO
from refc.codegen.clike.dialect import C_FUNCTIONS, Dialect, Instruction
from refc.codegen.clike.printer import kernel_source
from refc.codegen.machine import Gpu
from refc.dialects import kernel
from refc.dialects.core.op import Op
from refc.dialects.kernel import workgroup

GPU = Gpu(threads=256, shared_bytes=32 << 10, atomics=(32,), halves=("f16",))
SUFFIX = "cl"

_DEFAULT_TO_NATIVE = f"""
#ifndef {F32_MACRO}  // For a device whose f32 is not exact, the driver takes the routines instead.
#define {F32_MACRO}(plain, routine) (plain)
#endif"""
# A device may get these f32 primitives wrong, by flushing subnormals or by dividing loosely.
_NATIVE = {
    "add_f32": "x + y", "sub_f32": "x - y", "mul_f32": "x * y", "div_f32": "x / y",
    "eq_f32": "x == y", "ne_f32": "x != y", "lt_f32": "x < y", "le_f32": "x <= y",
    "gt_f32": "x > y", "ge_f32": "x >= y", "neg_f32": "-x", "abs_f32": "fabs(x)",
    "copysign_f32": "copysign(x, y)", "fma_f32": "fma(x, y, z)", "sqrt_f32": "sqrt(x)",
    "floor_f32": "floor(x)", "ceil_f32": "ceil(x)",
    "f64_from_f32": "(double)x", "f32_from_f64": "(float)x",
}  # fmt: skip


def _native_or_exact(name: str, native: str) -> str:
    parameters = ", ".join(re.findall(r"\b[xyz]\b", native))
    return f"return {F32_MACRO}({native}, soft_{name}({parameters}));"


def _instruction(op: Op) -> Instruction | None:
    if not isinstance(op, workgroup.Atomic):
        return None
    space = "local" if isinstance(op.pointer.owner, workgroup.Shared) else "global"
    name = f"atomic_{op.primitive}"
    return Instruction(f"{space}_{name}_{op.value.type}", f"{name}(x0 + x1, x2);")


OPENCL = Dialect(
    preamble="// Build with -cl-fp32-correctly-rounded-divide-sqrt.\n"
    "#pragma OPENCL FP_CONTRACT OFF" + _DEFAULT_TO_NATIVE,
    f64_preamble="\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable",
    scalars={
        "i8": "char", "i16": "short", "i32": "int", "i64": "long",
        "ui8": "uchar", "ui16": "ushort", "ui32": "uint", "ui64": "ulong",
        "f32": "float", "f64": "double",
    },
    builtins={
        **{f"{op} {type}": name for op, name in C_FUNCTIONS.items() for type in ("f32", "f64")},
        "to_bits f32": "as_uint", "from_bits f32": "as_float",
        "to_bits f64": "as_ulong", "from_bits f64": "as_double",
        "popcount ui32": "popcount", "leading_zeros ui32": "clz",
        "popcount ui64": "popcount", "leading_zeros ui64": "clz",
    },
    bodies={
        **{name: _native_or_exact(name, native) for name, native in _NATIVE.items()},
        # Every device converts an f16 as it loads or stores one, and a variable is memory too.
        "f32_from_f16": "return vload_half(0, (const __private half*)&x);",
        "f16_from_f32": "f16 r; vstore_half_rte(x, 0, (__private half*)&r); return r;",
    },
    helper="static inline",
    kernel="__kernel __attribute__((reqd_work_group_size({threads}, 1, 1))) void",
    leading_parameters=(),
    task="get_group_id(0)",
    thread="get_local_id(0)",
    barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    global_space="__global ",
    shared_space="__local ",
    restrict="restrict",
    shared="__local {type} {name}[{count}] __attribute__((aligned(16)));",
    takes_offsets=True,
    vector="typedef {native}{lanes} {name};",
    pack="({name})({fields})",
    vector_cast="({type})({address})",
    instruction=_instruction,
    opaque='#ifdef __NV_CL_C_VERSION\n    asm("" : "+r"(x));\n    #endif\n    return x;',
)  # fmt: skip


def emit(entry: kernel.Entry) -> bytes:
    return kernel_source(entry, OPENCL).encode()
