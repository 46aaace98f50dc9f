import numpy as np
import pytest

import refc
from tests.lowering.linalg.programs import assert_lowering_gives, program
from tests.support import assert_gives, assert_passes_keep_meaning, random_array

MAP = """"stablehlo.map"($) ({
  ^bb0(%x: tensor<f32>, %y: tensor<i32>):
    %wide = stablehlo.convert %y : (tensor<i32>) -> tensor<f32>
    %less = stablehlo.compare LT, %x, %wide : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
}) {dimensions = array<i64: 0, 1>}"""


def einsum(equation, *operands):
    name = "einsum" if len(operands) == 2 else "unary_einsum"
    return f'stablehlo.{name} $, config = "{equation}"', operands, [np.einsum(equation, *operands)]


def index_select(dim, batch_dims):
    return f'"stablehlo.torch_index_select"($) {{dim = {dim}, batch_dims = {batch_dims}}}'


def cases(n):
    random = np.random.default_rng(0)
    x, v, cube = (random_array(random, shape) for shape in ((n, 3), (3,), (n, 3, 3)))
    index = random_array(random, (n, 3), np.int32) // 3
    clamped = index.clip(0, 2)
    return [
        ("stablehlo.dot $, precision = [HIGH, DEFAULT]", [x, v], [x @ v]),
        ("stablehlo.dot $", [x.T, x], [x.T @ x]),
        ("stablehlo.broadcast $, sizes = [2, 1]", [x], [np.tile(x, (2, 1, 1, 1))]),
        (MAP, [x, index], [x < index]),
        (index_select(1, 0), [x, index], [x[:, clamped]]),
        (index_select(-1, 1), [cube, index], [np.take_along_axis(cube, clamped[:, None], 2)]),
        einsum("bij,bj->ib", cube, x),
        einsum("...j, ...j", x[:1], cube.swapaxes(0, 1)),
        einsum("bii", cube),
    ]


def test_static_sizes():
    assert_gives(*program(cases(4)))
    text, arguments, _ = program(cases(4)[::2])
    assert_passes_keep_meaning(text, *arguments)


def test_dynamic_and_empty_sizes():
    for n in 5, 0:
        assert_lowering_gives(*program(cases(n), dynamic=True))


@pytest.mark.parametrize(
    ("equation", "complaint"),
    [
        ("ab->ab", "a term for each operand"),
        ("a1,ab->ab", "cannot read the term"),
        ("abc,ab->ab", "has the rank 2"),
        ("ab,ab->aa", "labels are unique"),
        ("ab,ab->ac", "are the operands'"),
        ("ab,ba->ab", "sizes of 'a' are equal"),
        ("a...,ab->ab", "keeps what"),
    ],
)
def test_bad_equations(equation, complaint):
    x = np.zeros((2, 3), np.float32)
    text, _, _ = program([(f'stablehlo.einsum $, config = "{equation}"', [x, x], [x])])
    with pytest.raises(refc.Error, match=complaint):
        refc.compile_str(text)
