"""Oclgrind finds no race and no stray access in any kind of GPU schedule."""

import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import refc
from tests.codegen.clike.test_printer import through_shared_memory
from tests.codegen.schedules.gpu.test_schedules import KINDS, arguments_for, large_blocks, matmuls
from tests.gpus import device_for, missing
from tests.support import assert_close, lowered, run

# Each reads its input from stdin, and writes its results to stdout.
CALL_PROGRAMS = """
import pickle, sys, refc
calls = pickle.load(sys.stdin.buffer)
results = [refc.load(artifact, "opencl").main.results(*arguments) for artifact, arguments in calls]
pickle.dump(results, sys.stdout.buffer)
"""
LAUNCH_KERNEL = """
import pickle, sys
from refc.runtime.gpu.device import Address, Launch
from refc.runtime.gpu.opencl import devices
[device], (kernel, array) = devices(), pickle.load(sys.stdin.buffer)
place = Address(device.holding(array), 0)
device.record([Launch(device.load(kernel), 1, (place,))])()
pickle.dump(place.read(array.shape, array.dtype), sys.stdout.buffer)
"""


def under_oclgrind(script, given, *flags):
    """The results, and Oclgrind's report. Its exit status says nothing of what it found."""
    device_for("opencl")
    if not shutil.which("oclgrind"):
        missing("Oclgrind is missing: apt-get install oclgrind")
    command = ["oclgrind", "--data-races", "--uniform-writes", "--max-errors", "3", *flags]
    done = subprocess.run(
        [*command, sys.executable, "-c", script],
        input=pickle.dumps(given),
        capture_output=True,
        env=os.environ | {"PYOPENCL_NO_CACHE": "1"},
    )
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout), done.stderr.decode()


def test_it_would_find_them():
    kernel = through_shared_memory(has_barrier=False).code("opencl")
    _, report = under_oclgrind(
        LAUNCH_KERNEL, (kernel, np.zeros(39, np.int32)), "--max-errors", "99"
    )
    assert "data race" in report and "Invalid write" in report


def test_each_kind():
    arguments = {kind: arguments_for(kind) for kind in KINDS if kind is not large_blocks}
    # Oclgrind interprets, and these are slow. The corners still hold whole blocks and partial ones.
    arguments[matmuls] = [x[:37, :37] for x in arguments[matmuls]]
    texts = [lowered(kind, *given) for kind, given in arguments.items()]
    artifacts = [refc.compile_str(text, ["opencl"]) for text in texts]
    calls = list(zip(artifacts, arguments.values(), strict=True))
    results, report = under_oclgrind(CALL_PROGRAMS, calls)
    assert report == ""
    for text, given, result in zip(texts, arguments.values(), results, strict=True):
        assert_close(result, run(text, *given, target="reference"))


def test_the_first_and_the_last_of_the_large_blocks():
    x, y = arguments_for(large_blocks)
    artifact = refc.compile_str(lowered(large_blocks, x, y), ["opencl"])
    [[result]], report = under_oclgrind(CALL_PROGRAMS, [(artifact, [x, y])], "--quick")
    assert report == ""
    assert result[[0, -1], [0, -1]] == pytest.approx((x @ y)[[0, -1], [0, -1]], abs=1e-4)
