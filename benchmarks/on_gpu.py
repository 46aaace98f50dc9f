"""Times refc beside JAX and PyTorch on one GPU, and prints a Markdown table.

Install JAX and PyTorch for the card; PyTorch's column is left out without it. All arguments stay on
the device. f32 products are true f32 in all three, never TF32.
"""

import argparse
import importlib.util
import os
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np

import refc
from refc.options import target_for

TURNS, CALLS_A_TURN = 5, 10


def gpt2(tokens, table, *layers):
    """GPT-2's shape: 12 layers of 12 heads, and logits from the table of embeddings."""
    x, count = table[tokens], len(tokens)
    for qkv, out, up, down in zip(*[iter(layers)] * 4, strict=True):
        heads = (jax.nn.standardize(x) @ qkv).reshape(count, 3, 12, -1).transpose(1, 2, 0, 3)
        scores = jnp.where(jnp.tri(count, dtype=bool), heads[0] @ heads[1].mT / 8, -1e9)
        x += (jax.nn.softmax(scores) @ heads[2]).swapaxes(0, 1).reshape(x.shape) @ out
        x += jax.nn.gelu(jax.nn.standardize(x) @ up) @ down
    return jax.nn.standardize(x) @ table.T


def cases(side):
    """A name, a JAX function, the same for PyTorch, the arguments, and the aim."""
    random, width = np.random.default_rng(0), 12 * max(side // 64, 1)

    def draw(rows, columns, dtype=np.float32):
        return (random.standard_normal((rows, columns), np.float32) / rows**0.5).astype(dtype)

    for name, dtype in (("f32", np.float32), ("f16", np.float16)):
        factors = [draw(side, side, dtype) for _ in range(2)]
        yield f"{name} matmul", jnp.matmul, lambda x, y: x @ y, factors, "0.70 of cuBLAS"
    tall = [draw(4 * side, side)]
    yield "copy", jnp.copy, lambda x: x.clone(), tall, ""
    yield "map", jnp.tanh, lambda x: x.tanh(), tall, "0.85 of the copy's speed"
    yield "softmax", jax.nn.softmax, lambda x: x.softmax(-1), tall, "0.85 of the copy's speed"
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)] * 12
    table = draw(50257 * side // 4096, width)
    tokens = random.integers(0, len(table), max(side // 32, 1), np.int32)
    yield "gpt2", gpt2, None, [tokens, table, *(draw(*shape) for shape in shapes)], "XLA's time"


def milliseconds(call, wait):
    wait(call())
    turns = []
    for _ in range(TURNS):
        start = time.perf_counter()
        for _ in range(CALLS_A_TURN):
            result = call()
        wait(result)
        turns.append(1e3 * (time.perf_counter() - start) / CALLS_A_TURN)
    return statistics.median(turns)


def on_torch(function, arguments):
    if function is None or not importlib.util.find_spec("torch"):
        return None
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    placed = [torch.from_numpy(x).to(device) for x in arguments]
    return milliseconds(lambda: function(*placed), lambda result: result[0, 0].item())


def measure(function, arguments, device):
    lowered, on_jax = jax.jit(function).lower(*arguments), jax.device_put(arguments)
    executable, target = lowered.compile(), target_for(None, device)
    main = refc.load(refc.compile_str(lowered.as_text(), [target]), device).main
    on_refc = [refc.asdevicearray(x, device) for x in arguments]
    expected = np.asarray(executable(*on_jax))
    tolerance = 1e-2 if expected.dtype == np.float16 else 1e-4
    np.testing.assert_allclose(main(*on_refc), expected, atol=tolerance * np.abs(expected).max())
    return (
        milliseconds(lambda: main(*on_refc), refc.DeviceArray.block_until_ready),
        milliseconds(lambda: executable(*on_jax), jax.block_until_ready),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="one that `refc devices` lists")
    parser.add_argument("--side", type=int, default=4096, help="of a matrix; it scales the rest")
    flags = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the card is shared
    jax.config.update("jax_default_matmul_precision", "highest")

    print(f"{refc.asdevicearray([0], flags.device).device.name}; JAX on {jax.devices()[0]}\n")
    print("| Program | refc, ms | JAX, ms | PyTorch, ms | refc's speed over the faster | Aim |")
    print("| --- | ---: | ---: | ---: | ---: | --- |")
    for name, function, in_torch, arguments, aim in cases(flags.side):
        ours, *peers = *measure(function, arguments, flags.device), on_torch(in_torch, arguments)
        times = " | ".join(f"{x:.3g}" if x else "-" for x in (ours, *peers))
        print(f"| {name} | {times} | {min(filter(None, peers)) / ours:.2f} | {aim} |", flush=True)


if __name__ == "__main__":
    main()
