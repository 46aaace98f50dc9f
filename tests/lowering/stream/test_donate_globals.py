"""Random loads, stores and updates: in place they give what they give as values."""

from itertools import count

import numpy as np
import pytest

import refc
from tests.support import assert_close

V, S = "tensor<3xi32>", "tensor<i32>"


def statements(random, values, names, depth):
    """Extends `values` with what it defines."""
    for _ in range(random.integers(2, 9)):
        new, variable = f"%{next(names)}", f"@g{random.integers(3)}"
        x, y = (values[-min(random.geometric(0.4), len(values))] for _ in range(2))
        kind = random.choice(
            ["load", "store", "add", "update", "while", "if"][: 4 + 2 * (depth < 2)]
        )
        if kind == "store":
            yield f"util.global.store {x}, {variable} : {V}"
            continue
        if kind == "load":
            yield f"{new} = util.global.load {variable} : {V}"
        elif kind == "add":
            yield f"{new} = stablehlo.add {x}, {y} : {V}"
        elif kind == "update":
            signature = f"({V}, tensor<1xi32>, {S}) -> {V}"
            yield f"{new} = stablehlo.dynamic_update_slice {x}, %piece, %n : {signature}"
        elif kind == "if":
            yield f'{new} = "stablehlo.if"(%flag) ('
            for ending in (",", f") : (tensor<i1>) -> {V}"):
                inner = list(values)
                yield from ("{", *statements(random, inner, names, depth + 1))
                yield f"stablehlo.return {inner[-1]} : {V} }}{ending}"
        else:
            i, carried, test, following, last = (f"%{next(names)}" for _ in range(5))
            yield f"{new}, {last} = stablehlo.while({carried} = {x}, {i} = %zero) : {V}, {S}"
            yield f"cond {{ {test} = arith.cmpi slt, {i}, %n : {S}"
            yield f"stablehlo.return {test} : tensor<i1> }} do {{"
            yield from statements(random, inner := [*values, carried], names, depth + 1)
            yield f"{following} = arith.addi {i}, %one : {S}"
            yield f"stablehlo.return {inner[-1]}, {following} : {V}, {S} }}"
        values.append(new)


def program(random):
    values = ["%x", "%a", "%b"]
    lines = [
        *(f"util.global mutable @g{n} = dense<[{n}, 1{n}, 2{n}]> : {V}" for n in range(3)),
        f"func.func @main(%x: {V}, %piece: tensor<1xi32>, %n: {S}, %flag: tensor<i1>) -> {V} {{",
        f"%zero = arith.constant dense<0> : {S} %one = arith.constant dense<1> : {S}",
        f"%a = util.global.load @g0 : {V} %b = util.global.load @g1 : {V}",
        *statements(random, values, count(), 0),
        *(f"util.global.store {random.choice(values)}, @g{n} : {V}" for n in range(2)),
        f"return {random.choice(values)} : {V} }}",
    ]
    return "\n".join(lines)


def history(text):
    module, found = refc.load(refc.compile_str(text, ["reference"])), []
    for n in range(3):
        found.append(module.main(np.int32([5, 6, 7]), np.int32([100 + n]), n, n == 1))
        found += refc.state_of(module).values()
    return found


@pytest.mark.parametrize("seed", range(6))
def test_random_programs(seed):
    text = program(np.random.default_rng(seed))
    allocated = refc.compile_str(text, extra_args=["--compile-to=stream"]).decode()
    assert_close(history(allocated), history(text))
