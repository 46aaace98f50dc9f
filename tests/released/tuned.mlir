// A matmul with a poor hint, a reduction and a map. Each is a dispatch that the tuner times.
func.func @main(%a: tensor<96x96xf32>, %b: tensor<96x96xf32>, %c: tensor<256x256xf32>,
                %d: tensor<40000xf32>) -> (tensor<96x96xf32>, tensor<256xf32>, tensor<40000xf32>) {
  %product = "stablehlo.dot"(%a, %b) {compilation_info = #iree_codegen.compilation_info<
      lowering_config = <tile_sizes = [[4, 4, 0], [1, 4, 0]]>, translation_info = <CPUDefault>>}
      : (tensor<96x96xf32>, tensor<96x96xf32>) -> tensor<96x96xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sums = stablehlo.reduce(%c init: %zero) applies stablehlo.add across dimensions = [1]
      : (tensor<256x256xf32>, tensor<f32>) -> tensor<256xf32>
  %squares = stablehlo.multiply %d, %d : tensor<40000xf32>
  return %product, %sums, %squares : tensor<96x96xf32>, tensor<256xf32>, tensor<40000xf32>
}
