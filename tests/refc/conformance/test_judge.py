import numpy as np
import pytest

from refc.cli.values import read_value
from refc.codegen.cpu import target as cpu_target
from refc.compiler import flags_from
from refc.conformance.cases import find_cases
from refc.conformance.judge import Judge

T = "tensor<2xf32>"
both_targets = pytest.mark.parametrize("target", ["reference", "cpu"])


@pytest.fixture
def judge(tmp_path):
    def outcome(text, target="reference", is_strict=False):
        (path := tmp_path / "case.mlir").write_text(text)
        [case] = find_cases([path])
        flags = flags_from([])
        flags.device = None
        return Judge(target, flags, 1e-3, 1e-4, is_strict, read_value)(case)

    return outcome


def program(check, op="add %x, %x", x="[1.0, 2.0]", expected="[2.0, 4.0]"):
    return f"""func.func @test() {{
      %x = stablehlo.constant dense<{x}> : {T}
      %y = stablehlo.{op} : {T}
      %e = stablehlo.constant dense<{expected}> : {T}
      {check.replace("VALUE", f"dense<{expected}> : {T}")}
      return
    }}"""


def custom_call(name, result=""):
    call = f"stablehlo.custom_call @check.{name}(%y, %e) : ({T}, {T}) -> ({result})"
    return f"%r = {call}" if result else call


ULP = 2.0**-21  # of 4


@both_targets
@pytest.mark.parametrize(
    ("check", "allowed", "refused"),
    [
        (f"check.expect_eq %y, %e : {T}", 0, ULP),
        ("check.expect_eq_const %y, VALUE", 0, ULP),
        (f"check.expect_eq(%y, %e) : {T}", 0, ULP),
        (f"check.expect_eq_const(%y, VALUE) : {T}", 0, ULP),
        (f"check.expect_almost_eq %y, %e : {T}", 9e-5, 2e-4),
        (f"check.expect_almost_eq %y, %e, tolerance = 0.1 : f64 : {T}", 0.09, 0.11),
        ("check.expect_almost_eq_const %y, VALUE {tolerance = 0.1 : f64}", 0.09, 0.11),
        (f"check.expect_almost_eq_const(%y, VALUE, atol 0.1, rtol 0.1) : {T}", 0.5, 0.6),
        (f"check.expect_close %y, %e, max_ulp_difference = 2 : {T}, {T}", 2 * ULP, 3 * ULP),
        (custom_call("expect_eq"), 0, ULP),
        (custom_call("expect_close"), 3 * ULP, 4 * ULP),
        (custom_call("expect_almost_eq"), 9e-4, 2e-3),
        (custom_call("eq", "tensor<i1>"), 9e-5, 2e-4),
    ],
)
def test_each_check_has_its_own_bound(judge, target, check, allowed, refused):
    assert judge(program(check, expected=[2.0, 4.0 + allowed]), target).status == "passed"
    outcome = judge(program(check, expected=[2.0, 4.0 + refused]), target)
    assert outcome.status == "failed"
    assert "case.mlir:5:7: check." in outcome.message and "at [1] it is 4.0" in outcome.message


@both_targets
def test_probes_and_truths(judge, target):
    text = program(f"""%z = interpreter.probe %y, probe_id = "p" : {T}
      check.expect_serialized_eq %e, probe_id = "p", iter = 0 : {T}
      %same = stablehlo.compare EQ, %z, %e : ({T}, {T}) -> tensor<2xi1>
      check.expect_all_true(%same) : tensor<2xi1>
      %zero = arith.constant 0 : i32
      check.expect_false(%zero) : i32""")
    assert judge(text, target).status == "passed"
    for old, new in (
        ("EQ", "NE"),
        ("_false", "_true"),
        ("iter = 0", "iter = 1"),
        ("_eq %e", "_eq %x"),
    ):
        assert judge(text.replace(old, new), target).status == "failed"


def test_the_rule_excuses_only_approximated_ops_and_never_a_stated_bound(judge):
    near = {"op": "exponential %x", "x": "[0.0, 0.0]", "expected": "[1.0, 1.00001]"}
    text = program(custom_call("expect_close"), **near)
    assert judge(text)[:3] == ("passed", "", True)
    assert judge(text, is_strict=True).status == "failed"
    assert judge(text.replace("1.00001", "1.001")).status == "failed"
    assert judge(program(custom_call("expect_close"), expected="[2.0, 4.00001]")).status == "failed"
    stated = f"check.expect_close %y, %e, max_ulp_difference = 3 : {T}, {T}"
    assert judge(program(stated, **near)).status == "failed"


