"""A peer is never blamed for text that refc has printed badly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.interpreters import mlir
from jaxlib.mlir import ir

from refc.cli import main
from refc.lowering.text import parse, to_text, to_text_for_peers
from tests.support import lowered

X = np.eye(3, dtype=np.float32) * 2


def varied(x):
    """Has ops that keep a square's type, a loop, CHLO, and a call that aliases its operand."""
    y = jax.lax.fori_loop(0, 2, lambda _, x: x.T, jax.lax.erf(x))
    return jnp.linalg.cholesky(y), jnp.fft.fft(x + 0j), jax.lax.polygamma(x, x)


def polymorphic():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3"), np.float32)
    return jax.export.export(jax.jit(lambda x: jnp.sin(x) + 1))(shape).mlir_module()


@pytest.mark.parametrize("printed", [to_text, to_text_for_peers])
def test_upstream_reads_what_refc_prints(printed):
    for text, kept in (
        (lowered(varied, X), "output_operand_alias"),
        (polymorphic(), "error_message"),
    ):
        with mlir.make_ir_context():
            assert kept in str(ir.Module.parse(printed(parse(text))))


def test_xla_runs_lapack_and_shape_assertions(tmp_path):
    np.save(tmp_path / "x.npy", X)
    for text in (lowered(jnp.linalg.inv, X), polymorphic()):
        (path := tmp_path / "p.mlir").write_text(text)
        assert main(["diff", str(path), "--engine=xla", f"--input=@{tmp_path}/x.npy"]) == 0


def test_a_peer_gets_the_file_as_it_is(tmp_path):
    text = "// A peer needs this.\r\n" + lowered(jnp.negative, X)
    (path := tmp_path / "p.mlir").write_text(text, "utf-8-sig")
    assert main(["diff", str(path), "--engine=planted:needs_the_first_comment"]) == 0
