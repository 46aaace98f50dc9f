"""Reducers and comparators that are more than a formula."""

import numpy as np
import pytest

import refc
from tests.support import assert_gives, assert_passes_keep_meaning, compiled

PROGRAM = """
!s = tensor<i32>
!pair = tensor<2xi32>
func.func private @larger(%a: !s, %b: !s) -> !s {
  %first = stablehlo.compare GT, %a, %b : (!s, !s) -> tensor<i1>
  %0 = "stablehlo.if"(%first) ({ stablehlo.return %a : !s }, { stablehlo.return %b : !s })
    : (tensor<i1>) -> !s
  return %0 : !s
}
func.func @main(%x: tensor<3x5xi32>, %modulus: !s, %ranks: tensor<10xi32>)
    -> (tensor<3xi32>, tensor<3xi32>, tensor<3x5xi32>) {
  %zero = stablehlo.constant dense<0> : !s
  %called = stablehlo.reduce(%x init: %zero) across dimensions = [1]
    : (tensor<3x5xi32>, !s) -> tensor<3xi32>
  reducer(%a: !s, %b: !s) {
    %0 = func.call @larger(%a, %b) : (!s, !s) -> !s
    stablehlo.return %0 : !s
  }
  %modular = stablehlo.reduce(%x init: %zero) across dimensions = [1]
    : (tensor<3x5xi32>, !s) -> tensor<3xi32>
  reducer(%a: !s, %b: !s) {
    %both = stablehlo.broadcast_in_dim %a, dims = [] : (!s) -> !pair
    %one = stablehlo.reshape %b : (!s) -> tensor<1xi32>
    %pair = stablehlo.dynamic_update_slice %both, %one, %zero : (!pair, tensor<1xi32>, !s) -> !pair
    %weights = stablehlo.constant dense<[[3, -2], [-1, 2]]> : tensor<2x2xi32>
    %weighted = stablehlo.dot_general %weights, %pair, contracting_dims = [1] x [0]
      : (tensor<2x2xi32>, !pair) -> !pair
    %0 = stablehlo.reduce(%weighted init: %a) applies stablehlo.add across dimensions = [0]
      : (!pair, !s) -> !s
    %sum = stablehlo.subtract %0, %b : !s
    %1 = stablehlo.remainder %sum, %modulus : !s
    stablehlo.return %1 : !s
  }
  %ranked = "stablehlo.sort"(%x) ({
  ^bb0(%a: !s, %b: !s):
    %0 = stablehlo.dynamic_slice %ranks, %a, sizes = [1] : (tensor<10xi32>, !s) -> tensor<1xi32>
    %1 = stablehlo.dynamic_slice %ranks, %b, sizes = [1] : (tensor<10xi32>, !s) -> tensor<1xi32>
    %2 = stablehlo.compare LT, %0, %1 : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi1>
    %3 = stablehlo.reshape %2 : (tensor<1xi1>) -> tensor<i1>
    stablehlo.return %3 : tensor<i1>
  }) {dimension = 1} : (tensor<3x5xi32>) -> tensor<3x5xi32>
  return %called, %modular, %ranked : tensor<3xi32>, tensor<3xi32>, tensor<3x5xi32>
}"""


def test_bodies_may_call_branch_capture_and_use_tensors():
    random = np.random.default_rng(0)
    x, ranks = random.integers(0, 10, (3, 5), np.int32), random.permutation(10).astype(np.int32)
    arguments = [x, np.array(7, np.int32), ranks]
    ranked = np.take_along_axis(x, np.argsort(ranks[x], kind="stable"), 1)
    assert_gives(PROGRAM, arguments, [x.max(1), x.sum(1, np.int32) % 7, ranked])
    assert_passes_keep_meaning(PROGRAM, *arguments)


def test_a_reduction_sums_in_the_wider_type_of_its_body():
    text = """
    func.func @main(%x: tensor<300xi8>, %zero: tensor<i8>) -> tensor<i32> {
      %0 = stablehlo.reduce(%x init: %zero) across dimensions = [0]
        : (tensor<300xi8>, tensor<i8>) -> tensor<i32>
      reducer(%a: tensor<i32>, %b: tensor<i32>) {
        %1 = stablehlo.add %a, %b : tensor<i32>
        stablehlo.return %1 : tensor<i32>
      }
      return %0 : tensor<i32>
    }"""
    arguments = [np.full(300, -100, np.int8), np.array(0, np.int8)]
    assert_gives(text, arguments, [np.array(-30000, np.int32)])


def test_a_body_too_large_to_unroll_is_refused():
    text = """
    !s = tensor<i32>
    func.func @main(%x: tensor<3xi32>, %zero: !s) -> !s {
      %0 = stablehlo.reduce(%x init: %zero) across dimensions = [0] : (tensor<3xi32>, !s) -> !s
      reducer(%a: !s, %b: !s) {
        %1 = stablehlo.broadcast_in_dim %a, dims = [] : (!s) -> tensor<1000000xi32>
        %2 = stablehlo.reduce(%1 init: %b) applies stablehlo.maximum across dimensions = [0]
          : (tensor<1000000xi32>, !s) -> !s
        stablehlo.return %2 : !s
      }
      return %0 : !s
    }"""
    with pytest.raises(refc.Error, match=r":7:9: stablehlo.reduce .* at most 4096 steps"):
        compiled(text)