@pytest.mark.parametrize("x", ["[1.0, 1.0]", "1.0"])
def test_the_kernels_never_see_the_constants(judge, monkeypatch, x):
    sources, write = [], cpu_target.kernel_source
    monkeypatch.setattr(
        cpu_target, "kernel_source", lambda *a: sources.append(write(*a)) or sources[-1]
    )
    for value, expected in ("1.0", "2.0"), ("3.0", "6.0"):
        text = program(
            "check.expect_eq_const %y, VALUE", x=x.replace("1.0", value), expected=expected
        )
        assert judge(text, "cpu").status == "passed"
    assert len(sources) == 2 and sources[0] == sources[1]


def test_ulp_bounds_may_be_the_greatest_ui64(judge):
    bounds = f"max_ulp_difference = {2**64 - 1}, min_ulp_difference = {2**64 - 1}"
    check = f"check.expect_close %y, %e, {bounds} : {T}, {T}"
    assert judge(program(check, expected="0x7F800000")).status == "passed"
    assert judge(program(check)).status == "failed"


def test_checks_that_never_run_are_no_pass(judge):
    text = program("check.expect_eq_const %y, VALUE")
    for changed in (
        text.replace("@test()", f"@test(%a: {T})"),
        text.replace("@test", "private @test"),
    ):
        assert judge(changed).status == "failed"


BAD = f"""func.func @f(%x: {T}) -> {T} {{
  %a = stablehlo.add %x, %x : {T}
  // expected-error@+1 {{{{in other words}}}}
  %b = stablehlo.reverse %a, dims = [1] : {T}
  return %b : {T}
}}"""


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (BAD, "passed"),
        (BAD.replace("@+1", " @below"), "passed"),
        (BAD.replace("@+1", "@-1"), "failed"),
        (BAD.replace("[1]", "[0]"), "failed"),
        (BAD.replace("stablehlo.reverse", "stablehlo.unheard_of"), "failed"),
    ],
)
def test_an_expected_error_must_be_at_its_op_and_for_a_reason(judge, text, status):
    assert judge(text).status == status


def test_chunks_without_checks_verify_or_compile(judge):
    text = f"""func.func @f(%x: {T}) -> {T} {{
      %y = stablehlo.custom_call @elsewhere(%x) : ({T}) -> {T}
      return %y : {T}
    }}"""
    assert judge("// RUN: opt -verify-diagnostics\n" + text, "cpu")[:2] == ("passed", "verifies")
    assert judge(text, "cpu").status == "failed"
    assert judge(BAD.replace("[1]", "[0]").replace("expected-", ""), "cpu")[:2] == (
        "passed",
        "compiles",
    )


DOUBLE = f"""func.func @main(%x: {T}) -> {T} {{
  %y = stablehlo.add %x, %x : {T}
  return %y : {T}
}}
"""


def test_run_and_check_lines(judge):
    text = f"""// RUN: iree-run-mlir %s \\
    // RUN:   --input="2xf32=0.05 1.234" | FileCheck %s
    // CHECK-LABEL: EXEC @main
    {DOUBLE}// CHECK: 2xf32=0.1 2.4{{{{[0-9]+}}}}"""
    assert judge(text).status == "passed"
    assert judge(text.replace("2.4", "2.5")).status == "failed"
    assert judge(text.replace("--input", "--other")).status == "failed"


@pytest.mark.parametrize(
    ("results", "status"),
    [
        ({"out0": np.float32([2, 4.003])}, "passed"),
        ({"out0": np.float32([2, 4.005])}, "failed"),
        ({"out0": np.float64([2, 4])}, "failed"),
        ({"out0": np.float32([[2, 4]])}, "failed"),
        ({"out1": np.float32([2, 4])}, "failed"),
        ({}, "failed"),
    ],
)
def test_stored_results(judge, tmp_path, results, status):
    np.savez(tmp_path / "case.npz", arg0=np.float32([1, 2]), **results)
    assert judge(DOUBLE).status == status


def test_several_ranks_run_on_both_targets(judge):
    text = """func.func @id() -> tensor<ui32> {
      %id = stablehlo.replica_id : tensor<ui32>
      return %id : tensor<ui32>
    }
    func.func @main() {
      %ids:2 = "interpreter.run_parallel"() {programs = [[@id], [@id]]}
        : () -> (tensor<ui32>, tensor<ui32>)
      check.expect_eq_const %ids#1, dense<1> : tensor<ui32>
      return
    }"""
    assert judge(text).status == "passed"
    assert judge(text, "cpu").status == "passed"
