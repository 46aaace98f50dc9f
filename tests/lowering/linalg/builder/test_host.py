"""Scalars that the host needs, but cannot compute by itself."""

import numpy as np
import pytest

import refc
from tests.support import run

DIM = """func.func @main(%x: tensor<?x?x?xf32>, %s: tensor<f32>) -> tensor<i32> {{
  %e = tensor.extract %s[] : tensor<f32>
  %one = arith.constant 1 : i32
  %n = arith.fptosi %e : f32 to i32
  {}
  %i = arith.index_cast %k : i32 to index
  %d = tensor.dim %x, %i : tensor<?x?x?xf32>
  %size = arith.index_cast %d : index to i32
  %r = tensor.from_elements %size : tensor<i32>
  return %r : tensor<i32>
}}"""


@pytest.mark.parametrize(
    "steps, size",
    [
        ("%k = arith.muli %n, %one : i32", 4),
        ("%k = arith.shli %n, %one : i32", 5),
        ("%b = arith.cmpf une, %e, %e : f32  %k = arith.extui %b : i1 to i32", 3),
    ],
)
def test_a_kernel_computes_an_index_that_the_host_cannot(steps, size):
    x = np.zeros((3, 4, 5), np.float32)
    assert run(DIM.format(steps), x, np.array(1.5, np.float32)) == [size]


TRUNCATED = """func.func @main(%s: tensor<f32>) {
  %e = tensor.extract %s[] : tensor<f32>
  %n = arith.fptosi %e : f32 to i32
  check.expect_true(%n) : i32
  return
}"""


def test_a_check_sees_the_value_of_a_converted_float():
    run(TRUNCATED, np.array(1.5, np.float32))
    with pytest.raises(refc.Error, match="expect_true"):
        run(TRUNCATED, np.array(0.5, np.float32))


def test_the_host_refuses_to_compare_floats():
    text = """module attributes {refc.last_pass = "deduplicate-executables"} {
      func.func @main(%s: tensor<f32>) {
        %e = tensor.extract %s[] : tensor<f32>
        %b = arith.cmpf une, %e, %e : f32
        "flow.assert"(%b) <{message = "equal"}> : (i1) -> ()
        return
      }
    }"""
    with pytest.raises(refc.CompileError, match=r"4:9: arith\.cmpf cannot run on the host"):
        refc.compile_str(text)
