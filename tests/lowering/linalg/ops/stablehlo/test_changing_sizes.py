"""Loops and branches whose tensors change size."""

import numpy as np
import pytest

import refc
from tests.support import assert_close, assert_passes_keep_meaning, compiled

GROWING = """
func.func @main(%x: tensor<?xi32>, %n: tensor<i32>) -> TYPE {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %first = stablehlo.convert %x : (tensor<?xi32>) -> TYPE
  %count, %all = stablehlo.while(%i = %zero, %list = %first) : tensor<i32>, TYPE
  cond {
    %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %sum = stablehlo.reduce(%list init: %i) applies stablehlo.add across dimensions = [0]
      : (TYPE, tensor<i32>) -> tensor<i32>
    %item = stablehlo.reshape %sum : (tensor<i32>) -> tensor<1xi32>
    %longer = stablehlo.concatenate %item, %list, dim = 0 : (tensor<1xi32>, TYPE) -> TYPE
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %longer : tensor<i32>, TYPE
  }
  return %all : TYPE
}"""
BOUNDED = "tensor<?xi32, #stablehlo.bounds<8>>"


def grown(x, n):
    items = list(x)
    for i in range(n):
        items.insert(0, sum(items) + i)
    return np.array(items, np.int32)


def test_a_loop_may_change_a_bounded_size():
    text, x = GROWING.replace("TYPE", BOUNDED), np.array([3, 1], np.int32)
    main = compiled(text)
    for start, n in ((x, 0), (x, 6), (x[:0], 3)):
        assert_close([main(start, np.int32(n))], [grown(start, n)])
    for target in ("reference", "cpu"):
        with pytest.raises(refc.Error, match="size of 9, past its bound of 8"):
            compiled(text, target)(x, np.int32(7))
    assert_passes_keep_meaning(text, x, np.array(3, np.int32))


def test_a_loop_that_changes_a_size_without_a_bound_says_so():
    main, x = compiled(GROWING.replace("TYPE", "tensor<?xi32>")), np.array([3, 1], np.int32)
    with pytest.raises(refc.Error, match="changes a size from 2 to 3, which needs a bound"):
        main(x, np.int32(1))


CASES = """
func.func @main(%k: tensor<i32>, %x: tensor<?xi32>, %n: tensor<1xi32>) -> tensor<?xi32> {
  %0 = "stablehlo.case"(%k) ({
    stablehlo.return %x : tensor<?xi32>
  }, {
    %twice = stablehlo.concatenate %x, %x, dim = 0 : (tensor<?xi32>, tensor<?xi32>) -> tensor<?xi32>
    stablehlo.return %twice : tensor<?xi32>
  }, {
    %square = stablehlo.multiply %n, %n : tensor<1xi32>
    %size = stablehlo.subtract %square, %n : tensor<1xi32>
    %count = stablehlo.dynamic_iota %size, dim = 0 : (tensor<1xi32>) -> tensor<?xi32>
    stablehlo.return %count : tensor<?xi32>
  }, {
    %fixed = stablehlo.constant dense<[4, 5]> : tensor<2xi32>
    stablehlo.return %fixed : tensor<2xi32>
  }) : (tensor<i32>) -> tensor<?xi32>
  return %0 : tensor<?xi32>
}"""


def test_each_branch_may_give_its_own_size():
    main, x, n = compiled(CASES), np.array([7, 8, 9], np.int32), np.array([3], np.int32)
    for k, expected in enumerate([x, [*x, *x], range(6), [4, 5], [4, 5]]):
        assert_close([main(np.int32(k), x, n)], [np.array(expected, np.int32)])
    assert_passes_keep_meaning(CASES, np.array(2, np.int32), x, n)


DATA_DEPENDENT = """
func.func @main(%cuts: tensor<i1>, %x: tensor<8xi32>) -> TYPE {
  %0 = "stablehlo.if"(%cuts) ({
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %n = stablehlo.reduce(%x init: %zero) applies stablehlo.maximum across dimensions = [0]
      : (tensor<8xi32>, tensor<i32>) -> tensor<i32>
    %cut = stablehlo.set_dimension_size %x, %n, dim = 0 : (tensor<8xi32>, tensor<i32>) -> TYPE
    stablehlo.return %cut : TYPE
  }, {
    stablehlo.return %x : tensor<8xi32>
  }) : (tensor<i1>) -> TYPE
  return %0 : TYPE
}"""


def test_a_size_that_a_branch_computes_from_data_needs_a_bound():
    main, x = compiled(DATA_DEPENDENT.replace("TYPE", BOUNDED)), np.arange(8, dtype=np.int32) % 4
    assert_close([main(np.True_, x), main(np.False_, x)], [x[:3], x])
    with pytest.raises(refc.Error, match=r":3:3: stablehlo.if needs a bound"):
        compiled(DATA_DEPENDENT.replace("TYPE", "tensor<?xi32>"))
