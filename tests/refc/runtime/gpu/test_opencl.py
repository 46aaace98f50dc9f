"""What the OpenCL driver does on devices with less than this one has."""

import sys

import numpy as np
import pytest

import refc
from refc.runtime.gpu import opencl, pocl
from refc.runtime.gpu.device import Kernel, Unavailable
from tests.codegen.clike.test_arithmetic import every_primitive
from tests.codegen.clike.test_printer import reversing_lanes, through_shared_memory
from tests.codegen.clike.written import Written, assert_same_bits, launch, opened


@pytest.fixture
def device():
    return opened("opencl")


def test_without_pyopencl(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    with pytest.raises(Unavailable, match="pip install pyopencl"):
        opencl.devices()


def test_without_a_device(device, monkeypatch):
    monkeypatch.setattr(device.cl, "get_platforms", list)
    with pytest.raises(Unavailable, match="apt-get install pocl-opencl-icd"):
        opencl.devices()


def test_limits(device):
    with pytest.raises(refc.ArtifactError, match=r"9999 of them buffers, take 159984 bytes"):
        device.load(Kernel("opencl", b"", 1, (True,) * 9999))
    with pytest.raises(MemoryError, match="allows"):
        device.allocate(2**70)
    with pytest.raises(refc.ExecutionError, match="cannot count"):
        launch(device, Written(threads=4).code("opencl"), 2**62, [])


def test_source_that_does_not_build(device):
    with pytest.raises(refc.ArtifactError, match="nonsense"):
        device.load(Kernel("opencl", b"nonsense x;", 1, ()))


def test_a_device_that_divides_loosely_rounds_through_f64(device, monkeypatch):
    monkeypatch.setattr(device, "_rounds_correctly", False)
    kernel, arguments, expected = every_primitive("f32", 64)
    *_, rows, _ = launch(device, kernel.code("opencl"), arguments[0].size, arguments)
    for row, (what, right) in zip(rows, expected[-2], strict=True):
        assert_same_bits(row, right, what)
    monkeypatch.setattr(device, "features", set())
    with pytest.raises(refc.ArtifactError, match="cannot round an f32 quotient"):
        device.load(kernel.code("opencl"))


def test_a_device_without_subnormals_is_refused(device, monkeypatch):
    monkeypatch.setattr(device, "_has_subnormals", False)
    with pytest.raises(refc.ArtifactError, match="flushes subnormal"):
        device.load(Written().code("opencl"))


def test_pocl_needs_no_more_declarations_than_ours(device, monkeypatch):
    if not device._is_pocl:
        pytest.skip("the device is not PoCL")
    sources, program = [], device.cl.Program.__init__
    monkeypatch.setattr(
        device.cl.Program, "__init__", lambda *given: sources.append(given[2]) or program(*given)
    )
    kernels = [every_primitive(name, 64)[0] for name in ("f32", "f64", "i32", "i64")]
    for kernel in *kernels, reversing_lanes(), through_shared_memory(True):
        device.load(kernel.code("opencl"))
    assert [source.startswith(pocl.DECLARATIONS) for source in sources] == [True] * 6


def test_a_pocl_that_rejects_them_still_builds(device, monkeypatch):
    monkeypatch.setattr(pocl, "DECLARATIONS", "#error\n")
    [result] = through_shared_memory(True).run("opencl", 1, np.zeros(40, np.int32))
    assert result.tolist() == [0, *range(39)]
