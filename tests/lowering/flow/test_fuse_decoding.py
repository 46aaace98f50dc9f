"""Quantized weights stay narrow, and give the product that their decoded matrix gives."""

import jax.numpy as jnp
import numpy as np
import pytest

import refc
from refc.abi.processors import host_extensions, host_instruction_sets
from tests.support import assert_close, compiled, exported, lowered, run

INTEGERS = jnp.int4, jnp.uint4, jnp.int2, jnp.uint2, jnp.int8, jnp.uint8, jnp.int16


def quantized(random, columns, depth, dtype, block):
    """Returns a function that decodes a random matrix, which holds its type's extremes."""
    limits = jnp.iinfo(dtype)
    shape = columns, depth // block
    codes = random.integers(limits.min, limits.max + 1, (*shape, block)).astype("i4").astype(dtype)
    zeros = random.integers(-3, 3, (*shape, 1)).astype("i1")
    scales = (random.standard_normal((*shape, 1)) / limits.max).astype("f2")

    def decode():
        centred = jnp.asarray(codes).astype("f4") - jnp.asarray(zeros).astype("f4")
        return (centred * jnp.asarray(scales).astype("f4")).reshape(columns, depth)

    return decode


def assert_stays_narrow(function, x, *flags, tolerance=1e-5, text=None):
    text = text or lowered(function, x)
    flow = refc.compile_str(text, extra_args=["--compile-to=flow"]).decode()
    assert "arith.shli" in flow
    expected = run(text, x, target="reference")
    scale = np.abs(expected[0]).max()
    results = compiled(text, "cpu", *flags).results(x)
    assert_close([y / scale for y in results], [y / scale for y in expected], tolerance)
    return results


@pytest.mark.parametrize("seed", range(7))
def test_types_blocks_and_odd_sizes(seed):
    random = np.random.default_rng(seed)
    block, rows = [32, 16, 48, 128, 4, 176, 32][seed], [1, 3, 2, 1, 9, 1, 37][seed]
    columns, depth = random.integers(130, 200), block * -(-170 // block) // 16 * 16
    decode = quantized(random, columns, depth, INTEGERS[seed], block)
    x, sets = random.standard_normal((rows, depth), "f4"), host_instruction_sets()
    assert_stays_narrow(lambda x: x @ decode().T, x, f"--target-cpu={sets[seed % len(sets)]}")


def test_nibbles_that_the_program_unpacks_through_a_table():
    random = np.random.default_rng(0)
    packed, table = random.integers(0, 256, (150, 64), "u1"), random.standard_normal(16, "f4")

    def function(x):
        codes = jnp.asarray(packed)[..., None] >> jnp.array([0, 4], "u1") & 15
        return x @ jnp.asarray(table)[codes.reshape(150, 128)].T

    assert_stays_narrow(function, random.standard_normal((1, 128), "f4"))


def test_a_tied_embedding_is_stored_once_in_four_bits():
    codes = np.random.default_rng(0).integers(-8, 8, (2001, 256)).astype("i1").astype(jnp.int4)

    def function(tokens):
        table = jnp.asarray(codes)
        return table[tokens].astype("f4") @ table.astype("f4").T

    tokens = np.array([0, 2000, 77], "i4")
    assert_stays_narrow(function, tokens, tolerance=0)
    assert len(refc.compile_str(lowered(function, tokens))) < 0.65 * codes.size


def test_a_dynamic_number_of_rows():
    decode = quantized(random := np.random.default_rng(0), 140, 128, jnp.int4, 32)
    text = exported(lambda x: x @ decode().T, "n, 128")
    assert_stays_narrow(None, random.standard_normal((5, 128), "f4"), text=text)


@pytest.mark.skipif("avx512bf16" not in host_extensions(), reason="needs a bf16 dot instruction")
def test_rounded_activations_are_those_of_bf16():
    decode = quantized(random := np.random.default_rng(0), 140, 128, jnp.int8, 32)
    x = random.standard_normal((50, 128), "f4")
    artifact = refc.compile_str(
        lowered(lambda x: x @ decode().T, x), extra_args=["--round-activations"]
    )
    assert b"avx512bf16" in artifact
    left, right = (np.asarray(y).astype(jnp.bfloat16).astype("f8") for y in (x, decode()))
    np.testing.assert_allclose(refc.load(artifact).main(x), left @ right.T, atol=1e-4)
