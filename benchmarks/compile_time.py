"""Times compiles with a cold cache, and loads, as a model gains layers. It needs JAX.

Each figure comes from a new process, and includes the import of refc.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

TOKENS, HEADS, WIDTH = 64, 4, 256
LAYER_SHAPES = (WIDTH, 3, HEADS, 64), (HEADS, 64, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)


def transformer(layers, is_training):
    """Returns StableHLO for the forward pass, or for the gradient, whose values live long."""
    import jax
    import jax.numpy as jnp

    def forward(weights, x):
        for qkv, out, up, down in weights:
            q, k, v = jnp.einsum("tw,wphd->phtd", jax.nn.standardize(x), qkv)
            x += jnp.einsum("htd,hdw->tw", jax.nn.softmax(q @ k.mT / 8) @ v, out)
            x += jax.nn.gelu(jax.nn.standardize(x) @ up) @ down
        return x

    function = jax.grad(lambda *xs: forward(*xs).sum()) if is_training else forward
    layer = [jax.ShapeDtypeStruct(shape, np.float32) for shape in LAYER_SHAPES]
    x = jax.ShapeDtypeStruct((TOKENS, WIDTH), np.float32)
    return jax.jit(function).lower([layer] * layers, x).as_text()


def compile_to(path, text):
    os.environ["REFC_CACHE_DIR"] = str(path.parent / "cache")
    start = time.perf_counter()
    import refc

    path.write_bytes(refc.compile_str(text))
    return time.perf_counter() - start


def load(path):
    start = time.perf_counter()
    import refc

    _ = refc.load(path).main
    return time.perf_counter() - start


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def measure(layers, is_training):
    """Returns the seconds to compile, and the seconds to load."""
    text = transformer(layers, is_training)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.refc")
        return in_new_process(compile_to, path, text), in_new_process(load, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=12, help="of the smaller model")
    few = parser.parse_args().layers

    print("| Transformer | Layers | Compile, s | Over the smaller one's | Load, s |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, is_training in (("Forward", False), ("Gradient", True)):
        seconds = {layers: measure(layers, is_training) for layers in (few, 10 * few)}
        for layers, (compiling, loading) in seconds.items():
            ratio = compiling / seconds[few][0]
            print(f"| {name} | {layers} | {compiling:.1f} | {ratio:.1f} | {loading:.2f} |")


if __name__ == "__main__":
    main()
