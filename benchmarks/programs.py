"""Defines the benchmark's programs. Each takes `draw`, and gives a JAX function and arguments."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

PROGRAMS = {}


def program(build):
    PROGRAMS[build.__name__] = build
    return build


def instantiate(name):
    random = np.random.default_rng(0)

    def draw(*shape, fan_in=1):
        return random.standard_normal(shape, np.float32) * np.float32(fan_in**-0.5)

    return PROGRAMS[name](draw)


@program
def square_matmul(draw):
    return jnp.matmul, [draw(1024, 1024), draw(1024, 1024)]


@program
def odd_matmul(draw):
    return lambda x, w, b: jax.nn.relu(x @ w.T + b), [draw(509, 773), draw(1021, 773), draw(1021)]


@program
def matrix_vector(draw):
    return jnp.matmul, [draw(1, 4096), draw(4096, 4096)]


@program
def row_softmax(draw):
    return jax.nn.log_softmax, [draw(2000, 1000)]


@program
def column_statistics(draw):
    return lambda x: (x.mean(0), x.std(0)), [draw(8000, 384)]


@program
def residual_block(draw):
    def convolve(x, kernel):
        return lax.conv(x, kernel, (1, 1), "SAME")

    def block(x, first, second):
        return jax.nn.relu(x + convolve(jax.nn.relu(convolve(x, first)), second))

    return block, [draw(4, 96, 28, 28), *(draw(96, 96, 3, 3, fan_in=864) for _ in range(2))]


@program
def encoder_layer(draw):
    tokens, heads, width = 197, 6, 384

    def layer(x, qkv, out, up, down):
        q, k, v = jnp.einsum("tw,wphd->phtd", jax.nn.standardize(x), qkv)
        mixed = jax.nn.softmax(q @ k.mT / 8) @ v
        x += jnp.einsum("htd,hdw->tw", mixed, out)
        return x + jax.nn.gelu(jax.nn.standardize(x) @ up) @ down

    shapes = (width, 3, heads, 64), (heads, 64, width), (width, 4 * width), (4 * width, width)
    return layer, [draw(tokens, width), *(draw(*shape, fan_in=width) for shape in shapes)]


@program
def causal_attention(draw):
    def attend(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True)

    return attend, [draw(1, 700, heads, 64) for heads in (8, 2, 2)]


@program
def vision_transformer(draw):
    def embed_and_attend(images, patch, qkv):
        tokens = lax.conv(images, patch, (16, 16), "VALID").reshape(4, 192, 196).mT
        q, k, v = (tokens @ qkv).reshape(4, 196, 3, 3, 64).transpose(2, 0, 3, 1, 4)
        return jax.nn.softmax(q @ k.mT / 8) @ v

    weights = draw(192, 3, 16, 16, fan_in=768), draw(192, 576, fan_in=192)
    return embed_and_attend, [draw(4, 3, 224, 224), *weights]


@program
def autoencoder_step(draw):
    def step(x, *weights):
        def loss(weights):
            y = x
            for w in weights:
                y = jnp.tanh(y @ w)
            return jnp.square(y - x).mean()

        return [w - 0.01 * g for w, g in zip(weights, jax.grad(loss)(weights), strict=True)]

    shapes = (600, 200), (200, 40), (40, 200), (200, 600)
    return step, [draw(128, 600), *(draw(*shape, fan_in=shape[0]) for shape in shapes)]


@program
def gated_recurrence(draw):
    def run(inputs, weights):
        def step(state, x):
            gate, candidate = jnp.split(jnp.concatenate([state, x], 1) @ weights, 2, 1)
            return state + jax.nn.sigmoid(gate) * (jnp.tanh(candidate) - state), None

        return lax.scan(step, jnp.zeros((4, 96)), inputs)[0]

    return run, [draw(200, 4, 32), draw(128, 192, fan_in=128)]


@program
def heat_stencil(draw):
    def step(_, u):
        edged = jnp.pad(u, 1)
        return 0.2 * (u + edged[2:, 1:-1] + edged[:-2, 1:-1] + edged[1:-1, 2:] + edged[1:-1, :-2])

    return lambda u: lax.fori_loop(0, 20, step, u), [draw(500, 500)]


@program
def depthwise_block(draw):
    def block(x, depthwise, pointwise):
        layout = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(x, depthwise, (1, 1), "SAME", None, None, layout, x.shape[-1])
        return jax.nn.relu6(y) @ pointwise

    return block, [draw(2, 56, 56, 144), draw(3, 3, 1, 144, fan_in=9), draw(144, 24, fan_in=144)]


@program
def convolution_gradient(draw):
    def loss(first, second, x):
        layout = ("NHWC", "HWIO", "NHWC")
        for kernel in (first, second):
            x = jax.nn.relu(lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, layout))
            x = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return x.mean()

    kernels = draw(3, 3, 3, 32, fan_in=27), draw(3, 3, 32, 64, fan_in=288)
    return jax.grad(loss, (0, 1)), [*kernels, draw(32, 32, 32, 3)]


@program
def strided_gradient(draw):
    def loss(x, kernel):
        layout = ("NHWC", "HWIO", "NHWC")
        return (lax.conv_general_dilated(x, kernel, (2, 2), "SAME", None, None, layout) ** 2).sum()

    return jax.grad(loss, (0, 1)), [draw(4, 32, 32, 64), draw(3, 3, 64, 128, fan_in=576)]


@program
def graph_layer(draw):
    def layer(nodes, weights, senders, receivers):
        messages = jnp.tanh((nodes @ weights)[senders] - nodes[receivers])
        return jax.ops.segment_sum(messages, receivers, len(nodes))

    edges = np.random.default_rng(0).integers(0, 10_000, (2, 80_000), np.int32)
    return layer, [draw(10_000, 64), draw(64, 64, fan_in=64), *edges]


@program
def pairwise_forces(draw):
    def forces(x):
        between = x[:, None] - x[None]
        return (between * lax.rsqrt((between**2).sum(-1, keepdims=True) + 0.1) ** 3).sum(1)

    return forces, [draw(1500, 3)]


@program
def greedy_choice(draw):
    return lambda x: (x.argmax(-1), lax.top_k(x, 5)[0]), [draw(16, 32_000)]


@program
def sort_rows(draw):
    return jnp.sort, [draw(50, 3000)]


@program
def transpose(draw):
    return lambda x: x.T + 1, [draw(2000, 3000)]
