"""Times refc beside JAX and PyTorch on one GPU, and prints a Markdown table.

Install JAX and PyTorch for the card; PyTorch's column is left out without it. All arguments stay on
the device. f32 products are true f32 in all three, never TF32. A time is that of a whole call from
Python, among calls that follow each other without a wait. The engines take turns.
"""

import argparse
import importlib.util
import os
import statistics
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import refc
from refc.options import target_for

TURNS, CALLS_A_TURN = 7, 20
_DISTINCT = 100_003
TYPES = {"f32": np.float32, "f16": np.float16, "bf16": jnp.bfloat16}
# These are shares of the largest element.
TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2, "int32": 0}


class Case(NamedTuple):
    name: str
    function: object
    in_torch: object  # This function takes the module `torch` first.
    arguments: list
    is_memory_bound: bool = False  # Such a case moves as many bytes as the copy does.


def gpt2(tokens, table, *layers):
    """Has GPT-2's shape: 12 layers of 12 heads, and logits from the table of embeddings."""
    x, count = table[tokens], len(tokens)
    for qkv, out, up, down in zip(*[iter(layers)] * 4, strict=True):
        heads = (jax.nn.standardize(x) @ qkv).reshape(count, 3, 12, -1).transpose(1, 2, 0, 3)
        scores = jnp.where(jnp.tri(count, dtype=bool), heads[0] @ heads[1].mT / 8, -1e9)
        x += (jax.nn.softmax(scores) @ heads[2]).swapaxes(0, 1).reshape(x.shape) @ out
        x += jax.nn.gelu(jax.nn.standardize(x) @ up) @ down
    return jax.nn.standardize(x) @ table.T


def attention(q, k, v):
    with jax.default_matmul_precision(None):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def attention_in_torch(torch, *heads):
    by_head = (x.transpose(1, 2) for x in heads)
    return torch.nn.functional.scaled_dot_product_attention(*by_head, is_causal=True)


def int8_product(x, y):
    return jnp.matmul(x, y.T, preferred_element_type=np.int32)


def cases(side):
    def draw(*shape, dtype=np.float32, scale=1):
        """Drawing every number afresh would take longer than the timing does."""
        return np.resize((random.standard_normal(_DISTINCT) * scale).astype(dtype), shape)

    def weight(rows, columns, dtype):
        return draw(rows, columns, dtype=dtype, scale=rows**-0.5)

    random = np.random.default_rng(0)
    for name, dtype in TYPES.items():
        factors = [draw(side, side, dtype=dtype), weight(side, side, dtype)]
        yield Case(f"{name} matmul", jnp.matmul, lambda _, x, y: x @ y, factors)
    codes = [draw(side, side, dtype=np.int8, scale=30) for _ in range(2)]
    yield Case("int8 matmul", int8_product, lambda torch, x, y: torch._int_mm(x, y.T), codes)

    yield Case("copy", jnp.copy, lambda _, x: x.clone(), [draw(4 * side, side)], True)
    for name, dtype in TYPES.items():
        tall = [draw(16 * side // np.dtype(dtype).itemsize, side, dtype=dtype)]
        yield Case(f"{name} tanh", jnp.tanh, lambda _, x: x.tanh(), tall, True)
        yield Case(f"{name} softmax", jax.nn.softmax, lambda _, x: x.softmax(-1), tall, True)

    heads = [draw(4, side, max(side // 128, 1), 128, dtype=jnp.bfloat16) for _ in range(3)]
    yield Case("bf16 causal attention", attention, attention_in_torch, heads)

    width, words = 12 * max(side // 64, 1), 50257 * side // 4096
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)] * 12
    for name, count in (("f32", side // 32), ("bf16", side // 32), ("bf16", side // 4)):
        tokens = random.integers(0, words, max(count, 1), np.int32)
        table = draw(words, width, dtype=TYPES[name], scale=0.02)
        layers = [weight(*shape, TYPES[name]) for shape in shapes]
        yield Case(f"{name} GPT-2, {len(tokens)} tokens", gpt2, None, [tokens, table, *layers])


def compiled(case, device):
    """Compiles the case with refc and with XLA."""
    lowered = jax.jit(case.function).lower(*case.arguments)
    artifact = refc.compile_str(lowered.as_text(), [target_for(None, device)])
    return refc.load(artifact, device).main, lowered.compile()


def on_refc(case, main, device):
    placed = [refc.asdevicearray(x, device) for x in case.arguments]
    return lambda: main(*placed), refc.DeviceArray.block_until_ready


def on_jax(case, executable):
    placed = jax.device_put(case.arguments)
    return lambda: executable(*placed), jax.block_until_ready


def on_torch(case):
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    placed = [torch.from_dlpack(x).to(device) for x in jax.device_put(case.arguments)]
    return lambda: case.in_torch(torch, *placed), lambda _: getattr(torch, device).synchronize()


def milliseconds(call, wait):
    time.sleep(0.02)  # The pause keeps an engine from inheriting a card that another has run hot.
    wait(call())
    start = time.perf_counter()
    for _ in range(CALLS_A_TURN):
        result = call()
    wait(result)
    return 1e3 * (time.perf_counter() - start) / CALLS_A_TURN


def measure(case, main, executable, device):
    """Returns the median times of refc, of JAX and, if it takes part, of PyTorch."""
    engines = [on_refc(case, main, device), on_jax(case, executable)]
    if case.in_torch and importlib.util.find_spec("torch"):
        engines.append(on_torch(case))
    ours, theirs = (np.asarray(call()) for call, _ in engines[:2])
    error = np.abs(ours.astype(np.float32) - theirs.astype(np.float32)).max()
    assert error <= TOLERANCES[theirs.dtype.name] * float(np.abs(theirs).max()), case.name
    turns = [[milliseconds(*engine) for engine in engines] for _ in range(TURNS)]
    return list(map(statistics.median, zip(*turns, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="one that `refc devices` lists")
    parser.add_argument("--side", type=int, default=4096, help="of a matrix; it scales the rest")
    parser.add_argument("--only", default="", help="the programs with this in their name")
    flags = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The engines share the card.
    jax.config.update("jax_default_matmul_precision", "highest")

    print(f"{refc.asdevicearray([0], flags.device).device.name}; JAX on {jax.devices()[0]}\n")
    print("| Program | refc, ms | JAX, ms | PyTorch, ms | Speed over the faster | Over the copy |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    chosen = [x for x in cases(flags.side) if flags.only in x.name or x.name == "copy"]
    # All are compiled before any timing starts.
    programs = [compiled(case, flags.device) for case in chosen]
    copy = None
    for case, program in zip(chosen, programs, strict=True):
        ours, *peers = times = measure(case, *program, flags.device)
        copy = min(times) if case.name == "copy" else copy
        cells = [f"{x:.3g}" for x in times] + [""] * (3 - len(times)) + [f"{min(peers) / ours:.2f}"]
        cells.append(f"{copy / ours:.2f}" if case.is_memory_bound else "")
        print(f"| {case.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
