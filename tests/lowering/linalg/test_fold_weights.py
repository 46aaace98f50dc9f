import numpy as np
import pytest

import refc
from refc.dialects.core.op import walk
from refc.lowering.text import parse, to_text
from tests.support import after, assert_close, assert_parses_back, op_names, random_array

RANDOM = np.random.default_rng(0)
X, W = random_array(RANDOM, (1, 24, 128)), random_array(RANDOM, (160, 128))
WEIGHTS = {
    "constant": f'arith.constant dense<"0x{W.tobytes().hex()}">',
    "parameter": 'flow.tensor.constant #flow.parameter.named<"w">',
}
# Each computes x @ w[16:144].T
DIALECTS = {
    "stablehlo": """
      %s = stablehlo.slice %w [16:144, 0:128] : (tensor<160x128xf32>) -> tensor<128x128xf32>
      %y = stablehlo.dot_general %x, %s, contracting_dims = [2] x [1]
          : (tensor<1x24x128xf32>, tensor<128x128xf32>) -> tensor<1x24x128xf32>""",
    "linalg": """
      %s = tensor.extract_slice %w[16, 0] [128, 128] [1, 1]
          : tensor<160x128xf32> to tensor<128x128xf32>
      %e = tensor.empty() : tensor<128x128xf32>
      %t = linalg.transpose ins(%s : tensor<128x128xf32>) outs(%e : tensor<128x128xf32>)
          permutation = [1, 0]
      %b = tensor.expand_shape %t [[0, 1], [2]] output_shape [1, 128, 128]
          : tensor<128x128xf32> into tensor<1x128x128xf32>
      %none = arith.constant 0.0 : f32
      %out = tensor.empty() : tensor<1x24x128xf32>
      %zero = linalg.fill ins(%none : f32) outs(%out : tensor<1x24x128xf32>)
          -> tensor<1x24x128xf32>
      %y = linalg.batch_matmul ins(%x, %b : tensor<1x24x128xf32>, tensor<1x128x128xf32>)
          outs(%zero : tensor<1x24x128xf32>) -> tensor<1x24x128xf32>""",
    "tosa": """
      %shape = tosa.const_shape {values = dense<[1, 160, 128]> : tensor<3xindex>}
          : () -> !tosa.shape<3>
      %r = tosa.reshape %w, %shape : (tensor<160x128xf32>, !tosa.shape<3>) -> tensor<1x160x128xf32>
      %s = tosa.slice %r {start = array<i64: 0, 16, 0>, size = array<i64: 1, 128, 128>}
          : (tensor<1x160x128xf32>) -> tensor<1x128x128xf32>
      %t = tosa.transpose %s {perms = array<i32: 0, 2, 1>}
          : (tensor<1x128x128xf32>) -> tensor<1x128x128xf32>
      %y = tosa.matmul %x, %t
          : (tensor<1x24x128xf32>, tensor<1x128x128xf32>) -> tensor<1x24x128xf32>""",
}


def program(weight, dialect):
    return f"""func.func @main(%x: tensor<1x24x128xf32>) -> tensor<1x24x128xf32> {{
      %w = {WEIGHTS[weight]} : tensor<160x128xf32>
      {DIALECTS[dialect]}
      return %y : tensor<1x24x128xf32>
    }}"""


def on_reference(module, *arguments, **parameters):
    artifact = refc.compile_str(to_text(module), ["reference"])
    return refc.load(artifact, parameters=parameters).main.results(*arguments)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("weight", WEIGHTS)
def test_only_the_product_is_left_for_a_call(weight, dialect):
    text = program(weight, dialect)
    for last_pass in ("fold-weights", "allocate"):
        module = after(text, last_pass)
        assert_parses_back(module)
        assert_close(on_reference(module, X, w=W), [X @ W[16:144].T])
    assert op_names(module).count("stream.cmd.dispatch") == 1
    assert "util.global" not in op_names(module)
    [value] = (op.value for op in walk(module) if op.name == "stream.async.constant")
    assert [view.merged() for view in value.layout.views] == [((128, 128), (1, 128), 2048)]


@pytest.mark.parametrize("weight", WEIGHTS)
def test_the_packed_weight_gives_the_product(weight):
    module = refc.load(refc.compile_str(program(weight, "linalg")), parameters={"w": W})
    assert_close([module.main(X)], [X @ W[16:144].T])


@pytest.mark.parametrize(
    ("op", "result", "expected"),
    [
        ("stablehlo.reverse %w, dims = [0]", "2x3xf16", lambda w: w[::-1]),
        ("stablehlo.convert %w", "2x3xf32", lambda w: w.astype(np.float32)),
        ("stablehlo.convert %w", "2x3xi8", lambda w: w.astype(np.int8)),
        ("stablehlo.broadcast_in_dim %w, dims = [1, 2]", "2x2x3xf16", lambda w: np.stack([w, w])),
    ],
)
def test_what_grows_or_is_no_view_stays_an_op(op, result, expected):
    text = f"""func.func @main() -> tensor<{result}> {{
      %w = flow.tensor.constant #flow.parameter.named<"w"> : tensor<2x3xf16>
      %y = {op} : (tensor<2x3xf16>) -> tensor<{result}>
      return %y : tensor<{result}>
    }}"""
    module, w = after(text, "fold-weights"), np.float16([[1, 2, 3], [4, 5, 6]])
    assert "linalg.generic" in op_names(module)
    assert_close(on_reference(module, w=w), [expected(w)])


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ('<"w"> : tensor<?xf32>', "needs a static tensor type"),
        ('<"w", {offset = 4}> : tensor<2xf32>', "settings that refc cannot use"),
        ('<"w", {stored = tensor<1xf32>}> : tensor<2xf32>', "settings"),
        ('<"w", {stored = tensor<2xf16>}> : tensor<2xf32>', "settings"),
        ('<"w", {stored = tensor<2xf32>, views = [array<i64: 2, 1, 1>]}> : tensor<2xf32>', "sett"),
    ],
)
def test_a_parameter_cannot_read_more_than_it_has(value, cause):
    with pytest.raises(refc.CompileError, match=f"<string>:1:.*'w' .*{cause}"):
        parse(f"util.global private @w = #flow.parameter.named{value}")
