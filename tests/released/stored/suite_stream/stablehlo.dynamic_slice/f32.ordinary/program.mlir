builtin.module attributes {refc.last_pass = "reuse-donated"} {
  flow.executable private @map_0(%0: tensor<i32>, %1: tensor<i32>, %2: tensor<5x6xf32>) -> tensor<2x3xf32> {
    %3 = tensor.empty() : tensor<2x3xf32>
    %4 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> ()>, affine_map<(d0, d1) -> ()>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%0, %1 : tensor<i32>, tensor<i32>) outs(%3 : tensor<2x3xf32>) {
    ^bb0(%5: i32, %6: i32, %7: f32):
      %8 = linalg.index 0 : index
      %9 = linalg.index 1 : index
      %10 = arith.index_cast %5 : i32 to index
      %11 = arith.constant 0 : index
      %12 = arith.maxsi %10, %11 : index
      %13 = arith.constant 3 : index
      %14 = arith.minsi %12, %13 : index
      %15 = arith.addi %14, %8 : index
      %16 = arith.index_cast %6 : i32 to index
      %17 = arith.maxsi %16, %11 : index
      %18 = arith.minsi %17, %13 : index
      %19 = arith.addi %18, %9 : index
      %20 = tensor.extract %2[%15, %19] : tensor<5x6xf32>
      linalg.yield %20 : f32
    } -> tensor<2x3xf32>
    func.return %4 : tensor<2x3xf32>
  }
  func.func @main(%0: tensor<5x6xf32>, %1: tensor<i32>, %2: tensor<i32>) -> tensor<2x3xf32> {
    %3 = arith.constant 24 : index
    %4 = arith.constant 4 : index
    %5 = arith.constant 120 : index
    %6 = stream.resource.alloc %3 : (index) -> !stream.resource<external>
    %7 = stream.tensor.import %4, %1 : (index, tensor<i32>) -> !stream.resource<external>
    %8 = stream.tensor.import %4, %2 : (index, tensor<i32>) -> !stream.resource<external>
    %9 = stream.tensor.import %5, %0 : (index, tensor<5x6xf32>) -> !stream.resource<external>
    %10 = stream.cmd.execute : !stream.timepoint {
      stream.cmd.dispatch ins(%7, %8, %9) outs(%6), callee = @map_0 : (!stream.resource<external>, !stream.resource<external>, !stream.resource<external>, !stream.resource<external>) -> ()
      stream.yield
    }
    stream.timepoint.await %10 : (!stream.timepoint) -> ()
    %11 = stream.tensor.export %6 : (!stream.resource<external>) -> tensor<2x3xf32>
    func.return %11 : tensor<2x3xf32>
  }
}
