// softmax(relu(x w1 + b1) w2 + b2), for a batch of any size.
func.func @main(%x: tensor<?x784xf32>, %w1: tensor<784x128xf32>, %b1: tensor<128xf32>,
                %w2: tensor<128x10xf32>, %b2: tensor<10xf32>) -> tensor<?x10xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>

  %size = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x784xf32>) -> tensor<i32>
  %batch = stablehlo.reshape %size : (tensor<i32>) -> tensor<1xi32>
  %units = stablehlo.constant dense<128> : tensor<1xi32>
  %classes = stablehlo.constant dense<10> : tensor<1xi32>
  %hidden_shape = stablehlo.concatenate %batch, %units, dim = 0
      : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %result_shape = stablehlo.concatenate %batch, %classes, dim = 0
      : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>

  %product1 = stablehlo.dot_general %x, %w1, contracting_dims = [1] x [0]
      : (tensor<?x784xf32>, tensor<784x128xf32>) -> tensor<?x128xf32>
  %bias1 = stablehlo.dynamic_broadcast_in_dim %b1, %hidden_shape, dims = [1]
      : (tensor<128xf32>, tensor<2xi32>) -> tensor<?x128xf32>
  %zeros = stablehlo.dynamic_broadcast_in_dim %zero, %hidden_shape, dims = []
      : (tensor<f32>, tensor<2xi32>) -> tensor<?x128xf32>
  %sum1 = stablehlo.add %product1, %bias1 : tensor<?x128xf32>
  %hidden = stablehlo.maximum %sum1, %zeros : tensor<?x128xf32>

  %product2 = stablehlo.dot_general %hidden, %w2, contracting_dims = [1] x [0]
      : (tensor<?x128xf32>, tensor<128x10xf32>) -> tensor<?x10xf32>
  %bias2 = stablehlo.dynamic_broadcast_in_dim %b2, %result_shape, dims = [1]
      : (tensor<10xf32>, tensor<2xi32>) -> tensor<?x10xf32>
  %logits = stablehlo.add %product2, %bias2 : tensor<?x10xf32>

  %peak = stablehlo.reduce(%logits init: %lowest) applies stablehlo.maximum across dimensions = [1]
      : (tensor<?x10xf32>, tensor<f32>) -> tensor<?xf32>
  %peaks = stablehlo.dynamic_broadcast_in_dim %peak, %result_shape, dims = [0]
      : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x10xf32>
  %shifted = stablehlo.subtract %logits, %peaks : tensor<?x10xf32>
  %weights = stablehlo.exponential %shifted : tensor<?x10xf32>
  %total = stablehlo.reduce(%weights init: %zero) applies stablehlo.add across dimensions = [1]
      : (tensor<?x10xf32>, tensor<f32>) -> tensor<?xf32>
  %totals = stablehlo.dynamic_broadcast_in_dim %total, %result_shape, dims = [0]
      : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x10xf32>
  %probabilities = stablehlo.divide %weights, %totals : tensor<?x10xf32>
  return %probabilities : tensor<?x10xf32>
}
