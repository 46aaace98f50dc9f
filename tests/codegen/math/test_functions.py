import math
import re

import mpmath
import numpy as np
import pytest
from jax import lax

import refc
from refc.cli import main
from tests.elementwise import arity, full_name, pairs, run_each
from tests.support import lowered, run

IN_F32_ALONE = [
    *("exponential", "exponential_minus_one", "log", "log_plus_one", "logistic", "power", "cbrt"),
    *("rsqrt", "sine", "cosine", "tan", "tanh", "atan2", "remainder", "round_nearest_afz"),
    *("chlo.erf", "chlo.erfc", "chlo.erf_inv", "chlo.asin", "chlo.sinh", "chlo.acosh"),
]


def test_f32_functions_need_no_64_bit_type(tmp_path):
    """Many GPUs have none."""
    type = "tensor<64xf32>"
    lines = [f"func.func @main(%v0: {type}, %y: {type}) -> {type} {{"]
    for n, name in enumerate(IN_F32_ALONE):
        operands = ", ".join([f"%v{n}", "%y"][: arity(name)])
        lines.append(f"%v{n + 1} = {full_name(name)} {operands} : {type}")
    program, kernels = tmp_path / "all.mlir", tmp_path / "kernels.mlir"
    program.write_text("\n".join([*lines, f"return %v{len(IN_F32_ALONE)} : {type} }}"]))
    main(["compile", str(program), "--compile-to=kernel", "-o", str(kernels)])
    assert "@pow_f32" in kernels.read_text()
    assert not re.findall(r".*(?:: |x)(?:f64|u?i64)\b.*", kernels.read_text())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_that_the_type_holds_are_exact(dtype):
    bits = np.finfo(dtype).nmant + 1
    x, y = pairs(np.arange(1, 60))
    fits = y * np.log2(x) < bits
    x, y = x[fits], y[fits]
    bases, exponents = np.append(x, x * x), np.append(y, y / 2)
    result = run_each({"power": [bases.astype(dtype), exponents.astype(dtype)]}, "cpu")["power"]
    assert result.tolist() == (x**y).tolist() * 2


@pytest.mark.parametrize("x", [np.float32(16367173 * 2**72), np.float64(6381956970095103 * 2**797)])
@mpmath.workprec(100)
def test_the_float_that_is_nearest_to_a_quarter_turn(x):
    [result] = run_each({"cosine": [np.array([x])]}, "cpu")["cosine"]
    assert abs(float(result) - mpmath.cos(float(x))) <= abs(np.spacing(result))


def test_one_plus_erf_is_one_formula_with_a_small_absolute_error():
    x = np.random.default_rng(0).uniform(-4, 4, 50_000).astype(np.float32)
    x[:9] = 0, -0.0, 4, -4, 1e30, -1e30, np.inf, -np.inf, np.nan
    text = lowered(lambda x: 1 + lax.erf(x), x)
    assert b"@erf_f32" not in refc.compile_str(text, extra_args=["--compile-to=kernel"])
    [result] = run(text, x)
    np.testing.assert_array_equal(result[:9], [1, 1, 2, 0, 2, 0, 2, 0, np.nan])
    np.testing.assert_allclose(result, [math.erfc(-v) for v in x.tolist()], rtol=0, atol=2e-7)
