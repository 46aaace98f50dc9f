"""No dispatch with work to share leaves most of a large GPU idle."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from refc.codegen.gpu.target import GpuProgram
from refc.codegen.machine import ANY_GPU
from refc.dialects import flow, linalg
from refc.dialects.core.op import ops_of, yielded
from refc.dialects.core.types import type_of
from refc.dialects.upstream.arith import expression_of
from tests.support import after, lowered, op_names

F32, BF16, I8, I32 = np.float32, jnp.bfloat16, np.int8, np.int32
MULTIPROCESSORS = 132  # of an H100
FEW_POINTS = 64  # that one thread takes in about the time of another launch


def rms_norm(x, scale):
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale


def decoding_layer(x, scale, square, narrow, up, down, keys, values, angles, at):
    def rotated(y):
        a, b = jnp.split(y, 2, -1)
        return jnp.concatenate([a * angles - b, b * angles + a], -1)

    h = rms_norm(x, scale)
    keys = lax.dynamic_update_slice(keys, rotated((h @ narrow).reshape(4, 1, 64)), (0, at, 0))
    scores = jnp.einsum("gqd,gkd->gqk", rotated((h @ square).reshape(4, 4, 64)), keys)
    x += jnp.einsum("gqk,gkd->gqd", jax.nn.softmax(scores), values).reshape(-1) @ square
    return x + jax.nn.silu(rms_norm(x, scale) @ up) @ down, keys


def sampling(logits):
    ordered, tokens = lax.top_k(logits, 40)
    return logits.argmax(-1), ordered, tokens, jnp.cumsum(jax.nn.softmax(logits), -1)


def embedding_gradient(tokens, gradients):
    return jnp.zeros((32000, 64)).at[tokens].add(gradients), jnp.zeros(32000, I32).at[tokens].add(1)


def statistics(x):
    centred = x - x.mean((0, 1, 2))
    return centred * lax.rsqrt((centred**2).mean((0, 1, 2))), x.max(), x.sum((1, 2, 3))


def thin_products(x, w, wt, scales):
    return x @ w, x @ (wt.astype(BF16) * scales[:, None]).T


LAYER = [(1024,), (1024,), (1024, 1024), (1024, 256), (1024, 2816), (2816, 1024)]
LAYER += [(4, 1024, 64), (4, 1024, 64), (32,)]
PROGRAMS = {
    decoding_layer: [*((shape, F32) for shape in LAYER), ((), np.int64)],
    sampling: [((4, 128256), F32)],
    embedding_gradient: [((65536,), I32), ((65536, 64), F32)],
    statistics: [((8, 56, 56, 24), F32)],
    thin_products: [((3, 14336), BF16), ((14336, 128), BF16), ((96, 14336), I8), ((96,), BF16)],
    jnp.argsort: [((2, 100_000), F32)],
}


def module_of(function):
    text = lowered(function, *(jax.ShapeDtypeStruct(*spec) for spec in PROGRAMS[function]))
    return after(text, "reuse-donated", ANY_GPU)


def points_of(op):
    if isinstance(op, linalg.Sort):
        return type_of(op.results[0]).count
    return math.prod(x.known for x in op.nest.sizes) if isinstance(op, linalg.Structured) else 0


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
@pytest.mark.parametrize("target", ["cuda", "vulkan"])
def test_each_dispatch_fills_half_the_device_or_has_little_for_each_thread(function, target):
    module, idle = module_of(function), []
    kernels = GpuProgram(module, target).kernels.functions
    for executable in (op for op in module.ops if isinstance(op, flow.Executable)):
        entry = kernels[executable.sym_name]
        tasks = expression_of(yielded(kernels[entry.plan].body)[0]).known
        each = max(map(points_of, ops_of(executable.body))) / (tasks * entry.threads)
        if tasks < MULTIPROCESSORS / 2 and each > FEW_POINTS:
            idle.append((executable.sym_name, tasks, each))
    assert idle == []


def test_a_decoding_layer_is_few_dispatches():
    """Two norms, seven products, the softmax and the update of the keys."""
    assert op_names(module_of(decoding_layer)).count("stream.cmd.dispatch") == 11
