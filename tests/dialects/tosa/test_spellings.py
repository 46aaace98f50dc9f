"""The spellings of TOSA, its control flow, and native code."""

import numpy as np
import pytest

import refc
from refc.lowering.text import parse
from tests.dialects.tosa.programs import CASES, Case, draw, fixed
from tests.support import (
    after,
    assert_close,
    assert_parses_back,
    assert_passes_keep_meaning,
    compiled,
    interpret,
    run,
)

IMAGE, WEIGHT, BIAS = draw("i8", 1, 4, 4, 2), draw("i8", 3, 2, 2, 2), np.int32([7, -900, 40])
X, INTEGERS = draw("f32", 2, 3), draw("i32", 2, 3, low=-999, high=999)
CONV = "pad = [1, 0, 0, 1], stride = [1, 1], dilation = [1, 1]"
ZEROS = [fixed("i8", -3), fixed("i8", 2)]
SCALE = [fixed("i32", 2**30), fixed("i8", 33), fixed("i32", 0), fixed("i8", 5)]
NEAREST = "mode = NEAREST_NEIGHBOR"
TWICE = "scale32 = true, rounding_mode = "
OLD_SCALE = "multiplier = array<i32: 1073741824>, shift = array<i8: 33>, "
OLD_SCALE += "input_zp = 0 : i32, output_zp = 5 : i32, scale32 = true, double_round = true"


def _respelled():
    """Today's case, and then the op, operands and attributes of older spellings."""
    new = Case("conv2d", [IMAGE, WEIGHT, BIAS, *ZEROS], "1x4x4x3xi32", CONV)
    for zero_points in (
        "quantization_info = #tosa.conv_quant<input_zp = -3, weight_zp = 2>",
        "quantization_info = {input_zp = -3 : i32, weight_zp = 2 : i32}",
        "input_zp = -3 : i32, weight_zp = 2 : i32",
    ):
        yield new, "conv2d", new.arguments, f"{CONV}, {zero_points}"
    new = Case("rescale", [INTEGERS, *SCALE], "2x3xi8", TWICE + "DOUBLE_ROUND")
    yield new, "rescale", [INTEGERS], OLD_SCALE
    for mode in ('"DOUBLE_ROUND"', "#tosa.rounding_mode<DOUBLE_ROUND>"):
        yield new, "rescale", new.operands, TWICE + mode
    new = Case("negate", [IMAGE, *ZEROS], "1x4x4x2xi8")
    yield (
        new,
        "negate",
        [IMAGE],
        "quantization_info = #tosa.unary_quant<input_zp = -3, output_zp = 2>",
    )
    new = Case("mul", [INTEGERS, INTEGERS, fixed("i8", 3)], "2x3xi32")
    yield new, "mul", new.arguments, "shift = 3 : i32"
    new = Case("clamp", [X], "2x3xf32", "min_val = 0.0 : f32, max_val = 1.0 : f32")
    yield new, "clamp", [X], "min_fp = 0.0 : f32, max_fp = 1.0 : f32, min_int = 0, max_int = 9"
    new = Case("clamp", [IMAGE], "1x4x4x2xi8", "min_val = 0 : i8, max_val = 127 : i8")
    yield (
        new,
        "clamp",
        [IMAGE],
        "min_fp = 0.0 : f32, max_fp = 1.0 : f32, min_int = 0, max_int = 999",
    )
    yield Case("reshape", [X, [3, 2]], "3x2xf32"), "reshape", [X], "new_shape = [3, -1]"
    new = Case("slice", [X, [0, 1], [2, 2]], "2x2xf32")
    yield new, "slice", [X], "start = array<i64: 0, 1>, size = array<i64: 2, 2>"
    yield Case("tile", [X, [2, 1]], "4x3xf32"), "tile", [X], "multiples = [2, 1]"
    new = Case("transpose", [X], "3x2xf32", "perms = array<i32: 1, 0>")
    yield new, "transpose", [X, fixed("i64", 1, 0)], ""
    new = Case("pad", [X, [0, 1, 2, 0], fixed("f32", 0)], "3x5xf32")
    yield new, "pad", [X, fixed("i32", [0, 1], [2, 0])], ""
    new = Case("resize", [IMAGE, [2, 1, 1, 1], [0, 0], [0, 0]], "1x7x4x2xi32", "mode = BILINEAR")
    lists = "scale = [2, 1, 1, 1], offset = [0, 0], border = [0, 0]"
    yield new, "resize", [IMAGE], f'{lists}, mode = "BILINEAR"'
    lists = "output_size = [7, 4], stride = [1, 2], offset = [0, 0], shift = 1 : i32"
    new = Case("resize", [IMAGE, [2, 1, 2, 2], [0, 0], [0, 0]], "1x7x4x2xi32", "mode = BILINEAR")
    yield new, "resize", [IMAGE], f'{lists}, mode = "BILINEAR"'
    floats = IMAGE.astype(np.float32)
    new = Case("resize", [floats, [3, 1, 4, 2], [-1, -1], [1, 1]], "1x12x8x2xf32", NEAREST)
    lists = "stride_fp = [0.333333343 : f32, 0.5 : f32], "
    lists += "offset_fp = [-0.333333313 : f32, -0.25 : f32]"
    yield new, "resize", [floats], f"output_size = [12, 8], {lists}, {NEAREST}"
    yield Case("intdiv", [INTEGERS, BIAS[None]], "2x3xi32"), "div", [INTEGERS, BIAS], ""


