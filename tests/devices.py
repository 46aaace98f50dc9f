"""Programs on several devices."""

import numpy as np

T = "tensor<4x4xf32>"
X = np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4)


def pin(device):
    return f"{{stream.affinity = #hal.device.promise<@{device}>}}"


def transfer(value, device, type=T):
    return f"flow.tensor.transfer {value} : {type} to #hal.device.promise<@{device}>"


def square(value, hints=""):
    types = f"({T}, {T}) -> {T}"
    return f"stablehlo.dot_general {value}, {value}, contracting_dims = [1] x [0] {hints} : {types}"


def program(body, results=T, arguments=f"%x: {T}", before=""):
    """The default device is @a."""
    return f"""module attributes {{stream.affinity.default = #hal.device.promise<@a>}} {{
      {before}
      func.func @main({arguments}) -> ({results}) {{
        {body}
      }}
    }}"""


# Each device squares, and @a adds the two.
FORK = program(f"""
    %there = {transfer("%x", "b")}
    %far = {square("%there")}
    %near = {square("%x", pin("a"))}
    %back = {transfer("%far", "a")}
    %sum = stablehlo.add %near, %back : {T}
    return %sum : {T}
""")

# Three times over, @b squares and @a takes a branch, one side of which is on @b.
LOOP = program(f"""
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %three = stablehlo.constant dense<3> : tensor<i32>
    %end:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, {T} cond {{
      %more = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    }} do {{
      %far = {square("%y", pin("b"))}
      %z = "stablehlo.case"(%i) ({{
        %sum = stablehlo.add %far, %x {pin("a")} : {T}
        stablehlo.return %sum : {T}
      }}, {{
        stablehlo.return %far : {T}
      }}) : (tensor<i32>) -> {T}
      %next = stablehlo.add %i, %one {pin("b")} : tensor<i32>
      stablehlo.return %next, %z : tensor<i32>, {T}
    }}
    return %end#1 : {T}
""")
