import numpy as np
import pytest

import refc
from refc.lowering.flow import fuse_bands
from refc.lowering.text import to_text
from tests.gpus import device_for
from tests.lowering.flow.networks import Network
from tests.support import after, assert_close, exported, lowered, random_array, run


@pytest.fixture(autouse=True)
def small_images_are_fused(monkeypatch):
    monkeypatch.setattr(fuse_bands, "_LEAST_BYTES", 0)
    monkeypatch.setattr(fuse_bands, "_MOST_PACKED_SHARE", 1)


def fused(text):
    """The flow IR, which has the dispatch."""
    ir = to_text(after(text, "deduplicate-executables"))
    assert 'kind = "bands"' in ir
    return ir


def inverted_residual(net, x):
    wide = net.batch_norm(net.convolve(x, 40, 1))
    return net.convolve(net.batch_norm(net.depthwise(wide)), 16, 1)


@pytest.mark.parametrize("seed", range(4))
def test_a_random_chain_gives_the_same_on_any_number_of_threads(seed, monkeypatch):
    random = np.random.default_rng(seed)
    net, x = Network(random), random_array(random, (seed % 2 + 1, 3, random.integers(5, 14), 61))

    def network(x):
        x = net.convolve(x, 16)
        return inverted_residual(net, net.pool(x) if seed % 2 else x)

    text = lowered(network, x)
    artifact, results = refc.compile_str(fused(text)), []
    for threads in "1", "5":
        monkeypatch.setenv("REFC_THREADS", threads)
        results.append(np.array(refc.load(artifact).main(x)))
    np.testing.assert_array_equal(*results)
    assert_close(results[:1], run(text, x, target="reference"))


def two_layers(x, expand, filter):
    from jax import lax

    names = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(
        x @ expand, filter, (2, 1), [(3, 4), (1, 1)], None, None, names, 32
    )


def test_dynamic_images_with_weights_as_arguments_and_rows_that_are_all_padding():
    text = exported(two_layers, "n, h, 17, 8", "8, 32", "3, 3, 1, 32")
    function, random = refc.load(refc.compile_str(fused(text))).main, np.random.default_rng(0)
    for sizes in [(1, 1), (3, 2), (2, 21)]:
        arguments = [random_array(random, x) for x in ((*sizes, 17, 8), (8, 32), (3, 3, 1, 32))]
        assert_close([function(*arguments)], run(text, *arguments, target="reference"))


def test_a_gpu_takes_the_layers_apart_again():
    random = np.random.default_rng(0)
    arguments = [random_array(random, x) for x in ((1, 5, 17, 8), (8, 32), (3, 3, 1, 32))]
    text = lowered(two_layers, *arguments)
    ir = to_text(after(text, "fuse-bands"))
    assert 'kind = "bands"' in ir
    module = refc.load(refc.compile_str(ir, ["opencl"]), device_for("opencl"))
    assert_close([np.asarray(module.main(*arguments))], run(text, *arguments, target="reference"))
