"""Whole programs on `opencl` and `cuda`. Each CUDA kernel also compiles for a real GPU."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import refc
from refc.host import calls
from refc.runtime.artifact import Artifact
from tests.codegen.clike.written import emulators, for_sm_90, on_both, spilled_bytes
from tests.codegen.schedules.gpu.test_schedules import KINDS, arguments_for
from tests.gpus import device_for
from tests.programs import PROGRAMS, arguments_of
from tests.refc.host.test_calls import IN_CONTROL_FLOW
from tests.support import assert_close, compiled, exported, lowered, random_array, run


def cubins_of(built):
    artifact = Artifact(built)
    kernels = artifact.targets["cuda"]["kernels"].values()
    compiled = [for_sm_90(bytes(artifact.blob(kernel["code"]))) for kernel in kernels]
    assert compiled and all(kernel.cubin.startswith(b"\x7fELF") for kernel in compiled)
    return compiled


def loaded(text, target):
    device, built = device_for(target), refc.compile_str(text, [target])
    if target == "cuda":
        cubins_of(built)
    return refc.load(built, device).main


@on_both
@pytest.mark.parametrize("program", PROGRAMS)
def test_programs(program, target):
    arguments = arguments_of(program)
    text = lowered(program, *arguments)
    main, expected = loaded(text, target), run(text, *arguments, target="reference")
    for _ in range(2):  # the second replays what the first recorded
        assert_close(main.results(*arguments), expected)


@on_both
def test_dynamic_shapes(target):
    def function(x):
        halved = lax.while_loop(lambda x: jnp.abs(x).sum() > 3, lambda x: x / 2, x)
        return jnp.concatenate([halved, x[::-1]])

    text, random = exported(function, "n, 3"), np.random.default_rng(0)
    main, reference = loaded(text, target), compiled(text, "reference")
    for size in 1, 700, 5:
        x = random_array(random, (size, 3))
        assert_close([main(x)], [reference(x)])


@on_both
def test_host_calls_in_control_flow(target, monkeypatch):
    monkeypatch.setattr(calls, "_registered", {})
    log = []
    refc.register_custom_call("log", log.append)
    refc.register_custom_call("flip", np.flip)
    main = loaded(IN_CONTROL_FLOW, target)
    for size in 3, 0, 100:
        log.clear()
        x = np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(main(x), 8 * x[::-1])
        assert [entry.tolist() for entry in log] == [0, x.tolist(), 1, 2]


@pytest.mark.parametrize("kind", KINDS)
def test_schedules_compile_for_sm_90_and_hold_with_threads_in_reverse(kind):
    emulators()
    arguments = arguments_for(kind)
    text = lowered(kind, *arguments)
    built = refc.compile_str(text, ["cuda"])
    results = refc.load(built, "cuda-emulator:1").main.results(*arguments)
    assert_close(results, run(text, *arguments, target="reference"))
    assert not any(spilled_bytes(kernel) for kernel in cubins_of(built))
