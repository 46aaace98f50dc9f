import numpy as np
import pytest

import refc
from tests.support import assert_gives, assert_passes_keep_meaning

# Counts the steps of Collatz's sequence. The exit reads values from two other blocks.
COLLATZ = """
func.func @main(%start: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %zero = arith.constant 0 : i32
  cf.br ^test(%start, %zero : tensor<i32>, i32)
^test(%n: tensor<i32>, %steps: i32):
  %above = stablehlo.compare GT, %n, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
  %goes_on = tensor.extract %above[] : tensor<i1>
  %half = stablehlo.shift_right_logical %n, %one : tensor<i32>
  cf.cond_br %goes_on, ^choose, ^exit
^choose:
  %unit = arith.constant 1 : i32
  %more = arith.addi %steps, %unit : i32
  %low = stablehlo.and %n, %one : tensor<i32>
  %bit = stablehlo.convert %low : (tensor<i32>) -> tensor<i1>
  %is_odd = tensor.extract %bit[] : tensor<i1>
  cf.cond_br %is_odd, ^odd, ^test(%half, %more : tensor<i32>, i32)
^odd:
  %twice = stablehlo.add %n, %n : tensor<i32>
  %thrice = stablehlo.add %twice, %n : tensor<i32>
  %next = stablehlo.add %thrice, %one : tensor<i32>
  cf.br ^test(%next, %more : tensor<i32>, i32)
^exit:
  %count = tensor.from_elements %steps : tensor<i32>
  %sum = stablehlo.add %n, %start : tensor<i32>
  return %count, %sum : tensor<i32>, tensor<i32>
}
"""


@pytest.mark.parametrize(("start", "steps"), [(1, 0), (6, 8), (27, 111)])
def test_branches_run_as_a_loop(start, steps):
    assert_gives(COLLATZ, [np.int32(start)], [np.int32(steps), np.int32(start + 1)])


def test_passes_keep_the_meaning():
    assert_passes_keep_meaning(COLLATZ, np.array(6, np.int32))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "add %n, %start",
            "add %next, %start",
            "25:3: stablehlo.add uses a value that is not defined",
        ),
        ("(%next, %more : tensor<i32>, i32)", "(%next : tensor<i32>)", "22:3: cf.br breaks"),
        ("  cf.br ^test(%next, %more : tensor<i32>, i32)\n", "", "ends with no branch"),
        ("^choose, ^exit", "^choose, ^nowhere", "nowhere"),
    ],
)
def test_a_malformed_graph_is_refused(old, new, message):
    with pytest.raises(refc.CompileError, match=message):
        refc.compile_str(COLLATZ.replace(old, new))
