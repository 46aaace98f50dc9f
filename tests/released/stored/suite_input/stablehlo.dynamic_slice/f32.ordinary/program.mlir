func.func @main(%x0: tensor<5x6xf32>, %x1: tensor<i32>, %x2: tensor<i32>) -> (tensor<2x3xf32>) {
  %y0 = "stablehlo.dynamic_slice"(%x0, %x1, %x2) {slice_sizes = array<i64: 2, 3>} : (tensor<5x6xf32>, tensor<i32>, tensor<i32>) -> (tensor<2x3xf32>)
  return %y0 : tensor<2x3xf32>
}
