"""A mistake in a compiled formula shows against the reference, or `diff` says that it cannot."""

import numpy as np
import pytest

from refc.cli import main
from refc.conformance.engines import find
from refc.conformance.faults.program import Program
from refc.conformance.faults.verdict import judge
from refc.dialects.core.op import DEFINED
from refc.lowering.text import parse


def text_of(op, element):
    type = f"tensor<3x{element}>"
    return f"func.func @main(%x: {type}) -> {type} {{\n%y = {op} %x : {type}\nreturn %y : {type} }}"


@pytest.mark.parametrize(
    ("op", "element", "formula"),
    [
        ("chlo.asinh", "f32", "on_real"),
        ("chlo.erf_inv", "f32", "on_real"),
        ("stablehlo.exponential", "complex<f32>", "on_complex"),
    ],
)
def test_a_wrong_formula_is_a_fault(op, element, formula, monkeypatch):
    x = np.float32([0.1, 0.5, 0.9])
    program = Program(parse(text_of(op, element)), [x if element == "f32" else x + 1j * x])
    right = getattr(DEFINED[op], formula)
    monkeypatch.setattr(DEFINED[op], formula, lambda x: right(x + x * x))
    assert judge(program, find("after:convert-to-linalg")).kind == "fault"


@pytest.mark.parametrize(("op", "is_noted"), [("chlo.digamma", True), ("chlo.lgamma", False)])
def test_diff_names_an_op_that_has_only_its_formula(op, is_noted, tmp_path, capsys):
    (path := tmp_path / "p.mlir").write_text(text_of(op, "f32"))
    assert main(["diff", str(path), "--passes", "--input=3xf32=1 2 3"]) == 0
    assert (f"computes {op} by the formula" in capsys.readouterr().err) == is_noted
