"""Scientific JAX programs that spend their time in loops over small tensors.

Each function returns a program and its arguments. `beside_peers.py --science` times them.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_RANDOM = np.random.default_rng(0)


def normal(*shape):
    return _RANDOM.standard_normal(shape, np.float32)


def symbols(count, *shape):
    return _RANDOM.integers(0, count, shape, np.int32)


def edit_distance():
    """Levenshtein's table, cell by cell."""

    def distance(a, b):
        def row(above, x):
            def cell(left, inputs):
                diagonal, up, y = inputs
                best = jnp.minimum(jnp.minimum(left, up) + 1, diagonal + (x != y))
                return best, best

            rest = lax.scan(cell, above[0] + 1, (above[:-1], above[1:], b))[1]
            return jnp.concatenate([above[:1] + 1, rest]), None

        return lax.scan(row, jnp.arange(len(b) + 1), a)[0]

    return distance, (symbols(4, 300), symbols(4, 400))


def time_warping():
    """Dynamic time warping, in a table that is updated in place."""

    def warp(a, b):
        def cell(i, j, table):
            best = jnp.minimum(jnp.minimum(table[i, j + 1], table[i + 1, j]), table[i, j])
            return table.at[i + 1, j + 1].set(best + jnp.abs(a[i] - b[j]))

        def row(i, table):
            return lax.fori_loop(0, len(b), lambda j, table: cell(i, j, table), table)

        table = jnp.full((len(a) + 1, len(b) + 1), 1e9).at[0, 0].set(0)
        return lax.fori_loop(0, len(a), row, table)[-1, 1:]

    return warp, (normal(200), normal(300))


def knapsack():
    def best(weights, values):
        def take(row, item):
            room = jnp.arange(len(row)) - item[0]
            return jnp.where(room >= 0, jnp.maximum(row, row[room] + item[1]), row), None

        return lax.scan(take, jnp.zeros(2000), (weights, values))[0]

    return best, (symbols(100, 500) + 1, np.abs(normal(500)))


def viterbi():
    def decode(moves, emissions, seen):
        def forward(scores, symbol):
            paths = scores[:, None] + moves
            return paths.max(0) + emissions[symbol], paths.argmax(0)

        scores, origins = lax.scan(forward, jnp.zeros(len(moves)), seen)
        back = lambda state, origin: (origin[state], state)  # noqa: E731
        return scores, lax.scan(back, scores.argmax(), origins, reverse=True)[1]

    return decode, (normal(32, 32), normal(10, 32), symbols(10, 2000))


def hidden_markov_gradient():
    def likelihood(moves, emissions, seen):
        def forward(belief, symbol):
            belief = jax.nn.logsumexp(belief[:, None] + moves, 0) + emissions[symbol]
            return belief - belief[0], belief[0]

        return lax.scan(forward, jnp.zeros(len(moves)), seen)[1].sum()

    return jax.grad(likelihood, (0, 1)), (normal(5, 5), normal(8, 5), symbols(8, 1000))


def filter_gradient():
    """The gradient of a Kalman filter's likelihood, with one number observed at each step."""

    def likelihood(move, look, seen):
        def step(state, y):
            mean, cov = move @ state[0], move @ state[1] @ move.T + 0.1 * jnp.eye(3)
            spread, error = look @ cov @ look + 1, y - look @ mean
            gain = cov @ look / spread
            state = mean + gain * error, cov - jnp.outer(gain, gain) * spread
            return state, jnp.log(spread) + error**2 / spread

        return lax.scan(step, (jnp.zeros(3), jnp.eye(3)), seen)[1].sum()

    move = 0.8 * np.eye(3, dtype=np.float32) + 0.05 * normal(3, 3)
    return jax.grad(likelihood, (0, 1)), (move, normal(3), normal(1000))


def volatility_gradient():
    """The gradient of a GARCH model's likelihood."""

    def likelihood(p, returns):
        def step(variance, x):
            variance = p[0] + p[1] * x**2 + p[2] * variance
            return variance, jnp.log(variance) + x**2 / variance

        return lax.scan(step, 1.0, returns)[1].mean()

    return jax.grad(likelihood), (np.float32([0.1, 0.1, 0.7]), normal(10000))


