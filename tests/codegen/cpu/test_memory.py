import numpy as np
import pytest

from refc.elements import DTYPES
from tests.support import run


@pytest.mark.parametrize("length", [2, 9, 17, 33])
@pytest.mark.parametrize("wide, narrow", [("i64", "i32"), ("i32", "i8"), ("f32", "f16")])
def test_the_last_lane_of_a_narrowed_row_leaves_its_neighbours_alone(wide, narrow, length):
    whole, part = (f"tensor<3x{size}x{narrow}>" for size in (length + 8, length))
    text = f"""
    func.func @main(%whole: {whole}, %x: tensor<3x{length}x{wide}>) -> {whole} {{
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %part = stablehlo.convert %x : (tensor<3x{length}x{wide}>) -> {part}
      %new = stablehlo.dynamic_update_slice %whole, %part, %zero, %zero
        : ({whole}, {part}, tensor<i32>, tensor<i32>) -> {whole}
      return %new : {whole}
    }}"""
    sevens = np.full((3, length + 8), 7, DTYPES[narrow])
    [result] = run(text, sevens, np.ones((3, length), DTYPES[wide]))
    assert result.tolist() == [[1] * length + [7] * 8] * 3
