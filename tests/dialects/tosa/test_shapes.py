import numpy as np
import pytest

import refc
from refc.lowering.text import parse
from tests.support import assert_parses_back, compiled

# Each works on `%n`, the 6 rows of the argument, and `%four`.
KNOWN = {
    "add_shape": 10,
    "sub_shape": 2,
    "mul_shape": 24,
    "max_shape": 6,
    "min_shape": 4,
    "div_floor_shape": 1,
    "div_ceil_shape": 2,
    "mod_shape": 2,
}


def tiled_by(*ops, check=""):
    """One result for each op, which is as long as the size that the op gives."""
    lines = [
        f"""%s{n} = tosa.{op} : (!s, !s) -> !s
        %r{n} = tosa.tile %one, %s{n} : (!i, !s) -> !v"""
        for n, op in enumerate(ops)
    ]
    body, types = "\n".join(lines), ", ".join(["!v"] * len(ops))
    return f"""!s = !tosa.shape<1>
    !i = tensor<1xi32>
    !v = tensor<?xi32>
    func.func @main(%x: tensor<?x3xf32>) -> ({types}) {{
      %one = tosa.const values(dense<1> : !i) : () -> !i
      %four = tosa.const_shape values(dense<4> : tensor<1xindex>) : () -> !s
      %rows = tosa.dim %x {{axis = 0 : i32}} : (tensor<?x3xf32>) -> !s
      %both = tosa.concat_shape %four, %rows : (!s, !s) -> !tosa.shape<2>
      %n = tosa.slice_shape %both, %one, %one : (!tosa.shape<2>, !i, !i) -> !s
      {check}
      {body}
      return {", ".join(f"%r{n}" for n in range(len(ops)))} : {types}
    }}"""


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_known_sizes(target):
    text = tiled_by(*(f"{op} %n, %four" for op in KNOWN))
    assert_parses_back(parse(text))
    main = compiled(text, target)
    assert list(map(len, main(np.zeros((6, 3), np.float32)))) == list(KNOWN.values())
    with pytest.raises(refc.ExecutionError, match="negative"):
        main(np.zeros((0, 3), np.float32))


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_an_assertion(target):
    check = "tosa.assert_equal_shape %n, %four {allow_broadcast = true} : (!s, !s) -> ()"
    main = compiled(tiled_by("max_shape %n, %four", check=check), target)
    assert len(main(np.zeros((1, 3), np.float32))) == 4
    with pytest.raises(refc.ExecutionError, match="has the sizes 6 and 4"):
        main(np.zeros((6, 3), np.float32))