@pytest.mark.parametrize(("new", "op", "operands", "attributes"), list(_respelled()))
def test_older_spellings_mean_the_same(new, op, operands, attributes):
    old = Case(op, operands, new.results, attributes)
    expected = interpret(parse(new.text()), *new.arguments)
    for module in (parse(old.text()), after(old.text(), "convert-to-linalg")):
        assert_close(interpret(module, *old.arguments), expected, 0)


def test_keywords():
    text = Case("rescale", [INTEGERS, *SCALE], "2x3xi8", TWICE + "DOUBLE_ROUND").text()
    keywords = "scale32(true) rounding_mode<DOUBLE_ROUND> per_channel(false)"
    respelled = text.replace(f"{{{TWICE}DOUBLE_ROUND}}", keywords)
    assert respelled != text
    assert_close(interpret(parse(respelled), INTEGERS), interpret(parse(text), INTEGERS))


def test_i48_is_held_as_i64():
    text = """func.func @main(%x: tensor<2xi48>) -> tensor<2xi48> {
      %c = "tosa.const"() {value = dense<"0xFEFFFFFFFFFF000000000001"> : tensor<2xi48>}
        : () -> tensor<2xi48>
      %s = tosa.sub %x, %c : (tensor<2xi48>, tensor<2xi48>) -> tensor<*xi48>
      %y = tosa.negate %s : (tensor<*xi48>) -> tensor<*xi48>
      return %y : tensor<*xi48>
    }"""
    assert run(text, np.int64([1, 1]), target="reference")[0].tolist() == [-3, 2**40 - 1]
    with pytest.raises(refc.CompileError, match="i48 is not supported"):
        parse("func.func @main(%x: tensor<i48>) { return }")


def test_quantized_types_stand_for_their_integers():
    text = """!x = tensor<?x2x!quant.uniform<u8:f32, 0.5:128>>
    !w = tensor<1x2x!quant.uniform<i8:f32, 0.25>>
    !y = tensor<?x1x!quant.uniform<i8:f32, 0.25:1>>
    func.func @main(%x: !x) -> !y {
      %w = "tosa.const"() {value = dense<[[3, -2]]> : tensor<1x2xi8>} : () -> !w
      %b = "tosa.const"() {value = dense<10> : tensor<1xi32>} : () -> tensor<1xi32>
      %s = "tosa.fully_connected"(%x, %w, %b)
        {quantization_info = #tosa.conv_quant<input_zp = 128, weight_zp = 0>}
        : (!x, !w, tensor<1xi32>) -> tensor<?x1xi32>
      %y = "tosa.rescale"(%s) {multiplier = [1073741824 : i32], shift = [31 : i32], scale32 = true,
        input_zp = 0 : i32, output_zp = 1 : i32, double_round = false, per_channel = false}
        : (tensor<?x1xi32>) -> !y
      return %y : !y
    }"""
    x = np.uint8([[130, 127], [255, 0]])
    assert run(text, x, target="reference")[0].tolist() == [[10], [127]]
    assert interpret(after(text, "allocate"), x)[0].tolist() == [[10], [127]]


