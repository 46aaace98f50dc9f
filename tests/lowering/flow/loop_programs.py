"""Random JAX programs of nested loops and branches, which update and swap integer tensors."""

import jax.numpy as jnp
import numpy as np
from jax import lax

# These are held as scalars, as rows in scratch memory, and as tensors that are updated in place.
SHAPES = [(), (3,), (2, 3), (12,), (6, 6), (20,), (4, 16), (70, 5), (0, 3)]


def random_program(seed):
    """Returns a function, and its arguments."""
    random = np.random.default_rng(seed)
    shapes = [SHAPES[n] for n in random.choice(len(SHAPES), 2)] * 2
    arguments = [random.integers(-9, 10, shape, np.int32) for shape in shapes]

    def program(*tensors):
        writer = _Writer(np.random.default_rng(seed), tensors)
        results = writer.loop(jnp.int32(1), list(tensors), depth=0)
        return [*results, *tensors[:1]] if seed % 3 else results[1:]

    return program, arguments


class _Writer:
    def __init__(self, random, outer):
        self.random, self.outer = random, list(outer)

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def like(self, x, values):
        return self.pick([y for y in values if y.shape == x.shape])

    def number(self, i, values):
        x = self.pick(values)
        if not x.size:
            return i
        return self.pick([x.sum(dtype=np.int32), x.reshape(-1)[i % x.size], i, x.max()])

    def block(self, i, state, depth):
        """Returns new values of the state's shapes. Old versions stay within reach."""
        state, seen = list(state), [*state, *self.outer[: self.random.integers(3)]]
        for _ in range(self.random.integers(1, 5)):
            if depth < 2 and self.random.random() < 0.3:
                state = self.pick([self.loop, self.branch])(i, state, depth + 1)
                seen += state
            else:
                n = self.random.integers(len(state))
                state[n] = self.change(i, state[n], self.pick([state, state, seen]))
                seen.append(state[n])
        return state

    def change(self, i, x, values):
        other, k = self.like(x, [x, *values]), self.number(i, values)
        changes = [lambda: other, lambda: x * 3 + other, lambda: x - k]
        if x.ndim and x.size:
            at = k % len(x)
            rows = jnp.stack([at, i, at])
            changes += [
                lambda: x.at[at].set(other[i % len(x)] + x[at - 1]),
                lambda: x.at[at].add(k),
                lambda: x.at[i * 5].set(k, mode="drop"),
                lambda: x.at[rows].add(other[rows]),
                lambda: x.reshape(-1).at[at].set(i).reshape(x.shape),
                lambda: x + jnp.zeros_like(x).at[at].set(other[at - 1]).at[i % 2].add(k),
                lambda: jnp.zeros_like(x).at[rows].set(k).at[0].set(i) + x,
                lambda: jnp.where(self.pick([k, other]) > 0, x, x.at[at].set(i).at[i].add(k)),
                lambda: jnp.roll(x, 1, 0) + other[::-1],
                lambda: x[jnp.abs(other.reshape(len(x), -1)[:, 0]) % len(x)],
                lambda: jnp.sort(x, -1),
                lambda: x + jnp.argmax(other, 0).astype(np.int32),
                lambda: x @ (jnp.atleast_2d(other).T @ jnp.atleast_2d(x)),
            ]
        return self.pick(changes)()

    def loop(self, i, state, depth):
        steps = int(self.random.integers(2, 5))
        if self.random.random() < 0.7:
            stop = self.pick([np.int32(steps), i % 4])
            return lax.fori_loop(np.int32(0), stop, lambda j, s: self.block(j, s, depth), state)
        # No counter bounds this loop, since what it tests is multiplied.
        return lax.while_loop(
            lambda s: s[0] < 2**steps,
            lambda s: (s[0] * 2, self.block(s[0], s[1], depth)),
            (jnp.int32(1), state),
        )[1]

    def branch(self, i, state, depth):
        arms = [lambda s: self.block(i, s, depth), lambda s: s, lambda s: self.block(i, s, depth)]
        return lax.switch(self.number(i, state) % 3, arms[: self.random.integers(2, 4)], state)
