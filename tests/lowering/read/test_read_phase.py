import numpy as np
import pytest

import refc
from refc.lowering.pipeline import READ_PHASE
from refc.lowering.text import parse, parse_as_written, to_text
from tests.support import after, assert_gives

# The loop's test holds ops that have patterns of their own, and `convert-scf` copies that test.
NESTED = """
func.func @main(%x: tensor<i32>, %table: tensor<4xi32>) -> tensor<i32> {
  %start = tensor.extract %x[] : tensor<i32>
  cf.br ^loop
^loop:
  %r = scf.while (%n = %start) : (i32) -> i32 {
    %last = tensor.rank %table : tensor<4xi32>
    %copy = "mhlo.copy"(%table) : (tensor<4xi32>) -> tensor<4xi32>
    %limit = scf.execute_region -> i32 {
      %found = tensor.extract %copy[%last] : tensor<4xi32>
      scf.yield %found : i32
    }
    %goes_on = arith.cmpi ult, %n, %limit : i32
    scf.condition(%goes_on) %n : i32
  } do {
  ^bb0(%m: i32):
    %twice = arith.addi %m, %m : i32
    scf.yield %twice : i32
  }
  %boxed = tensor.from_elements %r : tensor<i32>
  return %boxed : tensor<i32>
}
"""
ARGUMENTS = [np.int32(3), np.array([0, 20, 0, 0], np.int32)]


@pytest.mark.parametrize("count", range(len(READ_PHASE) + 1))
def test_ir_printed_within_the_read_phase_keeps_its_meaning(count):
    module = parse_as_written(NESTED, "nested.mlir")
    for step in READ_PHASE[:count]:
        step.run(module)
    artifact = refc.compile_str(to_text(module, generic=True), ["reference"])
    assert refc.load(artifact, "reference").main(*ARGUMENTS) == 24


def test_ops_in_a_region_that_a_pattern_copies_are_replaced_too():
    assert_gives(NESTED, ARGUMENTS, [np.int32(24)])


def test_reading_twice_changes_nothing():
    text = to_text(parse(NESTED))
    assert to_text(parse(text)) == text


def test_the_ir_around_a_read_pass_can_be_printed(capsys):
    flags = ["--mlir-print-ir-before=convert-scf", "--mlir-print-ir-after=convert-scf"]
    refc.compile_str(NESTED, ["reference"], extra_args=flags)
    before, later = capsys.readouterr().err.split("IR after convert-scf (read)")
    assert "linalg_ext.while" in before
    assert "linalg_ext.while" not in later


def test_ir_that_refc_printed_keeps_its_own_ops():
    text = to_text(after(NESTED, "convert-to-linalg"))
    assert "scf.while" in text
    assert to_text(parse(text)) == text


@pytest.mark.parametrize("branch", ['"cf.br"() : () -> ()', '%r = "cf.br"()[^exit] : () -> i32'])
def test_a_branch_without_a_target_or_with_a_result_is_refused(branch):
    with pytest.raises(refc.CompileError, match=r"2:1: cf\.br breaks a constraint"):
        parse(f"func.func @main() {{\n{branch}\n^exit:\nreturn\n}}")