COLLATZ = """!n = tensor<1xi32>
!b = tensor<1xi1>
func.func @main(%start: !n) -> !n {
  %zero = tosa.const values(dense<0> : !n) : () -> !n
  %one = tosa.const values(dense<1> : !n) : () -> !n
  %r:3 = tosa.while_loop (%n = %start, %steps = %zero, %k = %one) : (!n, !n, !n) -> (!n, !n, !n) {
    %more = tosa.greater %n, %k : (!n, !n) -> !b
    tosa.yield %more : !b
  } do {
  ^bb0(%n: !n, %steps: !n, %k: !n):
    %low = tosa.bitwise_and %n, %k : (!n, !n) -> !n
    %odd = tosa.cast %low : (!n) -> !b
    %next = tosa.cond_if %odd (%m = %n) : !b (!n) -> !n {
    ^bb0(%m: !n):
      %twice = tosa.logical_left_shift %m, %one : (!n, !n) -> !n
      %thrice = tosa.add %twice, %m : (!n, !n) -> !n
      %up = tosa.add %thrice, %one : (!n, !n) -> !n
      tosa.yield %up : !n
    } else {
    ^bb0(%m: !n):
      %down = tosa.arithmetic_right_shift %m, %one round(false) : (!n, !n) -> !n
      tosa.yield %down : !n
    }
    %counted = tosa.add %steps, %one : (!n, !n) -> !n
    tosa.yield %next, %counted, %k : !n, !n, !n
  }
  return %r#1 : !n
}"""


def test_control_flow():
    assert run(COLLATZ, np.int32([6]), target="reference")[0].tolist() == [8]
    assert_passes_keep_meaning(COLLATZ, np.int32([6]))


def test_the_older_branch():
    text = """func.func @main(%c: tensor<i1>, %x: tensor<f32>) -> tensor<f32> {
      %y = tosa.cond_if %c -> (tensor<f32>) {
        tosa.yield %x : tensor<f32>
      } else {
        %n = tosa.negate %x : (tensor<f32>) -> tensor<f32>
        tosa.yield %n : tensor<f32>
      }
      return %y : tensor<f32>
    }"""
    main = refc.load(refc.compile_str(text, ["reference"], input_type="tosa")).main
    assert [main(np.array(c), np.array(2, np.float32)) for c in (True, False)] == [2, -2]


@pytest.mark.parametrize(
    "lines",
    [
        (
            "tosa.variable @total = dense<1> : !t",
            "tosa.variable_read @total : !t",
            "tosa.variable_write @total, %new : !t",
        ),
        (
            """"tosa.variable"() <{sym_name = "total", initial_value = dense<1> : !t, type = i32,
              var_shape = dense<2> : tensor<1xindex>}> : () -> ()""",
            '"tosa.variable_read"() <{name = "total"}> : () -> !t',
            '"tosa.variable_write"(%new) <{name = "total"}> : (!t) -> ()',
        ),
    ],
)
def test_variables(lines):
    declaration, read, write = lines
    text = f"""!t = tensor<2xi32>
    {declaration}
    func.func @main(%x: !t) -> !t {{
      %old = {read}
      %new = tosa.add %old, %x : (!t, !t) -> !t
      {write}
      return %new : !t
    }}"""
    assert_parses_back(parse(text))
    main = compiled(text, "reference")
    assert [main(np.int32([1, 2])).tolist() for _ in range(2)] == [[2, 3], [3, 5]]


def test_rescale_is_exact_in_native_code():
    [case] = [case for case in CASES if "DOUBLE_ROUND" in case.attributes]
    expected = interpret(parse(case.text()), *case.arguments)
    assert_close(run(case.text(), *case.arguments), expected, 0)
