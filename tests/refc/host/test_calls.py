import subprocess
import sys

import jax
import numpy as np
import pytest

import refc
from refc.host import calls
from tests.support import (
    after,
    assert_gives,
    assert_matches_xla,
    assert_passes_keep_meaning,
    compiled,
    exported,
    lowered,
    on_xla,
    op_names,
    random_array,
    run,
)

both_targets = pytest.mark.parametrize("target", ["reference", "cpu"])
X = np.array([1, 2, 3], np.float32)

SIMPLE = """
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = stablehlo.custom_call @mine(%x) ATTRIBUTES : (tensor<3xf32>) -> tensor<3xf32>
  return %y : tensor<3xf32>
}
"""
PLAIN = SIMPLE.replace("ATTRIBUTES", "")

IN_CONTROL_FLOW = """
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %loop:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<?xf32>
  cond {
    %goes_on = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %goes_on : tensor<i1>
  } do {
    stablehlo.custom_call @log(%i) {has_side_effect = true} : (tensor<i32>) -> ()
    "stablehlo.case"(%i) ({
      stablehlo.custom_call @log(%y) {has_side_effect = true} : (tensor<?xf32>) -> ()
      stablehlo.return
    }, {
      stablehlo.return
    }) : (tensor<i32>) -> ()
    %twice = stablehlo.add %y, %y : tensor<?xf32>
    %z = stablehlo.custom_call @flip(%twice) {output_operand_aliases = [
      #stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = 0,
                                      operand_tuple_indices = []>]
    } : (tensor<?xf32>) -> tensor<?xf32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %z : tensor<i32>, tensor<?xf32>
  }
  return %loop#1 : tensor<?xf32>
}
"""


@pytest.fixture(autouse=True)
def no_targets_from_other_tests(monkeypatch):
    monkeypatch.setattr(calls, "_registered", {})


@both_targets
def test_calls_in_loops_and_branches_happen_in_order_at_any_size(target):
    log = []
    refc.register_custom_call("log", log.append)
    refc.register_custom_call("flip", np.flip)
    main = compiled(IN_CONTROL_FLOW, target)
    for x in X, X[:0], np.arange(100, dtype=np.float32):
        log.clear()
        np.testing.assert_array_equal(main(x), 8 * x[::-1])
        assert [entry.tolist() for entry in log] == [0, x.tolist(), 1, 2]


def test_calls_are_visible_at_every_level_and_keep_their_meaning():
    refc.register_custom_call("log", lambda x: None)
    refc.register_custom_call("flip", np.flip)
    assert_passes_keep_meaning(IN_CONTROL_FLOW, X)
    assert op_names(after(IN_CONTROL_FLOW, "outline-dispatches")).count("flow.host_call") == 3
    assert op_names(after(IN_CONTROL_FLOW, "allocate")).count("stream.cmd.call") == 3


@both_targets
@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ('{backend_config = "a{0}"}', {"backend_config": "a{0}"}),
        ('{backend_config = "", mhlo.backend_config = {n = 78 : ui8}}', {"n": 78}),
        (
            "{api_version = 4 : i32, backend_config = {a = 0.5 : f32,"
            " b = [true, {c = array<i64: 2>}], d = dense<[[1], [2]]> : tensor<2x1xi8>}}",
            {"a": 0.5, "b": [True, {"c": [2]}], "d": [[1], [2]]},
        ),
    ],
)
def test_the_configuration_arrives_as_keywords(target, attributes, expected):
    seen = []
    refc.register_custom_call("mine", lambda x, **config: seen.append(config) or x)
    run(SIMPLE.replace("ATTRIBUTES", attributes), X, target=target)
    assert seen == [expected]


def test_tuples_are_flat_and_a_shape_operand_sizes_a_result():
    refc.register_custom_call("pair", lambda x, y: (x + y, np.int32(x.argmax())))
    refc.register_custom_call("count", lambda n: np.arange(n))
    text = """
    !pair = tuple<tensor<3xf32>, tensor<3xf32>>
    !found = tuple<tensor<3xf32>, tensor<i32>>
    func.func @main(%x: tensor<3xf32>) -> (tensor<3xf32>, tensor<?xi64>) {
      %both = stablehlo.tuple %x, %x : !pair
      %found = stablehlo.custom_call @pair(%both) {output_operand_aliases = [
        #stablehlo.output_operand_alias<output_tuple_indices = [0], operand_index = 0,
                                        operand_tuple_indices = [1]>]} : (!pair) -> !found
      %sum = stablehlo.get_tuple_element %found[0] : (!found) -> tensor<3xf32>
      %n = stablehlo.get_tuple_element %found[1] : (!found) -> tensor<i32>
      %shape = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
      %range = stablehlo.custom_call @count(%n, %shape) {
        indices_of_shape_operands = dense<1> : tensor<1xi64>
      } : (tensor<i32>, tensor<1xi32>) -> tensor<?xi64>
      return %sum, %range : tensor<3xf32>, tensor<?xi64>
    }
    """
    assert_gives(text, [X], [2 * X, np.arange(2)])


