builtin.module attributes {refc.last_pass = "fold-weights"} {
  func.func @main(%x0: tensor<3x4xf32>, %x1: tensor<4xf32>) -> tensor<3xf32> {
    %0 = tensor.empty() : tensor<3xf32>
    %1 = arith.constant 0.0e+00 : f32
    %2 = linalg.fill ins(%1 : f32) outs(%0 : tensor<3xf32>) -> tensor<3xf32>
    %3 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d1)>, affine_map<(d0, d1) -> (d0)>], iterator_types = ["parallel", "reduction"]} ins(%x0, %x1 : tensor<3x4xf32>, tensor<4xf32>) outs(%2 : tensor<3xf32>) {
    ^bb0(%4: f32, %5: f32, %6: f32):
      %7 = arith.mulf %4, %5 : f32
      %8 = arith.addf %6, %7 : f32
      linalg.yield %8 : f32
    } -> tensor<3xf32>
    func.return %3 : tensor<3xf32>
  }
}
