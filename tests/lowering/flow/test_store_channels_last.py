import numpy as np
import pytest

from refc.dialects import linalg
from refc.dialects.core.op import walk
from tests.lowering.flow.networks import Network
from tests.support import after, assert_close, exported, interpret, lowered, random_array, run

PASS = "store-channels-last"
IMAGE = np.zeros((1, 3, 10, 12), np.float32)


def contraction_shapes(function, *arguments, without=()):
    module = after(lowered(function, *arguments), "split-complex", without=without)
    ops = [op for op in walk(module) if isinstance(op, linalg.Generic) and op.nest.factors()]
    return [tuple(n for n in op.type.static_shape if n > 1) for op in ops]


def is_left_alone(function, *arguments):
    shapes = contraction_shapes(function, *arguments)
    return shapes == contraction_shapes(function, *arguments, without=[PASS])


@pytest.mark.parametrize("seed", range(24))
def test_a_random_network_keeps_its_meaning(seed):
    random = np.random.default_rng(seed)
    lengths = random.integers(3, 9, seed % 3 + 1)
    x = random_array(random, (seed % 2 + 1, random.choice([3, 16]), *lengths))
    if seed % 4:
        text = lowered(Network(random), x)
    else:
        text = exported(Network(random), ", ".join(map(str, ["batch", *x.shape[1:]])))
    expected = run(text, x, target="reference")
    assert_close(interpret(after(text, PASS), x), expected)
    if seed < 4:
        assert_close(run(text, x), expected)


@pytest.mark.parametrize(
    "layer", ["batch_norm", "layer_norm", "excite", "residual", "concatenate", "shuffle"]
)
def test_channels_stay_last_through(layer):
    net = Network(np.random.default_rng(0))

    def network(x):
        return net.convolve(getattr(net, layer)(net.convolve(x, 32)), 24).mean((2, 3))

    shapes = contraction_shapes(network, IMAGE)
    assert (shapes[0], shapes[-1]) == ((10, 12, 32), (10, 12, 24))


def test_a_training_step_has_channels_last_and_keeps_its_meaning():
    import jax

    def loss(filters, x):
        for stride, filter in enumerate(filters, 1):
            x = jax.nn.relu(jax.lax.conv(x, filter, (stride, stride), "SAME"))
        return (x * x).sum()

    random = np.random.default_rng(0)
    *filters, x = (random_array(random, x) for x in ((16, 3, 3, 3), (32, 16, 3, 3), (2, 3, 9, 8)))
    text = lowered(jax.grad(loss), filters, x)
    assert not is_left_alone(jax.grad(loss), filters, x)
    assert_close(
        interpret(after(text, PASS), *filters, x), run(text, *filters, x, target="reference")
    )


def test_a_single_convolution_and_a_filter_of_one_channel_are_left_alone():
    net = Network(np.random.default_rng(0))
    assert is_left_alone(lambda x: net.convolve(x, 32), np.zeros((1, 32, 10, 12), np.float32))
    assert is_left_alone(lambda x: net.convolve(net.convolve(x)), IMAGE[:, :1])
