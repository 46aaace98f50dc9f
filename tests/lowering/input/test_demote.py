import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refc
from refc.runtime.artifact import Artifact
from tests.support import assert_close, compiled, lowered, on_xla

FLAGS = "--demote-i64-to-i32", "--demote-f64-to-f32"
X, AT = np.linspace(-2, 2, 12).reshape(3, 4), np.array([2, 0, -1])


def program(x, at):
    y = jax.lax.fori_loop(0, 3, lambda n, y: jnp.tanh(y) + n, x[at])
    return y.at[at].add(1.0), jnp.argsort(y[0]), at.max(), (x * 1j).imag


def narrowed(arrays):
    return [x.astype(f"{x.dtype.kind}4") for x in arrays]


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_whole_program_and_its_signature_are_narrowed(target):
    main = compiled(lowered(program, X, AT), target, *FLAGS)
    assert_close(main(*narrowed([X, AT])), narrowed(on_xla(program, X, AT)))


def test_its_gpu_kernels_then_need_no_wide_type():
    def features(*flags):
        artifact = Artifact(refc.compile_str(lowered(program, X, AT), ["cuda"], extra_args=flags))
        return {f for k in artifact.targets["cuda"]["kernels"].values() for f in k["features"]}

    assert features() >= {"i64", "f64"}
    assert features(*FLAGS).isdisjoint({"i64", "f64"})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, at: at + 2**40, "holds 1099511627776, which does not fit in i32"),
        (lambda x, at: x * 1e300, "does not fit in f32"),
        (lambda x, at: x.view(np.int64), "bitcast_convert depends on all 64 bits"),
    ],
)
def test_what_would_change_beyond_rounding_is_refused(function, message):
    with pytest.raises(refc.CompileError, match=message):
        refc.compile_str(lowered(function, X, AT), extra_args=FLAGS)
