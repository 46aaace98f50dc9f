"""The `shape`, `tensor` and `arith` ops with which exporters compute sizes."""

import itertools

import numpy as np
import pytest

import refc
from tests.support import (
    after,
    assert_close,
    assert_gives,
    assert_passes_keep_meaning,
    compiled,
    op_names,
)

BROADCAST_ADD = """
!matrix = tensor<?x?xf32>
func.func @main(%x: !matrix, %y: tensor<?xf32>) -> !matrix {
  %0 = shape.shape_of %x : !matrix -> tensor<2xindex>
  %1 = shape.shape_of %y : tensor<?xf32> -> tensor<?xindex>
  %fits = shape.cstr_broadcastable %0, %1 : tensor<2xindex>, tensor<?xindex>
  %sum = shape.assuming %fits -> (!matrix) {
    %2 = shape.broadcast %0, %1 : tensor<2xindex>, tensor<?xindex> -> tensor<?xindex>
    %3 = tensor.cast %2 : tensor<?xindex> to tensor<2xindex>
    %4 = arith.index_cast %3 : tensor<2xindex> to tensor<2xi64>
    %5 = stablehlo.dynamic_broadcast_in_dim %x, %3, dims = [0, 1]
      : (!matrix, tensor<2xindex>) -> !matrix
    %6 = stablehlo.dynamic_broadcast_in_dim %y, %4, dims = [1]
      : (tensor<?xf32>, tensor<2xi64>) -> !matrix
    %7 = stablehlo.add %5, %6 : !matrix
    shape.assuming_yield %7 : !matrix
  }
  return %sum : !matrix
}"""


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_shapes_broadcast_as_in_numpy(target):
    main, random = compiled(BROADCAST_ADD, target), np.random.default_rng(0)
    for columns, length in itertools.product(range(4), repeat=2):
        x, y = random.random((2, columns), np.float32), random.random(length, np.float32)
        if columns == length or 1 in (columns, length):
            assert_close([main(x, y)], [x + y])
            continue
        complaint = f":6:3: shape.cstr_broadcastable cannot broadcast the sizes {columns} and"
        with pytest.raises(refc.Error, match=complaint):
            main(x, y)


def test_the_host_computes_shapes_without_a_dispatch():
    names = op_names(after(BROADCAST_ADD, "allocate"))
    assert names.count("stream.cmd.dispatch") == 1 and "stream.resource.load" not in names
    assert_passes_keep_meaning(BROADCAST_ADD, np.ones((2, 1), "f"), np.arange(3, dtype="f"))


ARITHMETIC = """
func.func @main(%x: tensor<?x4x?xf32>) -> (tensor<9xindex>, tensor<4xindex>, tensor<2xi1>) {
  %shape = shape.shape_of %x : tensor<?x4x?xf32> -> !shape.shape
  %two = shape.const_size 2
  %back = arith.constant -2 : index
  %count = shape.num_elements %shape : !shape.shape -> !shape.size
  %last = shape.get_extent %shape, %two : !shape.shape, !shape.size -> !shape.size
  %rank = shape.rank %shape : !shape.shape -> !shape.size
  %0 = shape.size_to_index %count : !shape.size
  %1 = shape.size_to_index %last : !shape.size
  %2 = shape.size_to_index %rank : !shape.size
  %3 = shape.add %0, %1 : index, index -> index
  %4 = shape.mul %1, %2 : index, index -> index
  %5 = shape.div %1, %back : index, index -> index
  %6 = shape.max %1, %2 : index, index -> index
  %7 = shape.min %1, %2 : index, index -> index
  %zero = arith.constant 0 : index
  %8 = shape.dim %x, %zero : tensor<?x4x?xf32>, index -> index
  %numbers = tensor.from_elements %0, %1, %2, %3, %4, %5, %6, %7, %8 : tensor<9xindex>

  %head, %tail = "shape.split_at"(%shape, %back)
    : (!shape.shape, index) -> (!shape.shape, !shape.shape)
  %size = shape.index_to_size %8
  %more = shape.from_extents %size, %two : !shape.size, !shape.size
  %joined = shape.concat %tail, %more : !shape.shape, !shape.shape -> !shape.shape
  %extents = shape.to_extent_tensor %joined : !shape.shape -> tensor<4xindex>

  %fixed = shape.const_shape [4, 1] : tensor<2xindex>
  %same = shape.shape_eq %tail, %fixed : !shape.shape, tensor<2xindex>
  %fits = shape.is_broadcastable %tail, %fixed : !shape.shape, tensor<2xindex>
  %flags = tensor.from_elements %same, %fits : tensor<2xi1>
  %always = shape.const_witness true
  %required = shape.cstr_require %fits, "the tail fits"
  %equal = shape.cstr_eq %shape, %shape : !shape.shape, !shape.shape
  %all = shape.assuming_all %always, %required, %equal
  shape.assuming %all {}
  return %numbers, %extents, %flags : tensor<9xindex>, tensor<4xindex>, tensor<2xi1>
}"""


