import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refc
from refc.lowering.pipeline import LEVELS
from refc.lowering.text import parse
from tests.programs import PROGRAMS, arguments_of, attention, nested_control
from tests.support import (
    assert_gives,
    assert_matches_xla,
    assert_parses_back,
    assert_passes_keep_meaning,
    exported,
    lowered,
    on_xla,
    random_array,
)


def ir_after(phase, text):
    return refc.compile_str(text, extra_args=[f"--compile-to={phase}"]).decode()


@pytest.mark.parametrize("program", PROGRAMS)
def test_both_targets_match_xla_and_leave_the_arguments(program):
    arguments = arguments_of(program)
    assert_matches_xla(program, *arguments)
    np.testing.assert_equal(arguments, arguments_of(program))


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_pass_keeps_the_meaning(program):
    arguments = arguments_of(program)
    assert_passes_keep_meaning(lowered(program, *arguments), *arguments)


@pytest.mark.parametrize("batch", [1, 6])
def test_every_pass_keeps_the_meaning_of_dynamic_sizes(batch):
    def program(x, w):
        y = jax.lax.fori_loop(0, 2, lambda n, x: jax.nn.softmax(x @ w), x)
        return jnp.concatenate([y, x]).reshape(-1), y.at[0].set(1.0).mean(0)

    random = np.random.default_rng(batch)
    arguments = random_array(random, (batch, 4)), random_array(random, (4, 4))
    assert_passes_keep_meaning(exported(program, "batch, 4", "4, 4"), *arguments)


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_kernel_level_parses_back(program):
    assert_parses_back(parse(ir_after("kernel", lowered(program, *arguments_of(program)))))


@pytest.mark.parametrize("program", [attention, nested_control])
@pytest.mark.parametrize("phase", LEVELS)
def test_printed_ir_compiles_further_and_runs(program, phase):
    arguments = arguments_of(program)
    text = ir_after(phase, lowered(program, *arguments))
    assert_gives(text, arguments, on_xla(program, *arguments))


@pytest.mark.parametrize("type", ["tuple<>", "tuple<tensor<f32>>", "!stablehlo.token"])
@pytest.mark.parametrize("last_pass", ["flatten-tuples", "fold-weights", "convert-to-stream"])
def test_printed_ir_may_not_hold_what_a_pass_has_removed(last_pass, type):
    text = f"""module attributes {{refc.last_pass = "{last_pass}"}} {{
      func.func @main(%x: {type}) -> {type} {{ return %x : {type} }} }}"""
    with pytest.raises(refc.CompileError, match=r"2:7.*func.func.* has a tuple or a token"):
        refc.compile_str(text)