def metropolis():
    def sample(start):
        def step(x, key):
            move, test = jax.random.split(key)
            proposal = x + 0.5 * jax.random.normal(move, x.shape)
            gain = 0.5 * (x @ x - proposal @ proposal)
            x = jnp.where(jnp.log(jax.random.uniform(test)) < gain, proposal, x)
            return x, x

        return lax.scan(step, start, jax.random.split(jax.random.key(0), 2000))[1]

    return sample, (normal(4),)


def hamiltonian_monte_carlo():
    """Samples the weights of a logistic regression."""

    def sample(features, labels):
        def energy(w):
            return jax.nn.softplus(-labels * (features @ w)).sum() + 0.5 * w @ w

        def leapfrog(_, state):
            w = state[0] + 0.01 * state[1]
            momentum = state[1] - 0.02 * jax.grad(energy)(w)
            return w + 0.01 * momentum, momentum

        def step(w, key):
            kick, test = jax.random.split(key)
            momentum = jax.random.normal(kick, w.shape)
            new, left = lax.fori_loop(0, 10, leapfrog, (w, momentum))
            gain = energy(w) - energy(new) + 0.5 * (momentum @ momentum - left @ left)
            w = lax.cond(jnp.log(jax.random.uniform(test)) < gain, lambda: new, lambda: w)
            return w, w

        keys = jax.random.split(jax.random.key(0), 200)
        return lax.scan(step, jnp.zeros(features.shape[1]), keys)[1]

    return sample, (normal(100, 5), np.sign(normal(100)))


def newton_roots():
    """Kepler's equation, solved to a tolerance at each of many times."""

    def solve(times):
        def root(guess, mean):
            error = lambda x: x - 0.6 * jnp.sin(x) - mean  # noqa: E731
            improve = lambda x: x - error(x) / (1 - 0.6 * jnp.cos(x))  # noqa: E731
            x = lax.while_loop(lambda x: jnp.abs(error(x)) > 1e-5, improve, guess)
            return x, x

        return lax.scan(root, 0.0, times)[1]

    return solve, (np.linspace(0, 6, 2000, dtype=np.float32),)


def pendulums():
    """An ensemble of damped pendulums, under `vmap`."""

    def swing(state):
        def step(_, state):
            speed = state[1] - 0.01 * (jnp.sin(state[0]) + 0.1 * state[1])
            return jnp.stack([state[0] + 0.01 * speed, speed])

        return lax.fori_loop(0, 1000, step, state)

    return jax.vmap(swing), (0.5 * normal(256, 2),)


def tridiagonal():
    """Thomas's algorithm, with updates in place."""

    def solve(diagonal, right):
        def down(i, state):
            d, r = state
            return d.at[i].add(-1 / d[i - 1]), r.at[i].add(-r[i - 1] / d[i - 1])

        n = len(right)
        d, r = lax.fori_loop(1, n, down, (4 + jnp.abs(diagonal), right))
        up = lambda k, x: x.at[n - k].add(-x[n - k + 1] / d[n - k])  # noqa: E731
        return lax.fori_loop(2, n + 1, up, r / d)

    return solve, (normal(20000), normal(20000))


def recurrent_network():
    def run(weights, inputs):
        def step(state, x):
            state = jnp.tanh(state @ weights + x)
            return state, state

        return lax.scan(step, jnp.zeros(len(weights)), inputs)[1]

    return run, (0.1 * normal(64, 64), normal(1000, 64))


def adaptive_ode_gradient():
    from jax.experimental.ode import odeint

    def loss(rate, start):
        def change(y, t, rate):
            return jnp.stack([y[1], rate * (1 - y[0] ** 2) * y[1] - y[0]])

        return (
            odeint(change, start, jnp.linspace(0, 5, 20), rate, rtol=1e-6, atol=1e-6) ** 2
        ).sum()

    return jax.grad(loss, (0, 1)), (np.float32(0.5), np.float32([1, 0]))


WORKLOADS = [
    *(edit_distance, time_warping, knapsack, viterbi, hidden_markov_gradient, filter_gradient),
    *(volatility_gradient, metropolis, hamiltonian_monte_carlo, newton_roots, pendulums),
    *(tridiagonal, recurrent_network, adaptive_ode_gradient),
]
