"""Each target is lowered for itself, whatever other targets the same compile has."""

import re
from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refc
from refc.runtime.artifact import Artifact
from tests.gpus import device_for
from tests.support import assert_close, exported, lowered, on_xla, random_array


def attention(q, k, v):
    return jax.nn.softmax(jnp.einsum("hqd,hkd->hqk", q, k)) @ v


def unnormalised_attention(q, k, v):
    """The CPU fuses this, though it is no softmax."""
    return jnp.tanh(jnp.exp(jnp.einsum("hqd,hkd->hqk", q, k) / 8) @ v)


PROGRAMS = {
    "attention": (attention, [(2, 16, 8)] * 3),
    "unnormalised attention": (unnormalised_attention, [(2, 16, 8)] * 3),
    "attention of wide heads": (attention, [(2, 16, 264)] * 3),
    "long reduction": (jnp.sum, [(1 << 18,)]),
    "top-k": (lambda x: jax.lax.top_k(x, 24), [(4, 64)]),
    "norm of one row": (lambda x: x / jnp.sqrt(jnp.sum(x * x)), [(96,)]),
}


def program_named(name):
    function, shapes = PROGRAMS[name]
    random = np.random.default_rng(0)
    arguments = [random_array(random, shape) / 4 for shape in shapes]
    return function, lowered(function, *arguments), arguments


def kernels(text, targets, folder):
    """What `--dump-kernels` writes for each target."""
    refc.compile_str(text, targets, extra_args=[f"--dump-kernels={folder}"])
    places = {x: folder / x if len(targets) > 1 else folder for x in targets if x != "reference"}
    return {x: {p.name: p.read_bytes() for p in place.iterdir()} for x, place in places.items()}


def flow_ir(text, target):
    return refc.compile_str(text, [target], extra_args=["--compile-to=flow"]).decode()


def loaded_on(target, artifact):
    return refc.load(artifact, device_for(target) if target == "opencl" else target)


def results_on(target, artifact, arguments):
    return list(loaded_on(target, artifact).main.results(*arguments))


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_second_target_changes_no_kernel(name, tmp_path):
    _, text, _ = program_named(name)
    alone = kernels(text, ["cpu"], tmp_path / "a") | kernels(text, ["opencl"], tmp_path / "b")
    assert kernels(text, ["cpu", "opencl"], tmp_path / "c") == alone
    assert kernels(text, ["reference", "opencl", "cpu"], tmp_path / "d") == alone


def test_the_cpu_and_a_gpu_do_get_different_dispatches(tmp_path):
    found = kernels(program_named("unnormalised attention")[1], ["opencl", "cpu"], tmp_path)
    assert (len(found["cpu"]), len(found["opencl"])) == (1, 2)


@pytest.mark.parametrize("name", PROGRAMS)
def test_flow_ir_for_one_target_is_right_on_another(name):
    function, text, arguments = program_named(name)
    for made_for, run_on in (("cpu", "opencl"), ("opencl", "cpu")):
        artifact = refc.compile_str(flow_ir(text, made_for), [run_on])
        assert_close(results_on(run_on, artifact, arguments), on_xla(function, *arguments), 1e-4)


def test_attention_of_dynamic_sizes_in_a_loop_is_unfused():
    def function(q, k, v):
        return jax.lax.fori_loop(0, 2, lambda _, x: unnormalised_attention(x, k, v), q)

    ir = flow_ir(exported(function, "h, q, 8", "h, k, 8", "h, k, 8"), "cpu")
    assert 'kind = "attention"' in ir and 'kind = "attention"' not in flow_ir(ir, "opencl")
    random = np.random.default_rng(0)
    arguments = [random_array(random, (3, n, 8)) / 4 for n in (5, 11, 11)]
    results = results_on("opencl", refc.compile_str(ir, ["opencl"]), arguments)
    assert_close(results, on_xla(function, *arguments), 1e-4)


def test_a_pass_runs_once_for_all_the_targets_that_agree_up_to_it(capsys):
    targets = ["opencl", "cpu", "vulkan", "reference"]
    refc.compile_str(program_named("attention")[1], targets, extra_args=["--mlir-timing"])
    steps = re.findall(r"%  (.*)", capsys.readouterr().err)
    counts = {"box-scalars": 1, "inline": 1, "evaluate-constants": 1, "allocate": 2}
    assert {name: steps.count(name) for name in counts} == counts


def test_targets_share_the_bytes_of_a_weight():
    weight = random_array(np.random.default_rng(0), (1 << 16,))
    text = lowered(lambda x: x * weight, weight)
    artifact = refc.compile_str(text, ["cpu", "opencl", "vulkan", "reference"])
    assert artifact.count(weight.tobytes()) == 1


COUNTER = """
util.global private mutable @total = dense<1.0> : tensor<262144xf32>
func.func @main(%x: tensor<262144xf32>) -> tensor<f32> {
  %old = util.global.load @total : tensor<262144xf32>
  %new = stablehlo.add %old, %x : tensor<262144xf32>
  util.global.store %new, @total : tensor<262144xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%new init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<262144xf32>, tensor<f32>) -> tensor<f32>
  return %sum : tensor<f32>
}"""


@pytest.mark.parametrize("targets", [["cpu", "opencl"], ["reference", "opencl", "cpu"]])
def test_state_works_on_each_target_of_an_artifact(targets):
    artifact, ones = refc.compile_str(COUNTER, targets), np.ones(1 << 18, np.float32)
    assert Artifact(artifact).functions == Artifact(refc.compile_str(COUNTER)).functions
    for target in targets:
        main = loaded_on(target, artifact).main
        assert [float(np.asarray(main(ones))) for _ in range(2)] == [2 << 18, 3 << 18]


@pytest.mark.parametrize("targets", [["cpu", "opencl"], ["opencl", "cpu"]])
def test_the_devices_of_one_program_may_be_of_different_targets(targets):
    """Alone, the CPU would split the long sum and pack the weights."""
    random = np.random.default_rng(0)
    x, weights = random_array(random, (2048, 128)), random_array(random, (128, 128))
    text = f"""module attributes {{stream.affinity.default = #hal.device.promise<@a>}} {{
      func.func @main(%x: tensor<2048x128xf32>) -> tensor<f32> {{
        %w = stablehlo.constant dense<"0x{weights.tobytes().hex()}"> : tensor<128x128xf32>
        %y = stablehlo.dot %x, %w
            : (tensor<2048x128xf32>, tensor<128x128xf32>) -> tensor<2048x128xf32>
        %z = stablehlo.multiply %y, %y {{stream.affinity = #hal.device.promise<@b>}}
            : tensor<2048x128xf32>
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %sum = stablehlo.reduce(%z init: %zero) applies stablehlo.add across dimensions = [0, 1]
            : (tensor<2048x128xf32>, tensor<f32>) -> tensor<f32>
        return %sum : tensor<f32>
      }} }}"""
    artifact, expected = refc.compile_str(text, targets), np.square(np.float64(x) @ weights).sum()
    for a, b in permutations(["cpu", device_for("opencl")]):
        result = refc.load(artifact, {"a": a, "b": b}).main(x)
        np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-4)


def test_the_static_library_is_the_same_with_a_second_target(tmp_path):
    _, text, _ = program_named("unnormalised attention")
    for folder, targets in (("alone", ["cpu"]), ("second", ["opencl", "cpu"])):
        (tmp_path / folder).mkdir()
        refc.compile_str(text, targets, extra_args=[f"--static-library={tmp_path}/{folder}/m.o"])
    assert (tmp_path / "alone/m.o").read_bytes() == (tmp_path / "second/m.o").read_bytes()
