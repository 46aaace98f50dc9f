"""xDSL's verifier, `cse` and `dce` work on refc's IR at every level, and keep its meaning."""

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.traits import ConstantLike, Pure, SymbolTable
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.dead_code_elimination import DeadCodeElimination

import refc
from refc.codegen import kernels
from refc.codegen.machine import ANY_CPU
from refc.dialects.core.op import Op, walk
from refc.dialects.core.verifier import verify
from refc.host import calls
from refc.lowering.pipeline import passes_for, run_passes
from refc.lowering.text import parse, to_text
from tests.gpus import compiled_for
from tests.lowering.test_random_programs import random_program
from tests.support import after, assert_close, compiled, interpret, lowered, op_names, run

V, S = "tensor<4xf32>", "tensor<f32>"
X = np.array([1.2345, -2.5, 0.1, 1e-3], np.float32)


def clean_up(module):
    module.verify()
    for step in (CommonSubexpressionElimination(), DeadCodeElimination()):
        step.apply(Context(), module)
    module.verify()
    verify(module)
    return module


def main(body, *results, before=""):
    types = ", ".join([V] * len(results))
    returning = f"return {', '.join(results)} : {types}"
    return f"{before}\nfunc.func @main(%x: {V}) -> ({types}) {{\n{body}\n{returning}\n}}"


def rounded_through(name, element):
    return f"""{name} = "stablehlo.map"(%x) ({{
      ^bb0(%e: {S}):
        %narrow = stablehlo.convert %e : ({S}) -> tensor<{element}>
        %wide = stablehlo.convert %narrow : (tensor<{element}>) -> {S}
        stablehlo.return %wide : {S}
    }}) {{dimensions = array<i64: 0>}} : ({V}) -> {V}
    """


REPEATED = main(
    f"""%a = stablehlo.exponential %x : {V}
    %b = stablehlo.exponential %x : {V}
    %unused = stablehlo.tanh %b : {V}
    %y = stablehlo.add %a, %b : {V}""",
    "%y",
)
DRAW = (
    f"stablehlo.rng %low, %high, %shape, distribution = UNIFORM : ({S}, {S}, tensor<1xi64>) -> {V}"
)
PROGRAMS = {
    "repeated": REPEATED,
    "one value returned twice": main(f"%y = stablehlo.negate %x : {V}", "%y", "%y", "%x", "%x"),
    "signed zeros": main(
        f"""%plus = stablehlo.constant dense<0.0> : {V}
        %minus = stablehlo.constant dense<-0.0> : {V}
        %a = stablehlo.divide %x, %plus : {V}
        %b = stablehlo.divide %x, %minus : {V}""",
        *("%a", "%b"),
    ),
    "bodies that differ only in a type": main(
        rounded_through("%a", "f16") + rounded_through("%b", "bf16"), "%a", "%b"
    ),
    "draws": main(
        f"""%low = stablehlo.constant dense<0.0> : {S}
        %high = stablehlo.constant dense<1.0> : {S}
        %shape = stablehlo.constant dense<4> : tensor<1xi64>
        %a = {DRAW}
        %b = {DRAW}""",
        *("%a", "%b"),
    ),
    "globals": main(
        f"""%old = util.global.load @g : {V}
        %sum = stablehlo.add %old, %x : {V}
        util.global.store %sum, @g : {V}
        %new = util.global.load @g : {V}""",
        *("%old", "%new"),
        before=f"util.global private mutable @g = dense<1.0> : {V}",
    ),
}


def cleaned_after_each_pass(text):
    """Yields the program as each pass leaves it, if xDSL's passes then change it."""
    module = parse(text)
    for _ in run_passes(module, passes_for(ANY_CPU, module)):
        if len(walk(copy := clean_up(module.clone()))) < len(walk(module)):
            yield copy
    yield clean_up(module)


def test_equal_ops_merge_and_unused_ones_go():
    names = op_names(clean_up(parse(REPEATED)))
    assert names == ["func.func", "stablehlo.exponential", "stablehlo.add", "func.return"]


def test_traits_answer_the_questions_of_xdsl():
    module = parse(PROGRAMS["signed zeros"])
    function, constant, _, divide, *_ = walk(module)
    assert SymbolTable.lookup_symbol(divide, "main") is function
    assert constant.has_trait(ConstantLike) and not divide.has_trait(ConstantLike)
    assert divide.has_trait(Pure) and not function.has_trait(Pure)


def test_the_verifier_of_xdsl_checks_constraints():
    module = parse(REPEATED)
    walk(module)[-1].operands = []
    with pytest.raises(refc.CompileError, match="it gives the declared types"):
        module.verify()


def test_a_flag_cannot_stand_in_for_traits():
    with pytest.raises(AssertionError, match="traits"):
        type("Flagged", (Op,), {"is_pure": False})


@pytest.mark.parametrize("text", PROGRAMS.values(), ids=PROGRAMS)
def test_results_are_kept_after_any_pass(text):
    def two_calls(text):
        function = compiled(text)
        return [np.array(y) for _ in range(2) for y in function.results(X)]

    module = parse(text)
    steps = run_passes(module, passes_for(ANY_CPU, module))
    texts = {to_text(clean_up(module.clone())).partition("\n")[2]: module.clone() for _ in steps}
    expected = two_calls(text)
    for state in (parse(text), *texts.values()):
        assert_close(two_calls(to_text(clean_up(state))), expected, 0)


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_keep_their_results_after_any_pass(seed):
    program, *arguments = random_program(seed)
    expected = run(text := lowered(program, *arguments), *arguments, target="reference")
    for module in cleaned_after_each_pass(text):
        assert_close(interpret(module, *arguments), expected, 1e-4)
        list(run_passes(module, passes_for(ANY_CPU, module)))
        assert_close(interpret(module, *arguments), expected, 1e-4)


@pytest.mark.parametrize("last", ["inline", "convert-to-linalg", "convert-to-stream", "allocate"])
def test_a_check_in_a_branch_whose_result_is_unused_stays(last):
    text = main(
        f"""%first = stablehlo.constant dense<0> : tensor<i32>
        %unused = "stablehlo.case"(%first) ({{
          check.expect_eq_const %x, dense<0.0> : {V}
          stablehlo.return %x : {V}
        }}) : (tensor<i32>) -> {V}""",
        "%x",
    )
    with pytest.raises(refc.Error, match="expect_eq"):
        interpret(clean_up(after(text, last)), X)


@pytest.mark.parametrize("last", ["inline", "convert-to-linalg", "convert-to-stream", "allocate"])
def test_equal_custom_calls_both_run(last, monkeypatch):
    log = []
    monkeypatch.setattr(calls, "_registered", {"log": lambda x: log.append(x) or x})
    call = f"stablehlo.custom_call @log(%x) : ({V}) -> {V}"
    interpret(clean_up(after(main(f"%a = {call}\n%b = {call}", "%x"), last)), X)
    assert len(log) == 2


@pytest.mark.parametrize("target", ["cpu", "opencl"])
@pytest.mark.parametrize("seed", range(2))
def test_kernels_keep_their_results(seed, target, monkeypatch):
    program, *arguments = random_program(seed)
    expected = run(text := lowered(program, *arguments), *arguments, target="reference")
    cleaned = []
    monkeypatch.setattr(kernels, "verify", lambda module: cleaned.append(clean_up(module)))
    function = compiled(text) if target == "cpu" else compiled_for(target, text)
    assert_close([np.asarray(y) for y in function.results(*arguments)], expected, 1e-4)
    assert any("kernel.store" in op_names(module) for module in cleaned)
