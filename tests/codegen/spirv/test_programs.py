"""Whole programs in both flavours of SPIR-V."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import refc
from refc.runtime.artifact import Artifact
from refc.runtime.gpu.exact.legalize import Floats, fit
from refc.spirv.enums import Capability, Op
from refc.spirv.module import F32, Module, text
from tests.codegen.spirv.kernels import TARGETS, assert_valid, opened
from tests.gpus import compiled_for
from tests.programs import PROGRAMS, arguments_of
from tests.support import assert_close, compiled, exported, lowered, random_array, run

on_both = pytest.mark.parametrize("target", TARGETS)


def modules_of(source, target):
    artifact = Artifact(refc.compile_str(source, [target]))
    return [artifact.blob(found["code"]) for found in artifact.targets[target]["kernels"].values()]


@on_both
def test_modules_name_their_values_and_read_back(target):
    [code] = modules_of(lowered(jnp.exp, np.ones(9, np.float32)), target)
    module = Module.decode(code)
    names = [list(instruction[2:]) for instruction in module.preamble[Op.Name]]
    assert all(text(name) in names for name in ("exp_f32", "thread"))
    assert module.encode() == code


def common_path(module):
    """How many instructions run if no rare branch is taken. A bitcast or a label is none."""
    functions = module.functions()
    free = {Op.Bitcast, Op.Label, Op.Branch, Op.Phi, Op.SelectionMerge, Op.ReturnValue}
    free |= {Op.Function, Op.FunctionParameter, Op.FunctionEnd}

    def count(id):
        total, rejoins = 0, None
        for op, *operands in functions[id]:
            if rejoins:
                rejoins = None if (op, *operands) == (Op.Label, rejoins) else rejoins
            elif op == Op.SelectionMerge and operands[1]:
                total, rejoins = total + 1, operands[0]
            else:
                total += count(operands[2]) if op == Op.FunctionCall else op not in free
        return total

    [(_, _, entry, *_)] = module.preamble[Op.EntryPoint]
    return count(entry)


def test_ordinary_numbers_skip_the_exact_routines_of_vulkan():
    [code] = modules_of(lowered(jax.nn.gelu, np.ones(1, np.float32)), "vulkan")
    plain, keeping, flushing = (Module.decode(code) for _ in range(3))
    fit(keeping, Floats())
    fit(flushing, Floats(flushed=[F32]))
    assert common_path(keeping) < 1.5 * common_path(plain)
    assert common_path(flushing) < 4.5 * common_path(plain)


def test_a_vulkan_device_without_subgroups_gets_other_kernels(monkeypatch):
    device, x = opened("vulkan"), random_array(np.random.default_rng(0), (40, 3000))
    loaded, load = [], device.load
    monkeypatch.setattr(device, "load", lambda kernel: loaded.append(kernel) or load(kernel))
    for features in ({*device.features}, {*device.features} - {"subgroups"}):
        monkeypatch.setattr(device, "features", features)
        assert_close(
            compiled_for("vulkan", lowered(jax.nn.softmax, x)).results(x),
            [np.asarray(jax.nn.softmax(x))],
        )
        capabilities = Module.decode(loaded.pop().code).capabilities
        assert (Capability.GroupNonUniformShuffle in capabilities) == ("subgroups" in features)


@on_both
@pytest.mark.parametrize("program", PROGRAMS)
def test_programs(program, target):
    arguments = arguments_of(program)
    source = lowered(program, *arguments)
    for code in modules_of(source, target):
        assert_valid(target, code)
    results = compiled_for(target, source).results(*arguments)
    assert_close(results, run(source, *arguments, target="reference"))


@on_both
def test_dynamic_shapes_in_a_loop(target):
    def function(x):
        halved = lax.while_loop(lambda x: jnp.abs(x).sum() > 1, lambda x: x / 2, x)
        return halved, jax.nn.softmax(x)

    source, random = exported(function, "m, n"), np.random.default_rng(0)
    native, reference = compiled_for(target, source), compiled(source, "reference")
    for shape in [(1, 1), (70, 33), (3, 5), (70, 33)]:
        x = random_array(random, shape)
        assert_close(native(x), reference(x))


@on_both
def test_a_call_to_the_host_between_kernels(target):
    def function(x):
        return jnp.linalg.cholesky(x + 9 * jnp.eye(4, dtype=x.dtype)) * 2

    x = random_array(np.random.default_rng(0), (4, 4))
    source = lowered(function, x)
    assert "custom_call" in source
    assert_close(compiled_for(target, source).results(x), run(source, x, target="reference"))
