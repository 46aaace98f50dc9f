import numpy as np
import pytest

import refc
from refc.elements import NAMES
from refc.lowering.text import parse
from tests.support import after, assert_close, assert_gives, interpret

F, I, B = "tensor<?xf32>", "tensor<?xi32>", "tensor<?xi1>"  # noqa: E741
X = np.array([0.25, -0.75, np.nan, 0.5, 3.5], np.float32)
Y = np.array([0.5, np.nan, 1.0, 0.5, -2.0], np.float32)
M, N = np.array([7, -7, 8, -6, 0], np.int32), np.array([2, 2, -3, -3, 5], np.int32)
U, V = M.view(np.uint32), N.view(np.uint32)


def cases():
    unordered = np.isnan(X) | np.isnan(Y)
    yield f"arith.addf %x, %y fastmath<nnan,contract> : {F}", X + Y
    yield f"arith.addi %m, %n overflow<nsw> : {I}", M + N
    yield f"arith.maxnumf %x, %y : {F}", np.fmax(X, Y)
    yield f"arith.minnumf %x, %y : {F}", np.fmin(X, Y)
    yield f"arith.floordivsi %m, %n : {I}", M // N
    yield f"arith.ceildivsi %m, %n : {I}", -(-M // N)
    yield f"arith.ceildivui %m, %n : {I}", (U // V + (U % V > 0)).view(np.int32)
    yield f"math.cttz %m : {I}", np.array([0, 0, 3, 1, 32], np.int32)
    yield f"arith.uitofp %m : {I} to {F}", U.astype(np.float32)
    yield f"arith.extui %m : {I} to tensor<?xi64>", U.astype(np.int64)
    yield f"arith.trunci %m : {I} to {B}", M % 2 == 1
    yield f"arith.extsi %b : {B} to {I}", -(M > 0).astype(np.int32)
    yield f"arith.cmpi ult, %m, %n : {I}", U < V
    yield f"arith.cmpf one, %x, %y : {F}", (X != Y) & ~unordered
    yield f"arith.cmpf ord, %x, %y : {F}", ~unordered
    yield f"arith.cmpf uno, %x, %y : {F}", unordered
    yield f"arith.cmpf true, %x, %y : {F}", np.ones(5, bool)
    for name, holds in {"eq": X == Y, "gt": X > Y, "ge": X >= Y, "lt": X < Y, "le": X <= Y}.items():
        yield f"arith.cmpf u{name}, %x, %y : {F}", holds | unordered
    for name, result in {"div": U // V, "rem": U % V, "max": np.maximum(U, V)}.items():
        yield f"arith.{name}ui %m, %n : {I}", result.view(np.int32)
    for name in ("trunc", "exp2", "log2", "log10", "asin", "atan", "acosh", "sinh"):
        yield f"math.{name} %x : {F}", getattr(np, name)(X)


def test_ops_without_a_primitive_mean_what_mlir_says():
    with np.errstate(invalid="ignore"):
        ops, expected = zip(*cases(), strict=True)
    types = ", ".join(f"tensor<?x{NAMES[x.dtype]}>" for x in expected)
    text = f"""func.func @main(%x: {F}, %y: {F}, %m: {I}, %n: {I}, %b: {B}) -> ({types}) {{
      {" ".join(f"%{n} = {op}" for n, op in enumerate(ops))}
      return {", ".join(f"%{n}" for n in range(len(ops)))} : {types}
    }}"""
    for module in (parse(text), after(text, "fuse-elementwise")):
        assert_close(interpret(module, X, Y, M, N, M > 0), expected)


def test_i1_is_an_integer_of_one_bit():
    p, q = np.int8([0, 0, 1, 1]), np.int8([0, 1, 0, 1])
    signed = {"slt": -p < -q, "sle": -p <= -q, "sgt": -p > -q, "sge": -p >= -q, "ult": p < q}
    exact = {
        **{"addi": p + q, "subi": p - q, "muli": p * q, "shli": p << q, "shrui": p >> q},
        **{"maxsi": np.maximum(-p, -q), "minsi": np.minimum(-p, -q), "shrsi": -p >> q},
        **{"maxui": np.maximum(p, q), "minui": np.minimum(p, q)},
        **{"divui": np.where(q, p, -1), "remsi": np.where(q, 0, p)},
        **{f"cmpi {word},": holds for word, holds in signed.items()},
    }
    types = ", ".join([B] * len(exact))
    text = f"""func.func @main(%p: {B}, %q: {B}) -> ({types}) {{
      {" ".join(f"%{n} = arith.{op} %p, %q : {B}" for n, op in enumerate(exact))}
      return {", ".join(f"%{n}" for n in range(len(exact)))} : {types}
    }}"""
    assert_gives(text, [p == 1, q == 1], [x & 1 == 1 for x in exact.values()])


@pytest.mark.parametrize("op", ["math.log2 %m", "arith.ceildivsi %m", "arith.cmpf one, %m, %m"])
def test_wrong_operands_are_refused(op):
    with pytest.raises(refc.CompileError, match="breaks a constraint"):
        refc.compile_str(f"func.func @main(%m: {I}) {{ %0 = {op} : {I} return }}")
