import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import refc
from refc.dialects.core.op import walk
from refc.dialects.iree import hal
from refc.dialects.iree.globals import globals_of
from refc.dialects.upstream.func import functions
from refc.lowering.text import parse
from tests.support import (
    after,
    assert_close,
    assert_passes_keep_meaning,
    compiled,
    lowered,
    on_xla,
    op_names,
    random_array,
)

RANDOM = np.random.default_rng(0)
W, X = random_array(RANDOM, (6, 8)), random_array(RANDOM, (3, 8))
V = "tensor<4xf32>"
DATA = f"dense<[1.0, 2.0, 3.0, 4.0]> : {V}"


def left_in(root):
    names = {name.partition(".")[2] for name in op_names(root)}
    return names - {"constant", "func", "return"}


def layer(x):
    """Its weights are normalised and transposed, some of them within a loop."""
    w = lax.abs(W)
    w = w / w.sum(axis=1, keepdims=True)
    y = x @ w.T
    return lax.fori_loop(0, 2, lambda _, y: y + lax.neg(W[:3, :6]), y)


def test_expressions_of_weights_are_computed_once():
    text = lowered(layer, X)
    assert {"abs", "reduce", "divide", "transpose", "negate"} <= left_in(parse(text))
    assert left_in(after(text, "evaluate-constants")) == {"dot_general", "while", "compare", "add"}
    assert_passes_keep_meaning(text, X)


@pytest.mark.parametrize("budget", [0, 20_000])
def test_what_is_over_budget_runs_at_load(budget):
    text, flag = lowered(layer, X), f"--const-eval-budget={budget}"
    module = parse(refc.compile_str(text, extra_args=[flag, "--compile-to=input"]).decode())
    main, initializer = functions(module)
    assert left_in(main) == {"dot_general", "while", "compare", "add"}
    assert "divide" in left_in(initializer)
    assert_close([compiled(text, "cpu", flag)(X)], on_xla(layer, X))


def test_a_negative_budget_is_refused():
    with pytest.raises(refc.CompileError, match="budget"):
        compiled(lowered(layer, X), "cpu", "--const-eval-budget=-1")


def test_weights_are_laid_out_for_their_product():
    weights, x = random_array(RANDOM, (5, 2, 3, 4)), random_array(RANDOM, (4, 2, 7))
    text = lowered(lambda x: lax.dot_general(x, weights, (((0,), (3,)), ((1,), (1,)))), x)
    [product] = [op for op in walk(after(text, "evaluate-constants")) if "dot" in op.name]
    assert product.rhs.owner.value.type.shape == (2, 4, 5, 3)
    assert_passes_keep_meaning(text, x)


def test_what_would_grow_stays_put():
    small = RANDOM.integers(-9, 9, (3, 8), np.int8)

    def grows(x):
        rows = lax.broadcast(lax.exp(W[0]), [3])
        splat = lax.sin(jnp.ones((3, 8), np.float32))
        return x * rows * splat * jnp.asarray(small).astype(np.float32)

    left = left_in(after(lowered(grows, X), "evaluate-constants"))
    assert left == {"broadcast_in_dim", "sine", "convert", "multiply"}


@pytest.mark.parametrize(
    "source",
    [
        f"%1 = util.unfoldable_constant {DATA}",
        f"%1 = util.optimization_barrier %0 : {V}",
        f"%1 = stablehlo.optimization_barrier %0 : {V}",
        f"%1 = stablehlo.custom_call @effect(%0) : ({V}) -> {V}",
        f"""%a = stablehlo.constant dense<1.0> : tensor<f32>
        %n = stablehlo.constant dense<4> : tensor<1xi64>
        %1 = stablehlo.rng %a, %a, %n, distribution = NORMAL
            : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> {V}""",
    ],
    ids=range(5),
)
def test_barriers_effects_and_draws_are_not_evaluated(source):
    body = f"%0 = stablehlo.constant {DATA} {source} %2 = stablehlo.add %0, %1 : {V}"
    text = f"""util.global private @g : {V}
    util.initializer {{ {body} util.global.store %2, @g : {V} util.return }}
    func.func @main() -> {V} {{ {body} return %2 : {V} }}"""
    assert ["add" in left_in(f) for f in functions(after(text, "evaluate-constants"))] == [True] * 2


INITIALIZERS = f"""
module attributes {{stream.affinity.default = #hal.device.promise<@a>}} {{
util.global private @table : {V}
util.global private mutable @sum = {DATA}
util.initializer {{
  %0 = arith.constant {DATA}
  %1 = flow.tensor.transfer %0 : {V} to #hal.device.promise<@b>
  %2 = arith.mulf %1, %1 : {V}
  util.global.store %2, @table : {V}
  util.return
}}
util.initializer {{
  %zero = arith.constant dense<0> : tensor<i32>
  cf.br ^step(%zero : tensor<i32>)
^step(%i: tensor<i32>):
  %0 = util.global.load @sum : {V}
  %1 = util.global.load @table : {V}
  %2 = arith.addf %0, %1 : {V}
  util.global.store %2, @sum : {V}
  %one = arith.constant dense<1> : tensor<i32>
  %steps = arith.constant dense<STEPS> : tensor<i32>
  %next = arith.addi %i, %one : tensor<i32>
  %test = arith.cmpi ne, %next, %steps : tensor<i32>
  %again = tensor.extract %test[] : tensor<i1>
  cf.cond_br %again, ^step(%next : tensor<i32>), ^end
^end:
  util.return
}}
func.func @main() -> {V} {{
  %0 = util.global.load @table : {V}
  %1 = math.sqrt %0 : {V}
  return %1 : {V}
}}
}}"""


def test_initializers_run_while_compiling_and_results_keep_their_device():
    module = after(INITIALIZERS.replace("STEPS", "3"), "evaluate-constants")
    [variable], [main] = globals_of(module), functions(module)
    assert variable.initial.array.tolist() == [4, 14, 30, 52]
    constant = main.body.first_op
    assert (constant.value.array.tolist(), hal.device_of(constant)) == ([1, 2, 3, 4], "b")


def test_a_long_initializer_runs_out_of_budget():
    text, flags = INITIALIZERS.replace("STEPS", "100"), ["--const-eval-budget=100000"]
    module = parse(refc.compile_str(text, extra_args=[*flags, "--compile-to=input"]).decode())
    assert "while" in left_in(functions(module)[0])
    loaded = refc.load(refc.compile_str(text, extra_args=flags))
    assert refc.state_of(loaded)["sum"].tolist() == [101, 402, 903, 1604]
