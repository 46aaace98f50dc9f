import random
import re

import numpy as np
import pytest

from refc.cli import main
from refc.codegen.cpu import target as cpu_target
from refc.codegen.machine import ANY_CPU
from refc.conformance.engines import find
from refc.conformance.faults import locate
from refc.conformance.faults.program import Program
from refc.conformance.faults.reducer import reduce
from refc.conformance.faults.verdict import judge
from refc.errors import Error
from refc.lowering.pipeline import PASSES
from refc.lowering.text import parse
from tests.support import lowered, random_array

T = "tensor<64xf32>"
X, Y = random_array(np.random.default_rng(0), (2, 64))
FAULTY = "planted:takes_minimum_for_maximum"
right = find("reference")


def chain(*ops):
    """Each op takes the one before it as `%`. The first is on line 2."""
    lines = [
        f"%{n + 1} = stablehlo." + re.sub(r"%(?!\w)", f"%{n}", op) + f" : {T}"
        for n, op in enumerate(ops)
    ]
    head = f"func.func @main(%0: {T}, %y: {T}) -> {T} {{"
    return "\n".join([head, *lines, f"return %{len(ops)} : {T}", "}"])


def program_of(text, *arguments):
    return Program(parse(text, "p"), arguments or [X, Y])


def diagnosis(program, engine):
    verdict = judge(program, engine)
    return verdict, locate.locate(program, engine, verdict)


LOOP = f"""func.func @main(%x: {T}, %y: {T}) -> {T} {{
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %end = stablehlo.constant dense<3> : tensor<i32>
  %r:2 = stablehlo.while(%n = %zero, %a = %x) : tensor<i32>, {T} cond {{
    %goes = stablehlo.compare LT, %n, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %goes : tensor<i1>
  }} do {{
    %m = stablehlo.add %n, %one : tensor<i32>
    %b = stablehlo.add %a, %y : {T}
    %c = stablehlo.OP : {T}
    stablehlo.return %m, %c : tensor<i32>, {T}
  }}
  return %r#1 : {T}
}}"""


def test_one_faulty_op_among_a_thousand():
    kinds = ["add %, %y", "multiply %, %y", "subtract %y, %", "tanh %", "sine %", "negate %"]
    ops = random.Random(0).choices(kinds, k=1000)
    ops[700] = "maximum %, %y"
    ops[-1] = "add %, %705"  # since a long chain forgets an error
    program, engine = program_of(chain(*ops)), find(FAULTY)
    verdict, found = diagnosis(program, engine)
    assert (found.op.where, found.verdict.kind) == ("p:702:1", "fault")
    assert reduce(program, engine, verdict, found, 600)[0].size == 1


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.mlir").write_text(chain("sine %", "maximum %, %y", "negate %"))
    assert main(["diff", "p.mlir", "--engine", FAULTY]) == 1
    assert "p.mlir:3:1: stablehlo.maximum is the first that diverges" in capsys.readouterr().out
    assert main(["reduce", "p.mlir", "--engine", FAULTY]) == 0
    assert "reduced.mlir has 1 of 3 ops" in capsys.readouterr().out
    assert "stablehlo.maximum %" in (tmp_path / "reduced.mlir").read_text()
    assert "spec.md#maximum" in (tmp_path / "reduced-finding/report.md").read_text()
    with np.load("reduced.npz") as arrays:
        assert sorted(arrays[key].tolist() for key in arrays) == [[0], [1], [1]]


def test_diff_reads_inputs_as_run_does(tmp_path, capsys):
    (path := tmp_path / "p.mlir").write_text("""
        func.func @main(%n: tensor<2xi32>) -> tensor<2xf32> {
          %x = stablehlo.convert %n : (tensor<2xi32>) -> tensor<2xf32>
          %y = stablehlo.sqrt %x : tensor<2xf32>
          return %y : tensor<2xf32>
        }""")
    assert main(["diff", str(path), "--nan", "--engine=reference", "--input=2xi32=-010 0x10"]) == 1
    assert "input 0: 2xf32=-10 16" in capsys.readouterr().out


