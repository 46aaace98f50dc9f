import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from xdsl.context import Context
from xdsl.passes import PassPipeline

import refc
from refc.codegen.machine import ANY_CPU
from refc.lowering.pipeline import LEVELS, PASSES, Pass, passes_for
from refc.lowering.text import parse, to_text
from tests.programs import PROGRAMS, arguments_of, attention, nested_control
from tests.support import (
    assert_close,
    assert_gives,
    assert_matches_xla,
    assert_parses_back,
    assert_passes_keep_meaning,
    compiled,
    exported,
    lowered,
    on_xla,
    op_names,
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


@pytest.mark.parametrize("program", [attention, nested_control])
def test_the_pass_manager_of_xdsl_runs_the_pipeline(program):
    text = lowered(program, *arguments_of(program))
    module = parse(text)
    PassPipeline(tuple(passes_for(ANY_CPU, module))).apply(Context(), module)
    assert to_text(module) == ir_after("stream", text)


def test_xdsl_parses_a_pipeline_of_our_passes_with_their_options():
    module = parse(lowered(lambda x, n: x * 2 + n, np.ones(3), np.arange(3)))
    spec = "demote{i64=false},convert-to-linalg,fuse-elementwise"
    pipeline = PassPipeline.parse_spec(dict.fromkeys(PASSES, lambda: Pass), spec)
    assert ",".join(map(str, pipeline.passes)) == spec
    pipeline.apply(Context(), module)
    assert "f64" not in to_text(module) and op_names(module).count("linalg.generic") == 1
    assert_gives(to_text(module), [np.ones(3, np.float32), np.arange(3)], [np.float32([2, 3, 4])])


def test_a_pass_is_refused_out_of_order():
    module = parse(lowered(jnp.tanh, np.ones(3)))
    with pytest.raises(refc.CompileError, match="form-dispatches needs convert-to-linalg"):
        PASSES["form-dispatches"].run(module)
    PASSES["convert-to-linalg"].run(module)
    with pytest.raises(refc.CompileError, match="inline cannot run after convert-to-linalg"):
        PASSES["inline"].run(module)


def test_the_packing_of_weights_can_be_watched_as_any_pass_can(capsys):
    weights = random_array(np.random.default_rng(0), (128, 128))
    flags = ["--mlir-print-ir-before=pack-weights", "--mlir-print-ir-after=pack-weights"]
    refc.compile_str(lowered(lambda x: x @ weights, weights), extra_args=flags)
    dumps = capsys.readouterr().err
    before, after = re.findall(r"async.constant.*: tensor<([\dx]+)xf32>", dumps)
    assert (before.count("x"), after.count("x")) == (1, 2)
    assert dumps.count('refc.encoding = "panels"') == 1


def test_weights_that_are_not_encoded_are_not_packed(capsys):
    weights = random_array(np.random.default_rng(0), (128, 128))
    flags = ["--mlir-print-ir-after=pack-weights", "--disable=encode-weights"]
    main = compiled(lowered(lambda x: x @ weights, weights), "cpu", *flags)
    assert "constant" not in capsys.readouterr().err
    assert_close([main(weights)], [weights @ weights])