@both_targets
def test_a_target_cannot_change_an_argument(target):
    refc.register_custom_call("mine", lambda x: np.negative(x, out=x))
    x = X.copy()
    assert run(PLAIN, x, target=target)[0].tolist() == [-1, -2, -3]
    assert x.tolist() == [1, 2, 3]


@both_targets
def test_an_unknown_target_is_refused_with_its_place(target):
    with pytest.raises(refc.CompileError, match=r"<string>:3:3: stablehlo.custom_call .* @mine"):
        compiled(PLAIN, target)


@both_targets
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: 1 // 0, "raised ZeroDivisionError"),
        (lambda: None, "raised TypeError"),
        (lambda x: x[:1], r"returned \(1xf32\), but must return \(3xf32\)"),
        (lambda x: x.astype(float), r"returned \(3xf64\)"),
        (lambda x: (x, x), r"returned \(3xf32, 3xf32\)"),
        (lambda x: None, r"returned \(\)"),
    ],
)
def test_a_faulty_target_is_an_execution_error_and_the_module_lives_on(target, function, message):
    refc.register_custom_call("mine", function)
    main = compiled(PLAIN, target)
    with pytest.raises(refc.ExecutionError, match=f"<string>:3:3: .*@mine {message}"):
        main(X)
    refc.register_custom_call("mine", np.square)
    assert main(X).tolist() == [1, 4, 9]


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ("{backend_config = {a = 1}}", "dictionary for api_version 4"),
        ("{operand_layouts = [dense<0> : tensor<1xindex>]}", "both operands and results"),
        ("{operand_layouts = [dense<1> : tensor<1xindex>], result_layouts = []}", "permutes"),
        (
            "{output_operand_aliases = [#stablehlo.output_operand_alias<operand_index = 1>]}",
            "range",
        ),
        ("{indices_of_shape_operands = dense<0> : tensor<1xi64>}", "a shape for each result"),
    ],
)
def test_constraints(attributes, message):
    with pytest.raises(refc.CompileError, match=message):
        refc.compile_str(SIMPLE.replace("ATTRIBUTES", attributes))


def test_an_artifact_with_host_calls_runs_without_the_compiler(tmp_path):
    (path := tmp_path / "a.refc").write_bytes(
        refc.compile_str(lowered(jax.lax.linalg.cholesky, X[:1, None]))
    )
    script = (
        "import sys, numpy, refc\n"
        "root = refc.load(sys.argv[1]).main(numpy.float32([[9]]))\n"
        "print(root, {'xdsl', 'numba'} & {*sys.modules})"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, path], text=True) == "[[3.]] set()\n"
    )


def test_top_k_targets():
    x = random_array(np.random.default_rng(0), (3, 9))
    assert_matches_xla(lambda x: (jax.lax.approx_max_k(x, 2), jax.lax.approx_min_k(x, 2, 0)), x)
    text = """
    func.func @main(%x: tensor<3xf32>) -> (tensor<2xf32>, tensor<2xi32>) {
      %top:2 = stablehlo.custom_call @mhlo.topk(%x) {mhlo.attributes = {k = 2, largest = true}}
        : (tensor<3xf32>) -> (tensor<2xf32>, tensor<2xi32>)
      return %top#0, %top#1 : tensor<2xf32>, tensor<2xi32>
    }
    """
    assert_gives(text, [X], [np.float32([3, 2]), np.int32([2, 1])])


def test_approximate_top_k_with_dynamic_sizes():
    def function(x):
        return jax.lax.approx_max_k(x, x.shape[1] // 2)

    x = random_array(np.random.default_rng(0), (3, 8))
    text = exported(function, "batch, 2 * n")
    assert_gives(text, [x], on_xla(function, x))
    assert_passes_keep_meaning(text, x)


def _configured(value):
    config = f"{{api_version = 4 : i32, backend_config = {{a = {value}}}}}"
    return SIMPLE.replace("ATTRIBUTES", config)


@both_targets
@pytest.mark.parametrize("part", ["f32", "f64"])
def test_a_complex_setting_arrives_as_its_text(part, target):
    number, given = f"#complex.number<:{part} 1.0e+00,2.0e+00> : complex<{part}>", []
    refc.register_custom_call("mine", lambda x, a: given.append(a) or x)
    run(_configured(number), X, target=target)
    assert given == [number]


@both_targets
@pytest.mark.parametrize("sizes", ["1000000x1000000", "1000000000000x0"])
def test_a_vast_splat_among_the_settings_is_refused(sizes, target):
    refc.register_custom_call("mine", lambda x, a: x)
    with pytest.raises(refc.Error, match=r":3:3: stablehlo.custom_call .* too large to write out"):
        run(_configured(f"dense<1.0> : tensor<{sizes}xf32>"), X, target=target)
