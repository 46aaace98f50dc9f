"""Times refc's OpenCL matmul beside a kernel with one thread for each result."""

import statistics
import timeit

import numpy as np
import pyopencl as cl

import refc

SIDE = 1024
MATRIX = f"tensor<{SIDE}x{SIDE}xf32>"
PROGRAM = f"""
func.func @main(%x: {MATRIX}, %y: {MATRIX}) -> {MATRIX} {{
  %z = stablehlo.dot %x, %y : ({MATRIX}, {MATRIX}) -> {MATRIX}
  return %z : {MATRIX}
}}
"""
NAIVE = """
kernel void naive(global const float *x, global const float *y, global float *z) {
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int k = 0; k < SIDE; k++)
        sum += x[row * SIDE + k] * y[k * SIDE + column];
    z[row * SIDE + column] = sum;
}
"""


def main():
    x, y = np.random.default_rng(0).standard_normal((2, SIDE, SIDE), np.float32)
    ours = refc.load(refc.compile_str(PROGRAM, ["opencl"])).main
    placed = [refc.asdevicearray(factor, "opencl") for factor in (x, y)]

    devices = (device for platform in cl.get_platforms() for device in platform.get_devices())
    context = cl.Context([next(d for d in devices if d.name in placed[0].device.name)])
    queue, naive = (
        cl.CommandQueue(context),
        cl.Program(context, NAIVE).build(f"-DSIDE={SIDE}").naive,
    )
    z = np.empty_like(x)
    buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=a) for a in (x, y, z)]
    calls = {
        "naive": lambda: naive(queue, z.shape, None, *buffers).wait(),
        "refc": lambda: ours(*placed).block_until_ready(),
    }
    calls["naive"]()
    cl.enqueue_copy(queue, z, buffers[2])
    np.testing.assert_allclose(ours(x, y), z, atol=1e-4 * np.abs(z).max())

    turns = [[timeit.timeit(call, number=1) for call in calls.values()] for _ in range(5)]
    theirs, mine = (1e3 * statistics.median(times) for times in zip(*turns, strict=True))
    print(
        f"{placed[0].device.name}: naive {theirs:.0f} ms, refc {mine:.0f} ms, {theirs / mine:.1f}x"
    )


if __name__ == "__main__":
    main()
