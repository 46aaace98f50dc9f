builtin.module attributes {refc.last_pass = "reuse-donated"} {
  flow.executable private @contract_0(%0: tensor<3x4xf32>, %1: tensor<4x5xf32>) -> tensor<3x5xf32> {
    %2 = arith.constant 0.0e+00 : f32
    %3 = tensor.empty() : tensor<3x5xf32>
    %4 = linalg.fill ins(%2 : f32) outs(%3 : tensor<3x5xf32>) -> tensor<3x5xf32>
    %5 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%0, %1 : tensor<3x4xf32>, tensor<4x5xf32>) outs(%4 : tensor<3x5xf32>) {
    ^bb0(%6: f32, %7: f32, %8: f32):
      %9 = arith.mulf %6, %7 : f32
      %10 = arith.addf %8, %9 : f32
      linalg.yield %10 : f32
    } -> tensor<3x5xf32>
    func.return %5 : tensor<3x5xf32>
  }
  func.func @main(%0: tensor<3x4xf32>, %1: tensor<4x5xf32>) -> tensor<3x5xf32> {
    %2 = arith.constant 60 : index
    %3 = arith.constant 48 : index
    %4 = arith.constant 80 : index
    %5 = stream.resource.alloc %2 : (index) -> !stream.resource<external>
    %6 = stream.tensor.import %3, %0 : (index, tensor<3x4xf32>) -> !stream.resource<external>
    %7 = stream.tensor.import %4, %1 : (index, tensor<4x5xf32>) -> !stream.resource<external>
    %8 = stream.cmd.execute : !stream.timepoint {
      stream.cmd.dispatch ins(%6, %7) outs(%5), callee = @contract_0 : (!stream.resource<external>, !stream.resource<external>, !stream.resource<external>) -> ()
      stream.yield
    }
    stream.timepoint.await %8 : (!stream.timepoint) -> ()
    %9 = stream.tensor.export %5 : (!stream.resource<external>) -> tensor<3x5xf32>
    func.return %9 : tensor<3x5xf32>
  }
}
