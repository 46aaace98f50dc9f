// A loop on two devices, which both use one parameter.
module attributes {stream.affinity.default = #hal.device.promise<@a>} {
  util.global private @scale = #flow.parameter.named<"scale"> : tensor<4xi32>

  func.func @main(%x: tensor<4xi32>, %count: tensor<i32>) -> tensor<4xi32> {
    %scale = util.global.load @scale : tensor<4xi32>
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %end:2 = stablehlo.while(%n = %zero, %y = %x) : tensor<i32>, tensor<4xi32> cond {
      %goes_on = stablehlo.compare LT, %n, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %goes_on : tensor<i1>
    } do {
      %there = flow.tensor.transfer %y : tensor<4xi32> to #hal.device.promise<@b>
      %product = stablehlo.multiply %there, %scale : tensor<4xi32>
      %back = flow.tensor.transfer %product : tensor<4xi32> to #hal.device.promise<@a>
      %sum = stablehlo.add %back, %scale : tensor<4xi32>
      %next = stablehlo.add %n, %one : tensor<i32>
      stablehlo.return %next, %sum : tensor<i32>, tensor<4xi32>
    }
    return %end#1 : tensor<4xi32>
  }
}
