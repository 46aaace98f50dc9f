builtin.module attributes {refc.last_pass = "fold-weights"} {
  func.func @main(%x0: tensor<5x6xf32>, %x1: tensor<i32>, %x2: tensor<i32>) -> tensor<2x3xf32> {
    %0 = tensor.empty() : tensor<2x3xf32>
    %1 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> ()>, affine_map<(d0, d1) -> ()>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%x1, %x2 : tensor<i32>, tensor<i32>) outs(%0 : tensor<2x3xf32>) {
    ^bb0(%2: i32, %3: i32, %4: f32):
      %5 = linalg.index 0 : index
      %6 = linalg.index 1 : index
      %7 = arith.index_cast %2 : i32 to index
      %8 = arith.constant 0 : index
      %9 = arith.maxsi %7, %8 : index
      %10 = arith.constant 3 : index
      %11 = arith.minsi %9, %10 : index
      %12 = arith.addi %11, %5 : index
      %13 = arith.index_cast %3 : i32 to index
      %14 = arith.maxsi %13, %8 : index
      %15 = arith.minsi %14, %10 : index
      %16 = arith.addi %15, %6 : index
      %17 = tensor.extract %x0[%12, %16] : tensor<5x6xf32>
      linalg.yield %17 : f32
    } -> tensor<2x3xf32>
    func.return %1 : tensor<2x3xf32>
  }
}
