import numpy as np
import pytest

import refc
from tests.support import after, assert_gives, assert_passes_keep_meaning, op_names

PAIR = "tuple<tensor<3xf32>, tuple<tensor<i32>, !stablehlo.token>>"
INNER = "tuple<tensor<i32>, !stablehlo.token>"
PROGRAM = f"""
func.func private @twice(%x: tensor<3xf32>) -> tensor<3xf32> {{
  %y = stablehlo.add %x, %x : tensor<3xf32>
  return %y : tensor<3xf32>
}}
func.func @main(%x: tensor<3xf32>, %n: tensor<i32>) -> (tensor<3xf32>, tensor<i32>) {{
  %first = stablehlo.create_token : !stablehlo.token
  %token = stablehlo.after_all %first, %first : !stablehlo.token
  %inner = stablehlo.tuple %n, %token : {INNER}
  %pair = stablehlo.tuple %x, %inner : {PAIR}
  %a = stablehlo.get_tuple_element %pair[0] : ({PAIR}) -> tensor<3xf32>
  %b = stablehlo.get_tuple_element %pair[1] : ({PAIR}) -> {INNER}
  %c = stablehlo.get_tuple_element %b[0] : ({INNER}) -> tensor<i32>
  %d = stablehlo.composite "my.twice" %a {{decomposition = @twice, version = 1 : i32}}
      : (tensor<3xf32>) -> tensor<3xf32>
  %e = util.unfoldable_constant dense<1.0> : tensor<3xf32>
  %f = flow.tensor.dynamic_constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32> -> tensor<?xf32>
  %g = util.optimization_barrier %f : tensor<?xf32>
  %h = stablehlo.add %d, %g : (tensor<3xf32>, tensor<?xf32>) -> tensor<3xf32>
  %i = stablehlo.add %h, %e : tensor<3xf32>
  return %i, %c : tensor<3xf32>, tensor<i32>
}}
"""
ARGUMENTS = np.float32([10, 20, 30]), np.array(7, np.int32)


def test_tuples_tokens_and_composites_leave_only_tensors():
    assert_gives(PROGRAM, ARGUMENTS, [np.float32([22, 43, 64]), ARGUMENTS[1]])
    assert_passes_keep_meaning(PROGRAM, *ARGUMENTS)
    names = op_names(after(PROGRAM, "flatten-tuples"))
    assert not [name for name in names if "tuple" in name or "token" in name]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("%b[0]", "%b[2]", r"get_tuple_element .*\(C1\)"),
        ("%b[0]", "%b[1]", r"get_tuple_element .*\(C2\)"),
        ("my.twice", "twice", r"composite .*\(C1\)"),
        ("= @twice", "= @thrice", "@thrice, which is not defined"),
    ],
)
def test_constraints(old, new, message):
    with pytest.raises(refc.CompileError, match=message):
        refc.compile_str(PROGRAM.replace(old, new))
