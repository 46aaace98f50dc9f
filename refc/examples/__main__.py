"""Compiles a perceptron once, runs it on batches of several sizes, and checks it with NumPy."""

from importlib.resources import files

import numpy as np

import refc
from refc.elements import Array


def perceptron(x: Array, w1: Array, b1: Array, w2: Array, b2: Array) -> Array:
    logits = np.maximum(x @ w1 + b1, 0) @ w2 + b2
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def main() -> None:
    text = files("refc.examples").joinpath("perceptron.mlir").read_text("utf-8")
    model = refc.load(refc.compile_str(text)).main
    print(model)

    random = np.random.default_rng(0)
    shapes = (784, 128), (128,), (128, 10), (10,)
    weights = [random.standard_normal(shape, np.float32) / 10 for shape in shapes]
    for batch in (1, 7, 256):
        images = random.random((batch, 784), np.float32)
        probabilities = model(images, *weights)
        error = np.abs(probabilities - perceptron(images, *weights)).max()
        print(f"batch {batch:3}: result {probabilities.shape}, within {error:.0e} of NumPy")


if __name__ == "__main__":
    main()
