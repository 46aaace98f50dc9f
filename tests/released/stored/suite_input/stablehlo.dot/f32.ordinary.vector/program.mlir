func.func @main(%x0: tensor<3x4xf32>, %x1: tensor<4xf32>) -> (tensor<3xf32>) {
  %y0 = "stablehlo.dot"(%x0, %x1) : (tensor<3x4xf32>, tensor<4xf32>) -> (tensor<3xf32>)
  return %y0 : tensor<3xf32>
}
