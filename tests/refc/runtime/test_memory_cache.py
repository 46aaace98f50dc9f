"""The memory that functions keep between calls."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import refc
from refc.runtime import memory_cache
from refc.runtime.cpu.buffers import HOST_CACHE
from refc.runtime.gpu.drivers import open_device
from refc.runtime.replay import gpu
from tests.gpus import device_for

MB = 1 << 20
V = "tensor<?xi32>"
PROGRAM = f"""func.func @main(%x: {V}) -> {V} {{
  %0 = stablehlo.add %x, %x : {V}
  %one = stablehlo.constant dense<1> : tensor<1xi32>
  %at = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.dynamic_update_slice %0, %one, %at : ({V}, tensor<1xi32>, tensor<i32>) -> {V}
  %2 = stablehlo.add %1, %x : {V}
  return %2 : {V}
}}"""


@pytest.fixture
def load(monkeypatch):
    """Gives new functions, which each need twice their argument's bytes."""
    monkeypatch.setattr(HOST_CACHE, "capacity", 32 * MB)
    artifact = refc.compile_str(PROGRAM)
    monkeypatch.setattr(memory_cache.MemoryCache, "_look_again_later", lambda _: None)
    if HOST_CACHE._timer:
        HOST_CACHE._timer.cancel()
    HOST_CACHE.evict_unused(), HOST_CACHE.evict_unused()
    tracemalloc.start()
    yield lambda: refc.load(artifact).main
    tracemalloc.stop()


def held():
    return tracemalloc.get_traced_memory()[0] / MB


def call(function, megabytes):
    assert function(np.ones(int(megabytes * MB / 4), np.int32))[-1] == 3


def test_many_functions_share_one_bound(load):
    functions = [load() for _ in range(30)]
    for _ in range(2):
        for n, function in enumerate(functions):
            call(function, 3 + n / 100)
    assert held() < 60  # each alone has 10, with the room to align it


def test_one_large_call_keeps_nothing(load):
    function = load()
    call(function, 40)
    assert held() < 1


@pytest.mark.parametrize("goes_on", [False, True])
def test_large_calls_keep_their_memory_only_while_they_last(load, goes_on):
    function = load()
    call(function, 40), call(function, 40)
    HOST_CACHE.evict_unused()
    assert held() > 80
    if goes_on:
        call(function, 0.1)
    HOST_CACHE.evict_unused()
    assert held() < 1
    call(function, 1)


def test_memory_changes_hands_among_threads_and_spares_results(load):
    functions, x = [load() for _ in range(12)], np.arange(MB, dtype=np.int32)

    def work(n):
        result = functions[n % 12](x[n:])
        functions[(n + 5) % 12](x)
        return (result == 3 * x[n:])[1:].all()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(100)))


def test_a_gpu_has_such_a_bound_too(monkeypatch):
    name = device_for("vulkan")
    driver, _, number = name.partition(":")
    cache = gpu._cache_of(open_device(driver, int(number or 0)))
    monkeypatch.setattr(cache, "capacity", 4 * MB)
    artifact = refc.compile_str(PROGRAM, ["vulkan"])
    functions = [refc.load(artifact, name).main for _ in range(8)]
    for function in functions * 2:
        call(function, 0.5)
    held = [frame.held_bytes() for f in functions for frame in f._run.idle_frames]
    assert 0 < sum(held) <= 4 * MB < len(held) * max(held)
