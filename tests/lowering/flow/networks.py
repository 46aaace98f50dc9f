"""Random convolutional networks in JAX, with channels first, of 1 to 3 spatial dimensions."""

import numpy as np


class Network:
    """Draws layers from `random`. The weights are constants of the program."""

    def __init__(self, random):
        self.random = random

    def choice(self, *options):
        return options[self.random.integers(len(options))]

    def weight(self, *shape):
        return (self.random.standard_normal(shape) / np.prod(shape[1:]) ** 0.5).astype(np.float32)

    def per_channel(self, x):
        return self.weight(x.shape[1]).reshape(-1, *[1] * (x.ndim - 2))

    def convolve(self, x, filters=None, size=3, groups=1, stride=1, dilation=1):
        from jax import lax

        rank, reach = x.ndim - 2, (size - 1) * dilation
        filter = self.weight(filters or x.shape[1], x.shape[1] // groups, *[size] * rank)
        padding = [(reach // 2, reach - reach // 2)] * rank
        return lax.conv_general_dilated(
            x, filter, [stride] * rank, padding, None, [dilation] * rank, None, groups
        )

    def dense(self, x):
        return self.convolve(x, self.choice(16, 24, 40), self.choice(1, 2, 3), 1, self.choice(1, 2))

    def depthwise(self, x):
        size, stride, dilation = self.choice(2, 3, 5), self.choice(1, 2), self.choice(1, 1, 2)
        return self.convolve(x, None, size, x.shape[1], stride, dilation)

    def grouped(self, x):
        return self.convolve(x, self.choice(16, 32), groups=self.choice(2, 4, 8))

    def batch_norm(self, x):
        mean, scale, bias = (self.per_channel(x) for _ in range(3))
        return ((x - mean) * scale + bias).clip(-1, 6)

    def layer_norm(self, x):
        return (x - x.mean(1, keepdims=True)) / (x.var(1, keepdims=True) + 1) ** 0.5

    def group_norm(self, x):
        groups = x.reshape(x.shape[0], 4, *self.choice((-1,), (x.shape[1] // 4, -1)))
        axes = tuple(range(2, groups.ndim))
        return (groups - groups.mean(axes, keepdims=True)).reshape(x.shape)

    def pool(self, x):
        from jax import lax

        start, combine = self.choice((-np.inf, lax.max), (0.0, lax.add))
        window, strides = ((1, 1, *[n] * (x.ndim - 2)) for n in (self.choice(2, 3), 2))
        return lax.reduce_window(x, start, combine, window, strides, "SAME")

    def excite(self, x):
        return x * self.convolve(x.mean(range(2, x.ndim), keepdims=True), size=1)

    def residual(self, x):
        return x + self.convolve(self.batch_norm(x), size=1)

    def concatenate(self, x):
        import jax.numpy as jnp

        return jnp.concatenate([x, self.convolve(x, 8)], 1)

    def upsample(self, x):
        return x.repeat(2, -1)

    def shuffle(self, x):
        return x.reshape(x.shape[0], 2, -1, *x.shape[2:]).swapaxes(1, 2).reshape(x.shape)

    def reflect(self, x):
        import jax.numpy as jnp

        return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(1, 2)], "reflect")

    def sort(self, x):
        return x.sort(-1)

    def __call__(self, x, depth=5):
        """Returns one activation from the middle, and the last."""
        layers = (
            *(self.dense, self.depthwise, self.grouped, self.batch_norm, self.layer_norm),
            *(self.group_norm, self.pool, self.excite, self.residual, self.concatenate),
            *(self.upsample, self.shuffle, self.reflect, self.sort),
        )
        values = [self.convolve(x, 32)]
        for _ in range(depth):
            values.append(self.choice(*layers)(values[-1]))
        return self.choice(*values), self.convolve(values[-1], 24)
