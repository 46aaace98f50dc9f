"""This module makes PoCL build a small kernel several times sooner.

Most of its time goes on parsing the declarations of every OpenCL C builtin. Defining that header's
include guard skips it, and the few that our kernels use are declared here instead.
"""

PLATFORM = "Portable Computing Language"
SKIP_HEADER = "-D_OPENCL_H_"
DECLARATIONS = r"""
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

#define VECTOR(T, n) typedef T T##n __attribute__((ext_vector_type(n)));
#define VECTORS(T) VECTOR(T, 2) VECTOR(T, 4) VECTOR(T, 8)
#define PURE __attribute__((overloadable, const))
#define ON_FLOATS(T) VECTORS(T) \
    PURE T fabs(T); PURE T ceil(T); PURE T floor(T); PURE T rint(T); PURE T sqrt(T); \
    PURE T copysign(T, T); PURE T fma(T, T, T);
#define ON_INTEGERS(T) VECTORS(T) VECTORS(u##T) PURE u##T popcount(u##T); PURE u##T clz(u##T);
ON_FLOATS(float) ON_FLOATS(double)
ON_INTEGERS(char) ON_INTEGERS(short) ON_INTEGERS(int) ON_INTEGERS(long)

#define as_uint(x) __builtin_astype((x), uint)
#define as_ulong(x) __builtin_astype((x), ulong)
#define as_float(x) __builtin_astype((x), float)
#define as_double(x) __builtin_astype((x), double)

__attribute__((overloadable)) float vload_half(__typeof__(sizeof(int)), const __private half*);
__attribute__((overloadable)) void vstore_half_rte(float, __typeof__(sizeof(int)), __private half*);

#define ATOMIC(name, T) __attribute__((overloadable)) T atomic_##name(volatile __global T*, T); \
    __attribute__((overloadable)) T atomic_##name(volatile __local T*, T);
#define ATOMICS(T) ATOMIC(add, T) ATOMIC(min, T) ATOMIC(max, T) \
    ATOMIC(and, T) ATOMIC(or, T) ATOMIC(xor, T)
ATOMICS(int) ATOMICS(uint)

#define CLK_LOCAL_MEM_FENCE 0x01
#define CLK_GLOBAL_MEM_FENCE 0x02
__attribute__((overloadable, convergent)) void barrier(uint);
PURE __typeof__(sizeof(int)) get_group_id(uint);
PURE __typeof__(sizeof(int)) get_local_id(uint);
#line 1
"""
