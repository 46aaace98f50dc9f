"""A module under threads, forks, Ctrl-C and a lack of memory."""

import gc
import os
import runpy
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import refc
from refc.abi import processors
from tests.gpus import device_for
from tests.support import compiled

ENDURANCE = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "endurance.py"))
needs_posix = pytest.mark.skipif(os.name != "posix", reason="forks, and sends signals")


def artifact_for(target):
    device = target if target in ("cpu", "reference") else device_for(target)
    return refc.compile_str(ENDURANCE["PROGRAM"], [target]), device


def printed_by(script, folder, artifact, *arguments):
    (folder / "artifact").write_bytes(artifact)
    command = [sys.executable, "-c", f"if True:{script}", folder / "artifact", *arguments]
    return subprocess.check_output(command, text=True, timeout=300).splitlines()


@pytest.mark.parametrize("target", ["reference", "opencl", "vulkan", "cuda"])
def test_eight_threads_get_right_results(target):
    assert ENDURANCE["wrong_results"](refc.load(*artifact_for(target)), 8, 120) == 0


def test_calls_from_eight_threads_are_right_and_leave_no_memory_behind():
    module = refc.load(*artifact_for("cpu"))
    assert ENDURANCE["wrong_results"](module, 8, 2000) == 0
    tracemalloc.start()
    try:
        held = []
        for _ in range(2):  # on one thread, since the number of frames depends on luck
            assert ENDURANCE["wrong_results"](module, 1, 3000) == 0
            gc.collect()
            held.append(len(tracemalloc.take_snapshot().traces))
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 500  # a leak gives 1000 or more; Python's bounded caches, 200


@needs_posix
def test_a_child_forked_amid_calls_can_call(tmp_path):
    script = """
        import os, sys, threading, numpy, refc
        module, x = refc.load(sys.argv[1]), numpy.full((99999, 16), 3, "i4")
        def busy(call):
            while True:
                call()
        for call in (module.count, lambda: module.square(x)):
            threading.Thread(target=busy, args=[call], daemon=True).start()
        for _ in range(8):
            if os.fork() == 0:
                steps = -(module.count() - module.count())
                print(steps, numpy.unique(module.square(x)), flush=True)
                os._exit(0)
            os.wait()
        os._exit(0)
    """
    assert printed_by(script, tmp_path, artifact_for("cpu")[0]) == ["1 [9]"] * 8


@needs_posix
def test_a_child_is_told_that_it_cannot_use_its_parents_gpu(tmp_path):
    script = """
        import os, sys, refc
        module = refc.load(*sys.argv[1:])
        if os.fork() == 0:
            try:
                module.count()
            except refc.ExecutionError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        print(module.count())
    """
    refusal, count = printed_by(script, tmp_path, *artifact_for("opencl"))
    assert "was opened before this process forked" in refusal
    assert count == "1"


# The loop of slow steps would take minutes to make as many as a pause is otherwise counted by.
ENDLESS = """
func.func @main(%x: tensor<?x?xf32>, %goes_on: tensor<i1>) -> tensor<?x?xf32> {
  %y = stablehlo.while(%a = %x) : tensor<?x?xf32>
  cond { stablehlo.return %goes_on : tensor<i1> } do {
    %b = stablehlo.dot_general %a, %a, contracting_dims = [1] x [0]
        : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
    stablehlo.return %b : tensor<?x?xf32>
  }
  return %y : tensor<?x?xf32>
}
"""


@needs_posix
def test_ctrl_c_ends_an_endless_loop(tmp_path):
    script = """
        import os, signal, sys, threading, numpy, refc
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for device, size in [("reference", 2), ("cpu", 2), ("cpu", 2500)]:
            main, x = refc.load(sys.argv[1], device).main, numpy.zeros((size, size), "f4")
            try:
                threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
                main(x, True)
            except KeyboardInterrupt:
                print(main(x + 1, False).min())
    """
    artifact = refc.compile_str(ENDLESS, ["cpu", "reference"])
    assert printed_by(script, tmp_path, artifact) == ["1.0"] * 3


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_running_out_of_memory_is_an_error(target):
    text = """func.func @main(%sizes: tensor<2xi64>) -> tensor<?x?xi32> {
      %y = stablehlo.dynamic_iota %sizes, dim = 0 : (tensor<2xi64>) -> tensor<?x?xi32>
      return %y : tensor<?x?xi32>
    }"""
    main = compiled(text, target)
    for width in (2**45, 2**55, 2**62):
        with pytest.raises(refc.ExecutionError, match=r"memory|too big|does not fit"):
            main(np.int64([8, width]))
    assert main(np.int64([2, 1])).tolist() == [[0], [1]]


def test_a_pool_that_cannot_start_threads_does_without(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    artifact, x = artifact_for("cpu")[0], ENDURANCE["ROWS"]
    monkeypatch.setenv("REFC_THREADS", "7")
    monkeypatch.setattr(processors, "core_count", lambda: 7)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    np.testing.assert_array_equal(refc.load(artifact).square(x), x * x)
