"""A processor's own conversions of f16 give the interpreter's results, and call no library."""

import jax.numpy as jnp
import numpy as np
import pytest

import refc
from refc.abi.processors import host_instruction_sets
from refc.runtime.artifact import Artifact
from tests.codegen.cpu.object_files import read_object
from tests.support import assert_close, lowered, run


def many_ops(x, y, wide, whole):
    """LLVM could fold each of these into an op on halves, which the processor lacks."""
    through = [x.astype(type) for type in (np.int64, np.uint8, jnp.bfloat16, jnp.float8_e5m2)]
    rounded = [wide, wide.astype(np.float32), x.astype(np.float64) * wide, whole, x < y]
    halves = [jnp.floor(x), jnp.sqrt(x), x / y, jnp.maximum(x, y), x * y - x]
    return jnp.stack([z.astype(np.float16) for z in (*through, *rounded, *halves)])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["avx512", "avx2", "neon"])
def test_ops_on_halves(name):
    random, count = np.random.default_rng(0), 1025
    x, y = random.integers(0, 2**16, (2, count), np.uint16).view(np.float16)
    arguments = x, y, random.normal(0, 1e3, count), random.integers(-9999, 99999, count)
    text = lowered(many_ops, *arguments)
    artifact = Artifact(contents := refc.compile_str(text, extra_args=[f"--target-cpu={name}"]))
    for blob in artifact.targets["cpu"]["objects"]:
        assert read_object(artifact.blob(blob)).undefined == []
    if name in host_instruction_sets():
        expected = run(text, *arguments, target="reference")
        assert_close(refc.load(contents).main.results(*arguments), expected, 0)
