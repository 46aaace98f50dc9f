"""Libraries for other processors run under QEMU. Those for other systems are inspected."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.codegen.cpu.object_files import read_object
from tests.refc.compiler.library.calling import Caller, write_library
from tests.support import assert_close, exported, random_array


def network(x, w):
    """A contraction, reductions, math functions, narrow types, a gather and a sort."""
    hidden = jnp.tanh(x @ w).astype(jnp.bfloat16).astype(jnp.float32)
    waves = jnp.sin(9 * x) + jnp.log1p(x * x) + jnp.floor(3 * x)
    return jax.nn.softmax(hidden), jnp.sort(waves)[:, ::3], w[jnp.argmax(x, 1)]


@pytest.mark.parametrize(
    ("triple", "compiler", "emulator"),
    [
        ("aarch64-linux-gnu", "aarch64-linux-gnu-gcc", "qemu-aarch64 -cpu cortex-a53"),
        ("x86_64-linux-gnu", "x86_64-linux-gnu-gcc", "qemu-x86_64 -cpu qemu64"),
    ],
)
def test_baseline_code_runs_on_a_baseline_processor(tmp_path, triple, compiler, emulator):
    caller = Caller(
        exported(network, "batch, 19", "19, 37"),
        tmp_path,
        f"--target-triple={triple}",
        "--target-cpu=generic",
        compiler=[compiler, "-static"],
        emulator=emulator.split(),
    )
    assert read_object((tmp_path / "model.o").read_bytes()).undefined == []
    random = np.random.default_rng(0)
    # Eighths multiply and add exactly, so rounding to bf16 cannot tell orders of summing apart.
    w = random_array(random, (19, 37), np.int8) / np.float32(8)
    inputs = [random_array(random, (batch, 19), np.int8) / np.float32(8) for batch in (1, 7, 900)]
    _, *answers = caller.run([("main", x, w) for x in inputs], threads=2)
    for answer, x in zip(answers, inputs, strict=True):
        assert_close(answer, caller.reference.main.results(x, w))


def test_four_bit_weights_on_arms_bf16_instruction(tmp_path):
    random = np.random.default_rng(0)
    codes = random.integers(-8, 8, (70, 96), np.int8).astype(jnp.int4)
    caller = Caller(
        exported(lambda x: x @ jnp.asarray(codes).astype("f4").T, "batch, 96"),
        tmp_path,
        *("--target-triple=aarch64-linux-gnu", "--target-cpu=neoverse-v1", "--round-activations"),
        compiler=["aarch64-linux-gnu-gcc", "-static"],
        emulator=["qemu-aarch64", "-cpu", "max"],
    )
    assert b"neon bf16" in (tmp_path / "model.o").read_bytes()
    x = random.integers(-99, 99, (37, 96)).astype("f4")
    _, answer = caller.run([("main", x)], threads=2)
    assert_close(answer, [x @ codes.astype("f4").T], 0)


ROUNDING = """
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = stablehlo.exponential %x : tensor<?xf32>
  %z = stablehlo.floor %y : tensor<?xf32>
  return %z : tensor<?xf32>
}
"""


@pytest.mark.parametrize(
    ("triple", "format"),
    [
        ("x86_64-pc-windows-msvc", "COFF x86-64"),
        ("aarch64-pc-windows-msvc", "COFF AArch64"),
        ("x86_64-apple-darwin", "Mach-O x86-64"),
        ("arm64-apple-darwin21.5.0", "Mach-O AArch64"),
    ],
)
def test_objects_have_their_systems_format_and_need_nothing(tmp_path, triple, format):
    path = tmp_path / "model.o"
    write_library(ROUNDING, path, f"--target-triple={triple}")
    symbols = [f"{'_' * ('apple' in triple)}model_{name}" for name in ("code", "program")]
    assert read_object(path.read_bytes()) == (format, symbols, [])
