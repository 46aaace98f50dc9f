import functools
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import refc
from refc.abi import commands
from refc.cli import main
from tests.devices import FORK, LOOP, T, X, pin, program, transfer
from tests.gpus import device_for
from tests.support import assert_close, run


@functools.cache
def artifact(text, *targets):
    return refc.compile_str(text, targets)


def loaded(text, a="cpu", b="cpu"):
    devices = {"a": a, "b": b}
    targets = sorted({a, b})
    bound = {name: x if x == "cpu" else device_for(x) for name, x in devices.items()}
    return refc.load(artifact(text, *targets), bound)


@pytest.mark.parametrize(
    "devices", ["cpu cpu", "cpu opencl", "opencl cpu", "opencl opencl"], ids=str
)
def test_loops_and_branches_run_on_any_pair(devices):
    function = loaded(LOOP, *devices.split()).main
    for x in (X, X / 2):
        assert_close([function(x)], run(LOOP, x, target="reference"))


def test_results_stay_on_their_devices_and_arguments_come_from_any():
    type = "tensor<?xf32>"
    body = f"""%0 = stablehlo.add %x, %x {pin("a")} : {type}
      %1 = stablehlo.add %0, %0 {pin("b")} : {type}
      return %0, %1 : {type}, {type}"""
    function = loaded(program(body, f"{type}, {type}", f"%x: {type}"), b="opencl").main
    for size in (3, 0, 100):
        x = np.arange(size, dtype=np.float32)
        near, far = function(refc.asdevicearray(x))
        assert (near.device, far.device is None) == (None, False)
        again = [*function(far), near, far]
        assert_close([y.to_host() for y in again], [8 * x, 16 * x, 2 * x, 4 * x], 0)


@pytest.mark.parametrize("b", ["cpu", "opencl"])
def test_state_is_kept_on_its_device(b):
    body = f"""%0 = util.global.load @total : {T}
      %1 = stablehlo.add %0, %x : {T}
      util.global.store %1, @total : {T}
      %2 = {transfer("%0", "a")}
      return %2 : {T}"""
    declared = f"util.global private mutable @total {pin('b')} : {T}"
    module = loaded(program(body, before=declared), b=b)
    assert_close([module.main(X) for _ in range(3)], [0 * X, X, 2 * X], 0)
    assert_close([refc.state_of(module)["total"]], [3 * X])


def test_devices_work_at_the_same_time():
    """Each square waits until the other has started."""
    meeting, met = threading.Barrier(2, timeout=30), []
    function = loaded(FORK).main
    regions = function._run.regions
    plans = function._run.plan.regions
    kernels = [set(plan.symbols) - {commands.COPY_SYMBOL} for plan in plans]
    squaring = [n for n, symbols in enumerate(kernels) if symbols and kernels.count(symbols) == 2]

    def blocked(region, addresses):
        meeting.wait()
        met.append(threading.current_thread().name)
        region(addresses)

    for n in squaring:
        regions[n] = functools.partial(blocked, regions[n])
    assert_close([function(X)], [2 * X @ X])
    assert sorted(met) == ["refc-a_0", "refc-b_0"]


def test_calls_keep_their_order_and_a_failure_ends_only_its_call():
    seen = []

    def note(x, label):
        seen.append((label, threading.current_thread().name))
        if x[0, 0] > 0:
            raise ValueError("too large")
        return x

    def call(label, device):
        hints = f'backend_config = {{label = "{label}"}}, api_version = 4 : i32, {pin(device)[1:]}'
        op = f"stablehlo.custom_call @note(%x) {{has_side_effect = true, {hints}"
        return f"%{label} = {op} : ({T}) -> {T}"

    refc.register_custom_call("note", note)
    lines = [call("first", "b"), call("second", "a"), call("third", "b"), f"return %second : {T}"]
    function = loaded(program("\n".join(lines))).main
    with pytest.raises(refc.ExecutionError, match="too large"):
        function(-X)
    assert_close([function(X)], [X], 0)
    on_a, on_b = "refc-a_0", "refc-b_0"
    assert seen == [("first", on_b), ("first", on_b), ("second", on_a), ("third", on_b)]


def test_threads_may_share_a_module():
    function, inputs = loaded(FORK).main, [X * n for n in range(16)]
    with ThreadPoolExecutor(4) as threads:
        assert_close(list(threads.map(function, inputs)), [2 * x @ x for x in inputs])


@pytest.mark.parametrize(
    ("devices", "complaint"),
    [
        ({"c": "cpu"}, "unknown logical device 'c'; the program names a, b"),
        ({"a": "abacus"}, "unknown device 'abacus'"),
        ({"a": 0}, "named by a string"),
        ({"b": "vulkan"}, "compiled for cpu and reference, not for vulkan"),
        ({"b": "reference"}, "reference interprets a whole program"),
    ],
)
def test_a_bad_binding_is_named(devices, complaint):
    with pytest.raises(refc.ArtifactError, match=complaint):
        refc.load(artifact(FORK, "cpu", "reference"), devices)


def test_the_command_line_binds_devices(tmp_path, capsys):
    (path := tmp_path / "fork.mlir").write_text(FORK)
    command = ["run", str(path), "--input=4x4xf32=1", "--device=a=cpu"]
    assert main([*command, f"--device=b={device_for('opencl')}"]) == 0
    assert main([*command, "--device=c=cpu"]) == 1
    printed = capsys.readouterr()
    assert printed.out == f"4x4xf32={'[8 8 8 8]' * 4}\n"
    assert "unknown logical device 'c'" in printed.err


@pytest.fixture(scope="module")
def llama(pytestconfig):
    """A function from devices to the logits and the cache, after prefill and three decodes."""
    example = runpy.run_path(pytestconfig.rootpath / "examples" / "split_llama.py")
    example["HOMES"][:] = ["front", "back"]  # a layer on each
    weights, tokens = example["random_weights"](np.random.default_rng(0)), list(b"A prompt, ")

    @functools.cache
    def outcome(*devices):
        model = example["Llama"](
            weights, dict(zip(("front", "back"), devices, strict=False)) or None
        )
        logits = np.concatenate([model.feed(part) for part in (tokens[:7], *zip(tokens[7:]))])
        return [logits, *jax.tree.leaves(model.cache)]

    at_once = jax.jit(example["forward"])(weights, example["empty_cache"](), np.array(tokens), 0)
    assert_close(list(map(np.asarray, outcome())), list(map(np.asarray, jax.tree.leaves(at_once))))
    return outcome


@pytest.mark.parametrize("back", ["cpu", "opencl"])
def test_the_split_llama_matches_the_whole(llama, back):
    split = llama("cpu", back if back == "cpu" else device_for(back))
    for result, expected in zip(split, llama(), strict=True):
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5)
    assert [x.device is not None for x in split[1:]] == [False] * 2 + [back != "cpu"] * 2
