import numpy as np
import pytest
import scipy.fft

import refc
from refc.codegen.machine import ANY_GPU
from tests.lowering.linalg.programs import assert_lowering_gives, assert_one_artifact_gives, program
from tests.support import (
    after,
    assert_close,
    assert_gives,
    assert_passes_keep_meaning,
    interpret,
    op_names,
    random_array,
)


def case(kind, batch, lengths, part=np.float32):
    """With its result from SciPy, in extended precision."""
    whole = np.promote_types(part, np.complex64)
    last = lengths[-1] // 2 + 1 if kind == "IRFFT" else lengths[-1]
    shape = (*batch, *lengths[:-1], last)
    x = random_array(np.random.default_rng(0), shape, part if kind == "RFFT" else whole)
    wide = x.astype(np.promote_types(x.dtype, np.longdouble))
    y = getattr(scipy.fft, f"{kind.lower()}n")(wide, lengths)
    op = f"stablehlo.fft $, type = {kind}, length = {lengths}"
    return op, [x], [y.astype(part if kind == "IRFFT" else whole)]


@pytest.mark.parametrize("kind", ["FFT", "IFFT", "RFFT", "IRFFT"])
def test_many_lengths_on_the_interpreter(kind):
    lengths = [[n] for n in (1, 2, 33, 127, 262, 1155)] + [[4, 6], [3, 1, 36]]
    text, arguments, expected = program([case(kind, [2], n, np.float64) for n in lengths])
    assert_lowering_gives(text, arguments, expected, 2e-15)
    by_products = after(text, "convert-to-linalg", ANY_GPU)
    assert "linalg_ext.fft" not in op_names(by_products)
    assert_close(interpret(by_products, *arguments), expected, 2e-15)


def test_kernels_are_within_a_few_ulp():
    cases = [case("FFT", [], [1024]), case("IRFFT", [2], [131])]
    assert_gives(*program(cases), tolerance=4 * 2.0**-23)
    assert_gives(*program([case("IFFT", [2], [30], np.float64)]), tolerance=4 * 2.0**-52)


def test_passes_keep_the_meaning():
    text, arguments, _ = program([case("RFFT", [2], [3, 40])])
    assert_passes_keep_meaning(text, *arguments)


def test_dynamic_and_empty_sizes():
    assert_one_artifact_gives(*(program([case("RFFT", [n], [12])], dynamic=True) for n in (3, 0)))
    empty = np.zeros((2, 0), np.float32)
    op = "stablehlo.fft $, type = RFFT, length = [0]"
    assert_lowering_gives(*program([(op, [empty], [empty.astype(np.complex64)])]))


def of_length(n):
    return f"""
    func.func @main(%x: tensor<{n}xcomplex<f32>>) -> tensor<{n}xcomplex<f32>> {{
      %0 = stablehlo.fft %x, type = FFT, length = [{n}] : tensor<{n}xcomplex<f32>>
      return %0 : tensor<{n}xcomplex<f32>>
    }}"""


def test_a_long_transform_has_few_kernels():
    assert op_names(after(of_length(2**15), "outline-dispatches")).count("flow.executable") <= 5


def test_a_length_past_the_limit_is_refused():
    with pytest.raises(refc.Error, match="not supported for a length over"):
        refc.compile_str(of_length(2**40))
