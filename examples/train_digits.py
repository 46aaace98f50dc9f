"""Trains a classifier of handwritten digits with Adam. Its weights and its step live in globals.

JAX writes the mathematics as StableHLO, and `program` wraps that in loads and stores. A call then
takes only a batch, and the state stays on the device.

    python examples/train_digits.py --model=cnn --checkpoint=digits.safetensors
    mpiexec -n 2 python examples/train_digits.py --ranks=2

Without `mpiexec` the ranks are threads, and the results have the same bits.
"""

import argparse
import gzip
import re
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import refc
from refc.elements import describe

BATCH = 64


def bundled_digits():
    """Loads scikit-learn's 1,797 images of 8 by 8, as training and held-out (images, labels)."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = np.float32(digits.images[order] / 16), np.int32(digits.target[order])
    return (images[360:], labels[360:]), (images[:360], labels[:360])


def mnist(folder):
    """Loads training and held-out (images, labels) from MNIST's four IDX files, gzipped or not."""

    def read(name, header):
        plain, zipped = folder / name, folder / f"{name}.gz"
        contents = plain.read_bytes() if plain.exists() else gzip.decompress(zipped.read_bytes())
        return np.frombuffer(contents, np.uint8, offset=header)

    return tuple(
        (
            np.float32(read(f"{part}-images-idx3-ubyte", 16).reshape(-1, 28, 28) / 255),
            np.int32(read(f"{part}-labels-idx1-ubyte", 8)),
        )
        for part in ("train", "t10k")
    )


def perceptron(weights, images):
    hidden = jax.nn.relu(images.reshape(len(images), -1) @ weights["w1"] + weights["b1"])
    return hidden @ weights["w2"] + weights["b2"]