def test_rounding_is_no_fault_even_where_it_decides_a_comparison():
    cancelling = ["multiply %, %y", "divide %, %y", "subtract %, %0", "sign %"]
    verdict, found = diagnosis(program_of(chain(*cancelling)), find("planted:computes_in_f64"))
    assert verdict.kind == "rounding"
    assert found is None or not found.verdict.is_bad


@pytest.mark.parametrize(("ulps", "kind"), [(0, "same"), (2, "rounding"), (200, "fault")])
def test_an_error_in_ulps(ulps, kind):
    def engine(text, arguments):
        return [(x.view(np.int32) + ulps).view(np.float32) for x in right(text, arguments)]

    verdict = judge(program_of(chain("exponential %")), engine)
    assert verdict.kind == kind
    assert verdict.message.endswith(f"({ulps} ULP)") or not ulps
    assert judge(program_of(chain("negate %")), engine).kind == ("fault" if ulps else "same")


def test_a_sum_may_be_reordered_but_may_not_lose_a_term():
    x = random_array(np.random.default_rng(1), (5000, 16))
    program = program_of(lowered(lambda x: x.sum(0), x), x)
    assert judge(program, lambda *_: [x[::-1].cumsum(0)[-1]]).kind == "rounding"
    assert judge(program, lambda *_: [x[1:].sum(0)]).kind == "fault"


def test_a_fault_that_needs_two_ops_fused():
    engine = find("planted:swaps_exp_only_when_fused")
    program = program_of(chain("sine %", "negate %", "abs %", "exponential %", "cosine %"))
    verdict, found = diagnosis(program, engine)
    assert (found.op.where, found.is_alone) == ("p:5:1", False)
    small, _ = reduce(program, engine, verdict, found, 600)
    assert [op.name for op in small.ops] == ["stablehlo.negate", "stablehlo.exponential"]


def test_a_fault_inside_a_loop():
    program, engine = program_of(LOOP.replace("OP", "maximum %b, %y")), find(FAULTY)
    verdict, found = diagnosis(program, engine)
    assert found.op.where == "p:11:5"
    assert reduce(program, engine, verdict, None, 600)[0].size == 1


def test_reducing_keeps_to_one_failure_and_to_loops_that_end():
    def engine(text, arguments):
        if "stablehlo.while" in text:
            raise Error("a loop with sine" if "sine" in text else "some other bug")
        return right(text, arguments)

    program = program_of(LOOP.replace("OP", "sine %b"))
    small, verdict = reduce(program, engine, judge(program, engine), None, 600)
    assert verdict.message == "a loop with sine"
    assert small.size <= 4 < program.size


def test_the_first_nan():
    op, _ = locate.first_nan(program_of(LOOP.replace("OP", "sqrt %b")), right)
    assert op.where == "p:11:5"
    program = program_of(chain("abs %", "add %, %y"), X, Y * np.float32("nan"))
    assert locate.first_nan(program, right)[0] is program.main.body.args[1]
    assert locate.first_nan(program_of(chain("abs %", "sqrt %")), right) is None


def test_the_first_bad_pass(monkeypatch):
    def drop_last_op(module):
        *_, last, returning = module.body.block.first_op.body.ops
        returning.operands = last.operands[:1]

    program = program_of(chain("exponential %", "negate %"))
    assert locate.first_bad_pass(program) is None
    run_passes = locate.run_passes

    def faulty_passes(module, passes):
        for step in run_passes(module, passes):
            if step is PASSES["simplify"]:
                drop_last_op(module)
            yield step

    monkeypatch.setattr(locate, "run_passes", faulty_passes)
    assert locate.first_bad_pass(program)[0].name == "simplify"


def test_the_first_bad_dispatch(monkeypatch):
    write = cpu_target.kernel_source
    monkeypatch.setattr(cpu_target, "kernel_source", lambda *x: write(*x).replace(" / ", " * "))
    x = X.reshape(8, 8)
    program = program_of(lowered(lambda x: (x @ x).T.sum(0)[::-1] / x[0], x), x)
    _, found = diagnosis(locate.as_dispatches(program, ANY_CPU), find("cpu"))
    assert found.verdict.kind == "fault"
    assert "divf" in str(found.op.function)