def test_arithmetic_on_shapes():
    x = np.zeros((2, 4, 5), np.float32)
    expected = [[40, 5, 3, 45, 15, -3, 5, 3, 2], [4, 5, 2, 2], [False, True]]
    assert_gives(ARITHMETIC, [x], list(map(np.array, expected)))
    assert_passes_keep_meaning(ARITHMETIC, x)


RESHAPES = """
func.func @main(%x: tensor<?x6xf32>, %wanted: tensor<2xi32>)
    -> (tensor<?x?xf32>, tensor<?x3xf32>, tensor<2x?x6xf32>, tensor<f32>) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c6 = arith.constant 6 : index
  %rows = tensor.dim %x, %c0 : tensor<?x6xf32>
  %count = arith.muli %rows, %c6 : index
  %fits = stablehlo.cstr_reshapable %count, %wanted : (index, tensor<2xi32>) -> !shape.witness
  %shape = stablehlo.compute_reshape_shape %count, %wanted : (index, tensor<2xi32>) -> tensor<2xi32>
  %0 = stablehlo.dynamic_reshape %x, %shape : (tensor<?x6xf32>, tensor<2xi32>) -> tensor<?x?xf32>
  %split = tensor.expand_shape %x [[0], [1, 2]] : tensor<?x6xf32> into tensor<?x2x3xf32>
  %1 = tensor.collapse_shape %split [[0, 1], [2]] : tensor<?x2x3xf32> into tensor<?x3xf32>
  %half = arith.divsi %rows, %c2 : index
  %2 = tensor.expand_shape %x [[0, 1], [2]] output_shape [2, %half, 6]
    : tensor<?x6xf32> into tensor<2x?x6xf32>
  %wide = arith.index_cast %rows : index to i64
  %float = arith.sitofp %wide : i64 to f32
  %element = tensor.extract %x[%half, %c2] : tensor<?x6xf32>
  %mean = arith.divf %element, %float : f32
  %3 = tensor.from_elements %mean : tensor<f32>
  return %0, %1, %2, %3 : tensor<?x?xf32>, tensor<?x3xf32>, tensor<2x?x6xf32>, tensor<f32>
}"""


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_reshapes_by_computed_sizes(target):
    main, x = compiled(RESHAPES, target), np.arange(24, dtype=np.float32).reshape(4, 6)
    expected = [x.reshape(3, 8), x.reshape(8, 3), x.reshape(2, 2, 6), np.asarray(x[2, 2] / 4)]
    assert_close(list(main(x, np.array([-1, 8], np.int32))), expected)
    for wanted in ([-1, 5], [-1, -1], [5, 5], [-2, -12], [0, -1]):
        with pytest.raises(refc.Error, match="cannot hold 24 elements"):
            main(x, np.array(wanted, np.int32))
    with pytest.raises(refc.Error, match=r"tensor.expand_shape needs equal sizes"):
        main(x[:3], np.array([-1, 2], np.int32))


def test_passes_keep_the_meaning_of_reshapes():
    assert_passes_keep_meaning(RESHAPES, np.ones((2, 6), "f"), np.array([4, -1], np.int32))
