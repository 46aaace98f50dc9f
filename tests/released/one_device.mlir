// Dynamic sizes, globals, a check, a host call, a loop, a branch and a parameter.
util.global private @w = #flow.parameter.named<"w"> : tensor<4x3xf32>
util.global private mutable @total = dense<[10.0, 20.0, 30.0]> : tensor<3xf32>
util.global private mutable @history = dense<0> : tensor<4xi32>

func.func @accumulate(%x: tensor<?x4xf32>) -> (tensor<?x3xf32>, tensor<3xf32>) {
  %w = util.global.load @w : tensor<4x3xf32>
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
      : (tensor<?x4xf32>, tensor<4x3xf32>) -> tensor<?x3xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sums = stablehlo.reduce(%y init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<?x3xf32>, tensor<f32>) -> tensor<3xf32>
  %old = util.global.load @total : tensor<3xf32>
  %new = stablehlo.add %old, %sums : tensor<3xf32>
  util.global.store %new, @total : tensor<3xf32>
  return %y, %new : tensor<?x3xf32>, tensor<3xf32>
}

func.func @record(%value: tensor<1xi32>, %at: tensor<i32>) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %first = tensor.extract %value[%c0] : tensor<1xi32>
  %ok = arith.cmpi sge, %first, %zero : i32
  cf.assert %ok, "the value is negative"
  %old = util.global.load @history : tensor<4xi32>
  %new = stablehlo.dynamic_update_slice %old, %value, %at
      : (tensor<4xi32>, tensor<1xi32>, tensor<i32>) -> tensor<4xi32>
  util.global.store %new, @history : tensor<4xi32>
  return
}

func.func @collatz(%start: tensor<i32>) -> tensor<i32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %two = stablehlo.constant dense<2> : tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %end:2 = stablehlo.while(%n = %start, %steps = %zero) : tensor<i32>, tensor<i32> cond {
    %goes_on = stablehlo.compare GT, %n, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %goes_on : tensor<i1>
  } do {
    %parity = stablehlo.remainder %n, %two : tensor<i32>
    %next = "stablehlo.case"(%parity) ({
      %half = stablehlo.divide %n, %two : tensor<i32>
      stablehlo.return %half : tensor<i32>
    }, {
      %triple = stablehlo.multiply %n, %three : tensor<i32>
      %more = stablehlo.add %triple, %one : tensor<i32>
      stablehlo.return %more : tensor<i32>
    }) : (tensor<i32>) -> tensor<i32>
    %counted = stablehlo.add %steps, %one : tensor<i32>
    stablehlo.return %next, %counted : tensor<i32>, tensor<i32>
  }
  return %end#1 : tensor<i32>
}

func.func @rolled(%x: tensor<3xf32>) -> tensor<3xf32> {
  %square = stablehlo.multiply %x, %x : tensor<3xf32>
  %y = stablehlo.custom_call @roll(%square) {api_version = 4 : i32, backend_config = {shift = 1}}
      : (tensor<3xf32>) -> tensor<3xf32>
  %sum = stablehlo.add %x, %y : tensor<3xf32>
  return %sum : tensor<3xf32>
}

func.func @checked(%x: tensor<2xi32>) {
  %twice = stablehlo.add %x, %x : tensor<2xi32>
  check.expect_eq_const(%twice, dense<[2, 4]> : tensor<2xi32>) : tensor<2xi32>
  return
}
