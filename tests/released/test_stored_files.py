"""Files that the released refc wrote still open, and give the same results. See `make.py`."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import refc
from refc.abi import processors
from refc.cli import main
from tests.gpus import device_for

HERE = Path(__file__).parent
STORED = HERE / "stored"
W, SCALE = np.arange(12, dtype=np.float32).reshape(4, 3), np.int32([1, 2, 3, 4])
refc.register_custom_call("roll", np.roll)


def require_x86_64_linux():
    if processors.host_platform() != ("x86_64", "linux"):
        pytest.skip("the stored code is for x86-64 Linux")


def device_named(target):
    if target == "cpu":
        require_x86_64_linux()
    return device_for(target) if target == "opencl" else target


def load(name, kind):
    """The kind `stream` is a `reference` artifact that holds stream IR."""
    parameters = {"w": W, "scale": SCALE}
    if kind == "stream":
        return refc.load(STORED / f"{name}_stream.refc", parameters=parameters)
    return refc.load(STORED / f"{name}.refc", device_named(kind), parameters)


@pytest.fixture(params=["cpu", "opencl", "reference", "stream"])
def kind(request):
    return request.param


@pytest.fixture
def module(kind):
    return load("one_device", kind)


def test_dynamic_sizes_globals_and_a_parameter(module):
    total = np.float32([10, 20, 30])
    for rows in (2, 37, 0, 2):
        x = np.arange(4 * rows, dtype=np.float32).reshape(rows, 4)
        total += (x @ W).sum(0)
        assert [y.tolist() for y in module.accumulate(x)] == [(x @ W).tolist(), total.tolist()]


def test_a_loop_and_a_branch(module):
    assert [module.collatz(start) for start in (1, 6, 27)] == [0, 8, 111]


def test_a_host_call(module):
    assert module.rolled(np.float32([1, 2, 3])).tolist() == [10, 3, 7]


def test_checks(module):
    module.checked(np.int32([1, 2]))
    with pytest.raises(refc.ExecutionError, match="it is 6, not 4"):
        module.checked(np.int32([1, 3]))
    module.record(np.int32([5]), 1)
    assert refc.state_of(module)["history"].tolist() == [0, 5, 0, 0]
    with pytest.raises(refc.ExecutionError, match="the value is negative"):
        module.record(np.int32([-5]), 1)


def test_two_devices(kind):
    module = load("two_devices", kind)
    assert module.main(np.int32([1, 1, 1, 1]), 2).tolist() == [3, 10, 21, 36]


def test_two_kinds_of_device():
    devices = {"a": device_named("cpu"), "b": device_named("opencl")}
    module = refc.load(STORED / "two_devices.refc", devices, {"scale": SCALE})
    assert module.main(np.int32([1, 1, 1, 1]), 2).tolist() == [3, 10, 21, 36]


def test_an_artifact_can_be_profiled():
    from refc.profiling.timing import Timed

    path, inputs = STORED / "one_device.refc", [np.ones((2, 4), np.float32)]
    runs = Timed(path, inputs, "accumulate", device_named("cpu"), {"w": W}).call().runs
    assert sum(run.operations for run in runs) == 2 * (2 * 4 * 3) + 2 * 3 + 3


@pytest.mark.parametrize("is_compiled_again", [False, True])
def test_a_saved_state(is_compiled_again):
    if is_compiled_again:
        module = refc.load(refc.compile_file(HERE / "one_device.mlir"), parameters={"w": W})
    else:
        module = load("one_device", "reference")
    refc.state_of(module).restore(STORED / "state.safetensors")
    assert refc.state_of(module)["history"].tolist() == [0, 0, 7, 0]
    assert module.accumulate(np.ones((1, 4), np.float32))[1].tolist() == [64, 86, 108]


def test_a_tuning_file_applies_without_a_warning(monkeypatch):
    require_x86_64_linux()
    monkeypatch.setenv("REFC_THREADS", "1")
    flags = ["--target-cpu=sse2", f"--tuning={STORED / 'tuning.json'}"]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tuned = refc.compile_file(HERE / "tuned.mlir", extra_args=flags)
    assert tuned != refc.compile_file(HERE / "tuned.mlir", extra_args=flags[:1])
    function, random = refc.load(tuned).main, np.random.default_rng(0)
    a, b, c, d = (random.integers(-9, 9, x.shape).astype(x.dtype) for x in function.inputs)
    assert all(map(np.array_equal, function(a, b, c, d), (a @ b, c.sum(1), d * d)))


@pytest.mark.parametrize("target", ["reference", "cpu"])
@pytest.mark.parametrize("level", ["input", "linalg", "flow", "stream"])
def test_an_exported_suite(level, target, capsys):
    assert main(["check", str(STORED / f"suite_{level}"), f"--target={target}"]) == 0
    assert "3 passed, 0 failed" in capsys.readouterr().out
