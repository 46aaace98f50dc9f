"""This module has the driver's own kernels, which copy bytes on a device.

A copy is a kernel so that a graph holds only kernels. They follow each other sooner than they do
a node that copies, and all take new addresses in the same way.
"""

import math
from collections.abc import Sequence

from refc.abi.gpu import KERNEL_NAME
from refc.runtime.gpu.device import Kernel

THREADS = 256
BYTES_A_TASK = 8192

_HEAD = f'extern "C" __global__ void __launch_bounds__({THREADS}) {KERNEL_NAME}'
_WORDS = {1: "char", 2: "short", 4: "int", 8: "long long"}

_COPY = f"""struct __align__(16) Wide {{ long long low, high; }};
{_HEAD}(
    long long first_task, const char* __restrict__ from, char* __restrict__ to, long long size) {{
    long long start = (first_task + blockIdx.x) * {BYTES_A_TASK};
    int count = size - start < {BYTES_A_TASK} ? size - start : {BYTES_A_TASK};
    int wide = ((long long)from | (long long)to) % 16 ? 0 : count / 16;
    from += start, to += start;
    for (int n = threadIdx.x; n < wide; n += {THREADS}) ((Wide*)to)[n] = ((const Wide*)from)[n];
    for (int n = 16 * wide + threadIdx.x; n < count; n += {THREADS}) to[n] = from[n];
}}
"""
COPY = Kernel("cuda", _COPY.encode(), THREADS, (True, True, False))


def gather(rank: int, width: int) -> Kernel:
    """Returns a kernel that packs words, given their count and each dimension's size and stride."""
    parameters = "".join(f", long long size{d}, long long stride{d}" for d in range(rank))
    steps = "".join(
        f"    from += rest % size{d} * stride{d}, rest /= size{d};\n" for d in reversed(range(rank))
    )
    source = f"""{_HEAD}(
    long long first_task, const char* from, {_WORDS[width]}* to, long long count{parameters}) {{
    long long n = (first_task + blockIdx.x) * {THREADS} + threadIdx.x, rest = n;
    if (n >= count) return;
{steps}    to[n] = *(const {_WORDS[width]}*)from;
}}
"""
    return Kernel("cuda", source.encode(), THREADS, (True, True, *[False] * (1 + 2 * rank)))


def in_words(
    pointer: int, shape: Sequence[int], strides: Sequence[int], itemsize: int
) -> tuple[int, list[tuple[int, int]]]:
    """Returns the widest word that suits the alignment, and the fewest dimensions over those.

    Strides are in bytes. Each dimension is a size and a stride.
    """
    given = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    width = math.gcd(max(_WORDS), itemsize, pointer, *(stride for _, stride in given))
    dimensions: list[tuple[int, int]] = []
    for size, stride in [*given, *[(itemsize // width, width)] * (itemsize > width)]:
        outer = dimensions.pop()[0] if dimensions and dimensions[-1][1] == size * stride else 1
        dimensions.append((outer * size, stride))
    return width, dimensions
