builtin.module attributes {refc.last_pass = "deduplicate-executables"} {
  flow.executable private @contract_0(%0: tensor<3x4xf32>, %1: tensor<4xf32>) -> tensor<3xf32> {
    %2 = arith.constant 0.0e+00 : f32
    %3 = tensor.empty() : tensor<3xf32>
    %4 = linalg.fill ins(%2 : f32) outs(%3 : tensor<3xf32>) -> tensor<3xf32>
    %5 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d1)>, affine_map<(d0, d1) -> (d0)>], iterator_types = ["parallel", "reduction"]} ins(%0, %1 : tensor<3x4xf32>, tensor<4xf32>) outs(%4 : tensor<3xf32>) {
    ^bb0(%6: f32, %7: f32, %8: f32):
      %9 = arith.mulf %6, %7 : f32
      %10 = arith.addf %8, %9 : f32
      linalg.yield %10 : f32
    } -> tensor<3xf32>
    func.return %5 : tensor<3xf32>
  }
  func.func @main(%x0: tensor<3x4xf32>, %x1: tensor<4xf32>) -> tensor<3xf32> {
    %0 = flow.dispatch ins(%x0, %x1), callee = @contract_0 : (tensor<3x4xf32>, tensor<4xf32>) -> tensor<3xf32>
    func.return %0 : tensor<3xf32>
  }
}