def cnn(weights, images):
    layouts = ("NHWC", "HWIO", "NHWC")
    convolved = jax.lax.conv_general_dilated(
        images[..., None], weights["w1"], (1, 1), "SAME", dimension_numbers=layouts
    )
    features = jax.nn.relu(convolved + weights["b1"])
    count, side, _, channels = features.shape
    pooled = features.reshape(count, side // 2, 2, side // 2, 2, channels).mean(axis=(2, 4))
    return pooled.reshape(count, -1) @ weights["w2"] + weights["b2"]


def initial_state(model, side):
    """Returns the globals by name: the weights, Adam's two moments of each, and the step."""
    first, inputs = (
        ((3, 3, 1, 16), 16 * (side // 2) ** 2) if model is cnn else ((side * side, 128), 128)
    )
    random, state = np.random.default_rng(1), {"step": np.int64(0)}
    for layer, shape in enumerate([first, (inputs, 10)], 1):
        scale = np.sqrt(2 / np.prod(shape[:-1]))
        state[f"w{layer}"] = np.float32(random.normal(0, scale, shape))
        state[f"b{layer}"] = np.zeros(shape[-1], np.float32)
    for name in weights_in(state):
        state[f"{name}.mean"] = state[f"{name}.square"] = np.zeros_like(state[name])
    return state


def weights_in(state):
    return {name: state[name] for name in ("w1", "b1", "w2", "b2")}


def train_step(model, state, images, labels, combine=lambda tree: tree):
    """Gives the new state and the loss. `combine` may average over ranks."""

    def loss_of(weights):
        log_odds = jax.nn.log_softmax(model(weights, images))
        return -jnp.mean(jnp.sum(log_odds * jax.nn.one_hot(labels, 10, dtype=np.float32), axis=1))

    loss, gradients = combine(jax.value_and_grad(loss_of)(weights_in(state)))
    new = {"step": state["step"] + 1}
    step = new["step"].astype(np.float32)
    for name, gradient in gradients.items():
        mean = new[f"{name}.mean"] = 0.9 * state[f"{name}.mean"] + 0.1 * gradient
        square = new[f"{name}.square"] = 0.999 * state[f"{name}.square"] + 0.001 * gradient**2
        direction = mean / (1 - 0.9**step) / (jnp.sqrt(square / (1 - 0.999**step)) + 1e-8)
        new[name] = state[name] - 0.005 * direction
    return new, loss


def parallel_step(ranks, model, state, images, labels):
    """Each rank has its own state and a part of the batch. They average their gradients."""
    average = partial(jax.lax.pmean, axis_name="batch")
    step = jax.shard_map(
        partial(train_step, model, combine=average),
        mesh=jax.sharding.AbstractMesh((ranks,), ("batch",)),
        in_specs=(jax.P(), jax.P("batch"), jax.P("batch")),
        out_specs=jax.P(),
        check_vma=False,  # With the check, JAX would sum the gradients itself.
    )
    return step(state, images, labels)


def predict(model, state, images):
    return {}, jnp.argmax(model(weights_in(state), images), axis=1).astype(np.int32)


def type_of(array):
    return f"tensor<{describe(array.shape, array.dtype)}>"


def entry_point(name, function, state, *arguments):
    """`function(state, *arguments)` gives the globals that it changes, and one result."""
    with jax.enable_x64():
        lowered = jax.jit(function, keep_unused=True).lower(state, *arguments)
    changed, result = lowered.out_info
    # Its functions become private, under names of their own.
    module = lowered.as_text().replace("func.func public", "func.func private")
    module = re.sub(r"(func.func private |call )@", rf"\1@{name}.", module)

    # JAX passes a dictionary's values in the order of their keys.
    inputs = {f"%{key}": type_of(state[key]) for key in sorted(state)}
    own = {f"%arg{n}": type_of(argument) for n, argument in enumerate(arguments)}
    outputs = {f"%new.{key}": type_of(state[key]) for key in sorted(changed)}
    outputs["%result"] = type_of(result)
    parameters = ", ".join(map(": ".join, own.items()))
    return "\n".join(
        [
            module,
            f"func.func @{name}({parameters}) -> {type_of(result)} {{",
            *(f"  %{key} = util.global.load @{key} : {type_of(state[key])}" for key in state),
            f"  {', '.join(outputs)} = call @{name}.main({', '.join(inputs | own)})",
            f"    : ({', '.join((inputs | own).values())}) -> ({', '.join(outputs.values())})",
            *(f"  util.global.store %new.{key}, @{key} : {type_of(state[key])}" for key in changed),
            f"  return %result : {type_of(result)}",
            "}",
        ]
    )


def program(model, training, held_out, step=train_step):
    """Returns MLIR with `@train(images, labels)`, which gives the loss, and `@predict(images)`."""
    state = initial_state(model, side=training[0].shape[1])
    declarations = (
        f'util.global private mutable @{key} = dense<"0x{x.tobytes().hex()}"> : {type_of(x)}'
        for key, x in state.items()
    )
    train = entry_point("train", partial(step, model), state, *batch(training, 0))
    classify = entry_point("predict", partial(predict, model), state, held_out[0])
    return "\n".join([*declarations, train, classify])


def batch(training, step):
    """Draws a batch from the step alone, so that a run that resumes sees the same data."""
    chosen = np.random.default_rng(step).choice(len(training[0]), BATCH, replace=False)
    return tuple(part[chosen] for part in training)


def train(module, training, steps):
    """Goes on from the module's own step, and gives the losses."""
    first = int(refc.state_of(module)["step"])
    return [module.train(*batch(training, step)) for step in range(first, first + steps)]


def accuracy(module, held_out):
    images, labels = held_out
    return np.mean(module.predict(images) == labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", choices=("perceptron", "cnn"), default="perceptron")
    parser.add_argument("--mnist", type=Path, metavar="FOLDER", help="instead of scikit-learn's")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--checkpoint", type=Path, help="resume from this file, and save to it")
    parser.add_argument(
        "--ranks", type=int, choices=(1, 2, 4, 8), default=1, help="share each batch"
    )
    options = parser.parse_args()

    training, held_out = mnist(options.mnist) if options.mnist else bundled_digits()
    step = partial(parallel_step, options.ranks) if options.ranks > 1 else train_step
    text = program(cnn if options.model == "cnn" else perceptron, training, held_out, step)
    module = refc.load(refc.compile_str(text, [options.target]))
    has_first_rank = 0 in refc.on_each_rank(module, lambda rank, own: rank)
    state = refc.state_of(module)
    if options.checkpoint and options.checkpoint.exists():
        state.restore(options.checkpoint)
    for done in range(0, options.steps, 100):
        loss = np.mean(train(module, training, min(100, options.steps - done)))
        correct = accuracy(module, held_out)
        if has_first_rank:
            print(f"step {state['step']:5}: loss {loss:.4f}, held out {correct:.1%}")
        if options.checkpoint:
            state.save(options.checkpoint)


if __name__ == "__main__":
    main()
