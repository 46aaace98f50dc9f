import numpy as np

from tests.support import assert_gives


def test_a_public_function_takes_and_gives_scalars_even_if_another_calls_it():
    text = """
      func.func @twice(%x: f32) -> f32 { %y = arith.addf %x, %x : f32  return %y : f32 }
      func.func @main(%x: f32, %n: index) -> (f32, index) {
        %y = call @twice(%x) : (f32) -> f32  %square = arith.muli %n, %n : index
        cf.br ^end(%square : index)
      ^end(%m: index):
        return %y, %m : f32, index
      }"""
    assert_gives(text, [1.5, 3], [np.float32(3), np.int64(9)])
