"""The printed linalg level is MLIR that IREE takes, and means the same there as here."""

import random

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import refc
from refc.conformance.engines import iree
from refc.conformance.suite import catalog
from refc.conformance.suite.program import Program
from tests.support import assert_close, exported, lowered, run

ir = pytest.importorskip("iree.compiler.ir")


def printed(text):
    return refc.compile_str(text, extra_args=["--compile-to=linalg"]).decode()


def test_iree_parses_a_sample_of_the_suite():
    cases = catalog.generate(
        catalog.Selection(dtypes=["ui16", "complex<f32>"], corners=["ordinary"])
    )
    for case in random.Random(0).sample(cases, 60):
        text = printed(original := Program([case]).text)
        ir.Module.parse(text, ir.Context())
        if "rng" not in case.op:
            results = (run(x, *case.arguments, target="reference") for x in (text, original))
            assert_close(*results)


def test_corners_that_mlir_leaves_undefined_hold_in_iree():
    def corners(x, y, floats, choice):
        u, v = x.astype("u4"), y.astype("u4")
        shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
        return (
            *(op(*pair) for op in (lax.div, lax.rem, *shifts) for pair in ((x, y), (u, v))),
            *(floats.astype(dtype) for dtype in ("i1", "u2", "i4", "u4", "?")),
            jnp.pad(u, 1000, constant_values=7),
            lax.switch(choice, [jnp.negative, jnp.invert, jnp.square], u),
        )

    x, y = np.meshgrid(*[np.array([0, 1, -1, 7, 32, 33, -(2**31), 2**31 - 1], "i4")] * 2)
    floats = np.array([np.nan, np.inf, -np.inf, -1.5, 127.9, 2**31, -(2**31), 2**32, 0], "f4")
    arguments = x.ravel(), y.ravel(), floats, np.int32(1)
    text = lowered(corners, *arguments)
    expected = run(text, *arguments, target="reference")
    assert_close(iree.run((), printed(text), list(map(np.asarray, arguments))), expected, 0)
    assert_close(run(printed(text), *arguments), expected, 0)


def test_dynamic_sizes_and_their_checks():
    text = printed(exported(lambda x, y: (x + y).astype("u1").cumsum(), "n", "n"))
    ir.Module.parse(text, ir.Context())
    x = np.arange(5, dtype="f4")
    assert_close(run(text, x, x), [np.cumsum(2 * x).astype("u1")], 0)
    with pytest.raises(refc.Error):
        run(text, x, x[:3])
