import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refc
from refc.codegen.machine import ANY_CPU, ANY_GPU
from refc.lowering.flow.classify_dispatches import classify_dispatches
from refc.lowering.text import parse, to_text
from tests.programs import PROGRAMS, arguments_of
from tests.support import after, assert_close, assert_parses_back, lowered, on_xla, run

X = np.random.default_rng(0).standard_normal((16, 16), np.float32)
EXAMPLES = {
    "map": jnp.tanh,
    "reduction": lambda x: x.sum(1) + 1,
    "contraction": lambda x: jnp.tanh(x @ x),
    "scatter": lambda x: x.at[3].set(1.0),
    "sort": jnp.sort,
    "rows": jax.nn.softmax,
    "attention": lambda x: jax.nn.softmax(x @ x) @ x,
}


def without_kinds(text):
    return re.sub(r' attributes \{kind = "\w+"\}|,? kind = "\w+"', "", text)


@pytest.mark.parametrize("kind", EXAMPLES)
@pytest.mark.parametrize("last_pass", ["form-dispatches", "outline-dispatches"])
def test_the_kind_prints_and_parses_back(kind, last_pass):
    module = after(lowered(EXAMPLES[kind], X), last_pass)
    assert re.findall(r'kind = "(\w+)"', to_text(module)) == [kind]
    assert_parses_back(module)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("target", [ANY_CPU, ANY_GPU], ids=["cpu", "gpu"])
def test_the_recorded_kinds_are_those_that_the_executables_have(program, target):
    text = to_text(after(lowered(program, *arguments_of(program)), "outline-dispatches", target))
    classify_dispatches(module := parse(without_kinds(text)))
    assert "kind" not in without_kinds(text) and to_text(module) == to_text(parse(text))


def test_a_kind_that_an_edit_has_made_stale_does_no_harm():
    text = to_text(after(lowered(EXAMPLES["rows"], X), "outline-dispatches"))
    assert_close(run(text.replace('"rows"', '"map"'), X), on_xla(EXAMPLES["rows"], X))
    with pytest.raises(refc.CompileError, match=r':2:3: .*one of "map"'):
        refc.compile_str(text.replace('"rows"', '"columns"'))


def test_an_executable_that_is_no_kernel_is_refused():
    text = """module attributes {refc.last_pass = "outline-dispatches"} {
      flow.executable private @f(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }
      func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
        %y = flow.dispatch ins(%x), callee = @f : tensor<2xf32>
        return %y : tensor<2xf32>
      } }"""
    with pytest.raises(refc.CompileError, match=r":2:7: .*flow.executable.* cannot be one kernel"):
        refc.compile_str(text)
