import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refc
from tests.support import exported, lowered


def index_bits(text, *flags):
    kernels = refc.compile_str(text, ["cuda"], extra_args=["--compile-to=kernel", *flags])
    return 32 if b"index_bits = 32" in kernels else 64


@pytest.mark.parametrize("function", [jnp.negative, jnp.sum, jax.nn.softmax, lambda x: x @ x.T])
@pytest.mark.parametrize(("side", "bits"), [(4096, 32), (1 << 16, 64)])
def test_indices_are_narrow_only_if_every_address_fits(function, side, bits):
    assert index_bits(lowered(function, jax.ShapeDtypeStruct((side, side), np.float32))) == bits


def test_dynamic_sizes_are_trusted_only_under_the_flag():
    text = exported(jnp.negative, "m, n")
    assert (index_bits(text), index_bits(text, "--demote-i64-to-i32")) == (64, 32)
