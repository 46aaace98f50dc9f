"""Times scripts of JAX's libraries, unchanged, under XLA and under `refc.enable_for_jax`.

    pip install flax optax equinox diffrax numpyro
    python benchmarks/jax_libraries.py [--only flax nuts] [--target cpu]

Each script is run once to compile it, and then timed. The two compilers take turns, and the least
time of each counts. It exits with 1 if their results differ, or if refc leaves a program to XLA.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import refc

ROUNDS = 3
Script = Callable[[], Any]


def flax_training() -> Script:
    """Trains a convolutional network for 30 steps of Adam, and gives the losses."""
    import optax
    from flax import nnx

    class Network(nnx.Module):
        def __init__(self, rngs: nnx.Rngs) -> None:
            self.first = nnx.Conv(1, 32, (3, 3), rngs=rngs)
            self.norm = nnx.BatchNorm(32, rngs=rngs)
            self.second = nnx.Conv(32, 64, (3, 3), rngs=rngs)
            self.hidden = nnx.Linear(7 * 7 * 64, 128, rngs=rngs)
            self.dropout = nnx.Dropout(0.1, rngs=rngs)
            self.out = nnx.Linear(128, 10, rngs=rngs)

        def __call__(self, x: Any) -> Any:
            x = nnx.avg_pool(nnx.relu(self.norm(self.first(x))), (2, 2), (2, 2))
            x = nnx.avg_pool(nnx.relu(self.second(x)), (2, 2), (2, 2))
            return self.out(self.dropout(nnx.relu(self.hidden(x.reshape(len(x), -1)))))

    @nnx.jit
    def step(model: Any, optimizer: Any, images: Any, labels: Any) -> Any:
        def loss_of(model: Any) -> Any:
            return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

        loss, gradients = nnx.value_and_grad(loss_of)(model)
        optimizer.update(model, gradients)
        return loss

    random = np.random.default_rng(0)
    labels = random.integers(0, 10, (30, 32))
    images = random.normal(size=(10, 28, 28, 1))[labels] + random.normal(size=(30, 32, 28, 28, 1))
    network = Network(nnx.Rngs(0))
    start = network, nnx.Optimizer(network, optax.adam(1e-4), wrt=nnx.Param)
    batches = [(jnp.asarray(x), jnp.asarray(y)) for x, y in zip(images, labels, strict=True)]

    def script() -> Any:
        model, optimizer = nnx.clone(start)
        return [step(model, optimizer, *batch) for batch in batches]

    return script


def equinox_training() -> Script:
    """Trains a block of attention for 20 steps of AdamW, and gives the losses."""
    import equinox as eqx
    import optax

    class Block(eqx.Module):
        embed: Any
        attend: Any
        norm: Any
        mlp: Any

        def __call__(self, tokens: Any) -> Any:
            tokens = eqx.error_if(tokens, tokens.max() >= 256, "a token is too large")
            x = jax.vmap(self.embed)(tokens)
            x = x + self.attend(x, x, x, mask=jnp.tri(len(x), dtype=bool))
            return jax.vmap(self.mlp)(jax.vmap(self.norm)(x))

    keys, adamw = jax.random.split(jax.random.key(0), 4), optax.adamw(1e-3)
    block = Block(
        eqx.nn.Embedding(256, 128, key=keys[0]),
        eqx.nn.MultiheadAttention(4, 128, key=keys[1]),
        eqx.nn.LayerNorm(128),
        eqx.nn.MLP(128, 256, 512, 1, jax.nn.gelu, key=keys[2]),
    )
    start = block, adamw.init(eqx.filter(block, eqx.is_array))
    text = jax.random.randint(keys[3], (16, 65), 0, 256)

    @eqx.filter_jit
    def step(model: Any, state: Any, text: Any) -> Any:
        def loss_of(model: Any) -> Any:
            logits = jax.vmap(model)(text[:, :-1])
            return optax.softmax_cross_entropy_with_integer_labels(logits, text[:, 1:]).mean()

        loss, gradients = eqx.filter_value_and_grad(loss_of)(model)
        updates, state = adamw.update(gradients, state, eqx.filter(model, eqx.is_array))
        return eqx.apply_updates(model, updates), state, loss

    def script() -> Any:
        (model, state), losses = start, []
        for _ in range(20):
            model, state, loss = step(model, state, text)
            losses.append(loss)
        return losses

    return script


def diffrax_gradient() -> Script:
    """Differentiates an adaptive solve of the Lotka-Volterra equations by their four rates."""
    import diffrax

    def field(t: Any, y: Any, rates: Any) -> Any:
        (prey, predators), (a, b, c, d) = y, rates
        return jnp.stack([a * prey - b * prey * predators, d * prey * predators - c * predators])

    @jax.jit
    @jax.value_and_grad
    def loss(rates: Any) -> Any:
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            diffrax.Tsit5(),
            t0=0.0,
            t1=20.0,
            dt0=0.1,
            y0=jnp.array([10.0, 5.0]),
            args=rates,
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 20, 50)),
            stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-6),
        )
        return jnp.mean(solution.ys**2)

    rates = jnp.array([1.1, 0.4, 0.4, 0.1])
    return lambda: [loss(rates) for _ in range(20)][-1]


def numpyro_sampler() -> Script:
    """Takes 1,500 steps of NUTS for a logistic regression, adapting as it goes, and gives all."""
    import numpyro
    from numpyro import distributions
    from numpyro.infer import MCMC, NUTS

    def model(x: Any, y: Any) -> None:
        scale = numpyro.sample("scale", distributions.HalfNormal(1.0))
        weights = numpyro.sample("weights", distributions.Normal(jnp.zeros(10), scale))
        numpyro.sample("y", distributions.Bernoulli(logits=x @ weights), obs=y)

    random = np.random.default_rng(0)
    x = random.normal(size=(500, 10))
    y = random.logistic(size=500) < x @ random.normal(size=10)
    x, y = jnp.asarray(x), jnp.asarray(y, jnp.float32)

    # `MCMC.run` would compile its loop again for each call, unless it is jitted as a whole.
    @jax.jit
    def sample(key: Any) -> Any:
        mcmc = MCMC(NUTS(model), num_warmup=1500, num_samples=1, progress_bar=False)
        mcmc.warmup(key, x, y, collect_warmup=True)
        return mcmc.get_samples()["weights"]

    return lambda: sample(jax.random.key(0))


def assert_close(found: Any, wanted: Any) -> None:
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(x, y, rtol=5e-3, atol=1e-4)


def assert_same_chain(found: Any, wanted: Any) -> None:
    """Rounding soon parts two chains, so only their first draws and their statistics compare."""
    np.testing.assert_allclose(found[:3], wanted[:3], rtol=1e-2, atol=1e-3)
    found, wanted = np.asarray(found[-1000:]), np.asarray(wanted[-1000:])
    np.testing.assert_array_less(abs(found.mean(0) - wanted.mean(0)), 0.25 * wanted.std(0))
    np.testing.assert_allclose(found.std(0), wanted.std(0), rtol=0.2)


class Case(NamedTuple):
    title: str
    prepare: Callable[[], Script]
    compare: Callable[[Any, Any], None] = assert_close


CASES = {
    "flax": Case("Flax: 30 training steps of a CNN", flax_training),
    "equinox": Case("Equinox: 20 training steps of attention", equinox_training),
    "diffrax": Case("Diffrax: 20 gradients of an adaptive solve", diffrax_gradient),
    "nuts": Case("NumPyro: 1,500 steps of NUTS", numpyro_sampler, assert_same_chain),
}


def timed(script: Script, compiler: AbstractContextManager[Any]) -> tuple[Any, float]:
    with compiler:
        start = time.perf_counter()
        result = jax.block_until_ready(script())
        return result, time.perf_counter() - start


def race(case: Case, target: str) -> bool:
    """Prints the case's row of the table, and returns whether the results agree."""
    script, compilers = case.prepare(), (nullcontext, lambda: refc.enable_for_jax(target=target))
    (wanted, xla_first), (found, refc_first) = (timed(script, make()) for make in compilers)
    rounds = [[timed(script, make())[1] for make in compilers] for _ in range(ROUNDS)]
    xla, own = np.min(rounds, axis=0)
    try:
        case.compare(found, wanted)
        agrees = True
    except AssertionError as error:
        print(error, file=sys.stderr)
        agrees = False
    times = f"{xla * 1e3:.1f} | {own * 1e3:.1f} | {xla / own:.2f}x"
    firsts = f"{xla_first:.1f} | {refc_first:.1f}"
    print(f"| {case.title} | {times} | {firsts} | {'yes' if agrees else 'NO'} |", flush=True)
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--target", default="cpu")
    flags = parser.parse_args()
    warnings.simplefilter("error", refc.FallbackWarning)
    print("| Script | XLA, ms | refc, ms | Speed-up | XLA's first run, s | refc's, s | Agree |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | --- |")
    agreed = [race(CASES[name], flags.target) for name in flags.only]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
