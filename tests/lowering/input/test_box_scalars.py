import numpy as np

from refc.dialects.core.verifier import verify
from refc.dialects.text import parse, to_text
from refc.lowering.input.box_scalars import box_scalars
from tests.support import assert_gives


def test_a_public_function_takes_and_gives_scalars_even_if_another_calls_it():
    module = parse("""
      func.func @twice(%x: f32) -> f32 { %y = arith.addf %x, %x : f32  return %y : f32 }
      func.func @main(%x: f32, %n: index) -> (f32, index) {
        %y = call @twice(%x) : (f32) -> f32  %m = arith.muli %n, %n : index
        return %y, %m : f32, index
      }""")
    box_scalars(module)
    verify(module)
    assert_gives(to_text(module), [1.5, 3], [np.float32(3), np.int64(9)])
