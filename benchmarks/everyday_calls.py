"""Times a hundred everyday JAX calls under `refc.jit` and `jax.jit`, to find where refc is slow.

Each line gives XLA's time over refc's, at a small and at a large seeded size. With `--growth`, it
gives how many times longer each engine takes on ten times the elements, which should be about ten.

A call names the inputs that it wants: `x` and `y` are n by m, `v` has n * m elements, and `i` holds
n * m indices below n.
"""

import argparse
import inspect
import math
import statistics
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn, random
from jax.scipy import ndimage, signal, special, stats

import refc


def rows_of(v, *shape):
    """Returns as many whole rows of that shape as `v` holds."""
    size = math.prod(shape)
    return v[: len(v) // size * size].reshape(-1, *shape)


def images(x, channels):
    """Returns one image, channels last, with the height of `x`."""
    return x[:, : x.shape[1] // channels * channels].reshape(1, len(x), -1, channels)


def convolved(image, weights, **options):
    return lax.conv_general_dilated(
        image, weights, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"), **options
    )


def pooled(x, initial, combine):
    return lax.reduce_window(x, initial, combine, (2, 2), (2, 2), "VALID")


def key(i):
    return random.key(i[0])


ELEMENTWISE = {
    "gelu": lambda x: nn.gelu(x, approximate=False),
    "softplus": lambda x: nn.softplus(x),
    "arctan2": lambda x, y: jnp.arctan2(x, y),
    "tangent": lambda v: jnp.tan(v),
    "arcsinh": lambda v: jnp.arcsinh(v),
    "cube root": lambda v: jnp.cbrt(v),
    "float modulo": lambda x, y: x % y,
    "digamma": lambda v: special.digamma(jnp.abs(v) + 0.5),
    "normal quantile": lambda v: special.ndtri(nn.sigmoid(v)),
    "bessel": lambda v: special.i0e(v),
    "incomplete gamma": lambda x, y: special.gammainc(jnp.abs(x[:8]) + 1, jnp.abs(y[:8])),
    "student density": lambda x, y: stats.t.logpdf(x, jnp.abs(y) + 1),
    "polynomial": lambda v: jnp.polyval(v[:8], v),
    "complex quotient": lambda x, y: lax.complex(x, y) / lax.complex(y + 5, x),
    "complex magnitude": lambda x, y: jnp.abs(lax.complex(x, y)),
    "tanh in bf16": lambda x: jnp.tanh(x.astype(jnp.bfloat16)),
    "integer modulo": lambda i: (i * 7919) % (i[::-1] + 3),
    "greatest common divisor": lambda i: jnp.gcd(i[:4000], 360),
    "population count": lambda i: lax.population_count(i * 40503),
    "quantize": lambda x: jnp.clip(jnp.round(x * 30), -128, 127).astype(jnp.int8),
}
MOVEMENT = {
    "repeat": lambda x: jnp.repeat(x, 3, 1),
    "upsample": lambda x: jnp.repeat(jnp.repeat(x, 2, 0), 2, 1),
    "tile": lambda x: jnp.tile(x, (2, 2)),
    "stack of three": lambda x, y: jnp.stack([x, y, x * y], -1),
    "split of pairs": lambda v: (pairs := rows_of(v, 2))[:, 0] * pairs[:, 1],
    "channels first": lambda x: images(x, 3).transpose(0, 3, 1, 2),
    "channels last": lambda v: v[: len(v) // 4 * 4].reshape(4, -1).T,
    "flip": lambda x: jnp.flip(x),
    "edge padding": lambda x: jnp.pad(x, 2, "edge"),
    "wrapped padding": lambda x: jnp.pad(x, 5, "wrap"),
    "dilation": lambda x: lax.pad(x, 0.0, [(0, 0, 1), (0, 0, 1)]),
    "join of columns": lambda x, y: jnp.concatenate([x, y[:, :3], x], 1),
    "triangle": lambda x: jnp.tril(x),
    "diagonal matrix": lambda x: jnp.diag(x[0]),
    "laplacian": lambda x: (
        sum(jnp.roll(x, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * x
    ),
    "differences": lambda x: jnp.gradient(x),
    "transpose of bytes": lambda x: (x * 20).astype(jnp.int8).T,
    "packed bits": lambda v: jnp.packbits(v > 0),
    "kronecker": lambda x, y: jnp.kron(x, y[:2, :2]),
}
REDUCTIONS = {
    "variance of columns": lambda x: x.var(0),
    "norms of triples": lambda v: jnp.linalg.norm(rows_of(v, 3), axis=1),
    "means of channels": lambda x: images(x, 3).mean((0, 1, 2)),
    "range": lambda v: jnp.ptp(v),
    "argmax of columns": lambda x: x.argmax(0),
    "argmax of tens": lambda v: rows_of(v, 10).argmax(1),
    "argmin of integers": lambda i: i.argmin(),
    "mean without NaN": lambda x: jnp.nanmean(x, 1),
    "count": lambda x: jnp.count_nonzero(x > 0),
    "all close": lambda x, y: jnp.allclose(x, y),
    "softmax of fives": lambda v: nn.softmax(rows_of(v, 5)),
    "softmax of columns": lambda x: nn.softmax(x, 0),
    "cross entropy": lambda x, i: jnp.take_along_axis(
        nn.log_softmax(x), i[: len(x), None] % x.shape[1], 1
    ).mean(),
    "distances": lambda v: jnp.linalg.norm(
        (p := rows_of(v, 3)[: math.isqrt(len(v))])[:, None] - p, axis=-1
    ),
    "running sum": lambda v: jnp.cumsum(v),
    "running sum of columns": lambda x: jnp.cumsum(x, 0),
}
ORDER = {
    "argsort": lambda v: jnp.argsort(v),
    "sort of rows": lambda x: jnp.sort(x),
    "sort of eights": lambda v: jnp.sort(rows_of(v, 8)),
    "median of rows": lambda x: jnp.median(x, 1),
    "top_k of a vector": lambda v: lax.top_k(v, 50),
    "top two of eight": lambda v: lax.top_k(rows_of(v, 8), 2),
    "unique": lambda i: jnp.unique(i, size=40),
    "interpolation": lambda x, v: jnp.interp(v, jnp.linspace(-3, 3, x.shape[1]), x[0]),
    "histogram": lambda v: jnp.histogram(v, 32, (-4, 4))[0],
    "membership": lambda i: jnp.isin(i, i[:20]),
}
INDEXING = {
    "embedding": lambda x, i: x[i[: 2 * len(x)]],
    "take along rows": lambda x, i: jnp.take_along_axis(x, i.reshape(x.shape) % x.shape[1], 1),
    "take of points": lambda x, i: x[i, i[::-1] % x.shape[1]],
    "take of triples": lambda v, i: rows_of(v, 3)[i],
    "one hot": lambda i: nn.one_hot(i[: len(i) // 10] % 10, 10),
    "scatter add": lambda v, i: v.at[i * 7].add(v),
    "scatter max": lambda x, v, i: x[:, 0].at[i].max(v),
    "scatter of points": lambda x, v, i: x.at[i, i[::-1] % x.shape[1]].add(v),
    "segment sum": lambda x, i: jax.ops.segment_sum(x, i[: len(x)] % 16, 16),
    "strided update": lambda x: x.at[:, ::2].multiply(2),
    "bilinear sampling": lambda x, y: ndimage.map_coordinates(
        x, [jnp.abs(x) * 9, jnp.abs(y) * 9], 1
    ),
}
PRODUCTS = {
    "matrix times vector": lambda x: x @ x[0],
    "vector times matrix": lambda x: x[:, 0] @ x,
    "dot": lambda v: v @ v[::-1],
    "rotation of points": lambda x, v: rows_of(v, 3) @ x[:3, :3],
    "batched 4 by 4": lambda v: jnp.einsum("bij,bj->bi", m := rows_of(v, 4, 4), m[:, 0]),
    "cross product": lambda v: jnp.cross(p := rows_of(v, 3), p[::-1]),
    "covariance": lambda x: jnp.cov(x),
    "integer matmul": lambda x, i: (m := i.reshape(x.shape) % 7) @ m.T,
    "complex matrix times vector": lambda x, y: (z := lax.complex(x, y)) @ z[0],
}
WINDOWS = {
    "correlation of rows": lambda x, y: jax.vmap(lambda row: jnp.correlate(row, y[0, :9], "same"))(
        x
    ),
    "sobel": lambda x: signal.correlate2d(
        x, jnp.array([[1.0, 0, -1], [2, 0, -2], [1, 0, -1]]), "valid"
    ),
    "color convolution": lambda x, v: convolved(images(x, 3), v[:81].reshape(3, 3, 3, 3)),
    "depthwise convolution": lambda x, v: convolved(
        images(x, 8), v[:72].reshape(3, 3, 1, 8), feature_group_count=8
    ),
    "max pool": lambda x: pooled(x, -jnp.inf, lax.max),
    "average pool gradient": lambda x: jax.grad(lambda x: (pooled(x, 0.0, lax.add) ** 2).sum())(x),
    "max pool gradient of 2 by 2": lambda x: jax.grad(
        lambda x: (pooled(x, -jnp.inf, lax.max) ** 2).sum()
    )(x),
    "nearest resize": lambda x: jax.image.resize(x, (len(x) * 2, x.shape[1] * 2), "nearest"),
}
RANDOM = {
    "uniform": lambda x, i: random.uniform(key(i), x.shape),
    "dropout": lambda x, i: jnp.where(random.bernoulli(key(i), 0.9, x.shape), x, 0),
    "random integers": lambda i: random.randint(key(i), i.shape, 0, 1000),
    "categorical": lambda x, i: random.categorical(key(i), x),
    "split keys": lambda i: random.key_data(random.split(key(i), len(i) // 4)),
    "truncated normal": lambda x, i: random.truncated_normal(key(i), -2, 2, x.shape),
    "choice": lambda x, i: random.choice(key(i), x[0], (len(i) // 8,)),
}
PROGRAMS = ELEMENTWISE | MOVEMENT | REDUCTIONS | ORDER | INDEXING | PRODUCTS | WINDOWS | RANDOM


def inputs(rng, n, m):
    x, y, v = (rng.standard_normal(shape, np.float32) for shape in ((n, m), (n, m), n * m))
    return {"x": x, "y": y, "v": v, "i": rng.integers(0, n, n * m, np.int32)}


def median_time(call):
    # The pause lets the threads of the other engine stop spinning.
    time.sleep(0.01)
    times, start = [], time.perf_counter()
    while len(times) < 2 or time.perf_counter() - start < 0.04:
        before = time.perf_counter()
        call()
        times.append(time.perf_counter() - before)
    return statistics.median(times)


def race(program, values):
    """Returns the seconds that a call takes under XLA and under refc, if their results agree."""
    arrays = [values[name] for name in inspect.signature(program).parameters]
    on_device, theirs, ours = jax.device_put(arrays), jax.jit(program), refc.jit(program)
    for got, expected in zip(
        jax.tree.leaves(ours(*arrays)), jax.tree.leaves(theirs(*on_device)), strict=True
    ):
        tolerance = 1e-3 if expected.dtype.itemsize > 2 else 2e-2
        got, expected = np.complex128(got), np.complex128(expected)
        if not np.linalg.norm(got - expected) <= tolerance * np.linalg.norm(expected):
            raise ArithmeticError("the results differ")
    calls = lambda: jax.block_until_ready(theirs(*on_device)), lambda: ours(*arrays)
    return np.median([[median_time(call) for call in calls] for _ in range(3)], axis=0)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="the calls to time (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the sizes")
    parser.add_argument(
        "--growth",
        action="store_true",
        help="compare the large size with one of ten times the elements",
    )
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in PROGRAMS]:
        parser.error(f"there is no call named {unknown[0]!r}; choose from {', '.join(PROGRAMS)}")
    rng = np.random.default_rng(args.seed)
    small, large = rng.integers(40, 90, 2), rng.integers(600, 1200, 2)
    shapes = [large, (large * math.sqrt(10)).astype(int)] if args.growth else [small, large]
    sizes = [inputs(rng, *shape) for shape in shapes]
    columns = ["XLA grows", "refc grows"] if args.growth else [f"{n} by {m}" for n, m in shapes]
    print(f"{'':28}" + "".join(f"{title:>13}" for title in columns) + "    refc's times")
    names, speedups = args.names or list(PROGRAMS), {}
    for name in names:
        try:
            xla, ours = np.transpose([race(PROGRAMS[name], values) for values in sizes])
        except (refc.Error, ArithmeticError) as error:
            print(f"{name:28}{error}")
            continue
        speedups[name] = xla / ours
        ratios = [xla[1] / xla[0], ours[1] / ours[0]] if args.growth else speedups[name]
        print(f"{name:28}" + "".join(f"{ratio:12.2f}x" for ratio in ratios), end="")
        print("".join(f"{seconds * 1e6:9.0f} µs" for seconds in ours), flush=True)
    if speedups:
        mean = statistics.geometric_mean(np.ravel(list(speedups.values())))
        worst, name = min((min(ratios), name) for name, ratios in speedups.items())
        print(f"right on {len(speedups)}/{len(names)}; geometric mean {mean:.2f}x XLA; ", end="")
        print(f"worst {worst:.2f}x ({name})")
    return int(len(speedups) < len(names))


if __name__ == "__main__":
    sys.exit(main())
