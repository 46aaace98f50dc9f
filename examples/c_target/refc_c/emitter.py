"""Prints a kernel as C99, with one function for the driver to call:

    void launch(int64_t tasks, const int64_t* arguments);

Each argument is an address or an integer.
"""

from refc.codegen.clike.dialect import C_FUNCTIONS, KERNEL_NAME, Dialect
from refc.codegen.clike.printer import kernel_source
from refc.codegen.machine import Gpu
from refc.dialects import kernel

# With one thread to a task there are no barriers, and shared memory is a local array.
GPU = Gpu(threads=1, shared_bytes=32 << 10)
SUFFIX = "c"

_PREAMBLE = """\
// Compile with -ffp-contract=off -fno-strict-aliasing.
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#define REINTERPRET(x, from, to) ((union { from before; to after; }){x}.after)
#define TO_BITS_32(x) REINTERPRET(x, float, uint32_t)
#define TO_BITS_64(x) REINTERPRET(x, double, uint64_t)
#define FROM_BITS_32(x) REINTERPRET(x, uint32_t, float)
#define FROM_BITS_64(x) REINTERPRET(x, uint64_t, double)
#define CLZ_32(x) (clz(x) - 32)

static inline int popcount(uint64_t x) {
    int count = 0;
    for (; x; x &= x - 1) count++;
    return count;
}

static inline int clz(uint64_t x) {
    int count = 64;
    for (; x; x >>= 1) count--;
    return count;
}"""

_LAUNCH = """
void launch(int64_t tasks, const int64_t* arguments) {{
    for (int64_t task = 0; task < tasks; task++)
        {kernel}(
            {arguments});
}}
"""

C = Dialect(
    preamble=_PREAMBLE,
    f64_preamble="",
    scalars={
        **{f"i{bits}": f"int{bits}_t" for bits in (8, 16, 32, 64)},
        **{f"ui{bits}": f"uint{bits}_t" for bits in (8, 16, 32, 64)},
        "f32": "float",
        "f64": "double",
    },
    # A target needs only these beside operators. refc builds exp, log, tanh and so on from them.
    builtins={
        **{f"{op} f32": f"{name}f" for op, name in C_FUNCTIONS.items()},
        **{f"{op} f64": name for op, name in C_FUNCTIONS.items()},
        "to_bits f32": "TO_BITS_32",
        "to_bits f64": "TO_BITS_64",
        "from_bits f32": "FROM_BITS_32",
        "from_bits f64": "FROM_BITS_64",
        "popcount ui32": "popcount",
        "popcount ui64": "popcount",
        "leading_zeros ui32": "CLZ_32",
        "leading_zeros ui64": "clz",
    },
    bodies={},
    helper="static inline",
    kernel="static void",
    leading_parameters=("int64_t TASK",),  # The printer's own names are all in lower case.
    task="TASK",
    thread="0",
    barrier="",
    global_space="",
    shared_space="",
    restrict="restrict",
    shared="{type} {name}[{count}];",
    takes_offsets=False,
    vector="typedef struct {{ {element} {fields}; }} {name};",
    pack="({name}){{{fields}}}",
    vector_cast="({type})({address})",
)


def emit(entry: kernel.Entry) -> bytes:
    _task, *parameters = entry.inputs
    arguments = [
        f"(void*)(intptr_t)arguments[{n}]"
        if isinstance(type, kernel.PointerType)
        else f"arguments[{n}]"
        for n, type in enumerate(parameters)
    ]
    listed = ",\n            ".join(["task", *arguments])
    launch = _LAUNCH.format(kernel=KERNEL_NAME, arguments=listed)
    return (kernel_source(entry, C) + launch).encode()
