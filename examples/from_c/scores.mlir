// The probabilities of two classes for each row of a batch, and a count of the rows so far.
util.global private mutable @rows = dense<0> : tensor<i32>

func.func @predict(%x: tensor<?x3xf32>) -> tensor<?x2xf32> {
  %weights = stablehlo.constant dense<[[1.0, -1.0], [0.5, 0.25], [-2.0, 1.0]]> : tensor<3x2xf32>
  %logits = stablehlo.dot_general %x, %weights, contracting_dims = [1] x [0]
      : (tensor<?x3xf32>, tensor<3x2xf32>) -> tensor<?x2xf32>
  %probabilities = stablehlo.logistic %logits : tensor<?x2xf32>

  %batch = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x3xf32>) -> tensor<i32>
  %before = util.global.load @rows : tensor<i32>
  %after = stablehlo.add %before, %batch : tensor<i32>
  util.global.store %after, @rows : tensor<i32>
  return %probabilities : tensor<?x2xf32>
}
