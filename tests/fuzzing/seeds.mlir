func.func private @twice(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = stablehlo.add %x, %x : tensor<2x3xf32> loc("model.py":7:3)
  return %0 : tensor<2x3xf32>
}
func.func @main(%x: tensor<2x3xf32>) -> tensor<3xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = call @twice(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %1 = stablehlo.reduce(%0 init: %zero) applies stablehlo.maximum across dimensions = [0] : (tensor<2x3xf32>, tensor<f32>) -> tensor<3xf32>
  return %1 : tensor<3xf32>
}
// -----
func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %last = stablehlo.constant dense<3> : tensor<i32>
  %0:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<4xi32>
  cond {
    %more = stablehlo.compare LT, %i, %last : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %part = stablehlo.dynamic_slice %y, %i, sizes = [2] : (tensor<4xi32>, tensor<i32>) -> tensor<2xi32>
    %z = stablehlo.dynamic_update_slice %y, %part, %zero : (tensor<4xi32>, tensor<2xi32>, tensor<i32>) -> tensor<4xi32>
    stablehlo.return %last, %z : tensor<i32>, tensor<4xi32>
  }
  return %0#1 : tensor<4xi32>
}
// -----
func.func @main(%x: tensor<?x2xf32>, %shape: tensor<2xi32>) -> tensor<?x?xf32> {
  %0 = "stablehlo.sort"(%x) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %less = stablehlo.compare LT, %a, %b, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) {dimension = 1 : i64, is_stable = true} : (tensor<?x2xf32>) -> tensor<?x2xf32>
  %1 = stablehlo.dynamic_reshape %0, %shape : (tensor<?x2xf32>, tensor<2xi32>) -> tensor<?x?xf32>
  return %1 : tensor<?x?xf32>
}
// -----
func.func @main(%x: tensor<2x4xf32>) -> tuple<tensor<4x2xf32>, tensor<2x3xcomplex<f32>>> {
  %w = stablehlo.constant dense_resource<weights> : tensor<2xf32>
  %0 = stablehlo.broadcast_in_dim %w, dims = [1] : (tensor<2xf32>) -> tensor<4x2xf32>
  %1 = stablehlo.fft %x, type = RFFT, length = [4] : (tensor<2x4xf32>) -> tensor<2x3xcomplex<f32>>
  %2 = stablehlo.tuple %0, %1 : tuple<tensor<4x2xf32>, tensor<2x3xcomplex<f32>>>
  return %2 : tuple<tensor<4x2xf32>, tensor<2x3xcomplex<f32>>>
}
{-# dialect_resources: {builtin: {weights: "0x040000000000803F00000040"}} #-}
// -----
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = "mhlo.tanh"(%x) : (tensor<3xf32>) -> tensor<3xf32>
  %1 = stablehlo.uniform_quantize %0 : (tensor<3xf32>) -> tensor<3x!quant.uniform<i8:f32, 0.5:3>>
  %2 = stablehlo.uniform_dequantize %1 : (tensor<3x!quant.uniform<i8:f32, 0.5:3>>) -> tensor<3xf32>
  %3 = chlo.broadcast_add %2, %x : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
  return %3 : tensor<3xf32>
}
// -----
util.global private mutable @total = dense<[1.0, 2.0]> : tensor<2xf32>
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %old = util.global.load @total : tensor<2xf32>
  %new = stablehlo.add %old, %x : tensor<2xf32>
  util.global.store %new, @total : tensor<2xf32>
  return %new : tensor<2xf32>
}
// -----
#rows = affine_map<(d0, d1) -> (d0)>
func.func @main(%x: tensor<2x3xf32>) -> tensor<2xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<2xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<2xf32>) -> tensor<2xf32>
  %0 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, #rows], iterator_types = ["parallel", "reduction"]} ins(%x : tensor<2x3xf32>) outs(%zeros : tensor<2xf32>) {
  ^bb0(%in: f32, %out: f32):
    %e = math.exp %in : f32
    %sum = arith.addf %e, %out : f32
    linalg.yield %sum : f32
  } -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
// -----
func.func @main(%x: tensor<2x3xf32>, %y: tensor<3x4xf32>, %z: tensor<2x4xf32>) -> tensor<3xf32> {
  %0 = linalg.matmul ins(%x, %y : tensor<2x3xf32>, tensor<3x4xf32>) outs(%z : tensor<2x4xf32>) -> tensor<2x4xf32>
  %1 = tensor.collapse_shape %0 [[0, 1]] : tensor<2x4xf32> into tensor<8xf32>
  %2 = tensor.extract_slice %1[1] [3] [2] : tensor<8xf32> to tensor<3xf32>
  return %2 : tensor<3xf32>
}
