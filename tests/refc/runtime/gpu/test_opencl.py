"""What the OpenCL driver does on devices with less than this one has."""

import sys

import numpy as np
import pytest

import refc
from refc.dialects.core.types import BOOL, ELEMENTS, F32, F64
from refc.runtime.gpu import opencl
from refc.runtime.gpu.device import Kernel, Unavailable
from refc.runtime.gpu.opencl import pocl
from tests.codegen.clike.test_arithmetic import every_primitive
from tests.codegen.clike.test_printer import reversing_lanes, through_shared_memory
from tests.codegen.clike.written import Written, assert_same_bits, launch, opened
from tests.codegen.gpu.test_cooperation import atomic_totals
from tests.codegen.spirv.kernels import mapped
from tests.codegen.spirv.test_primitives import (
    assert_choices_keep_subnormals,
    assert_primitives_are_exact,
)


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


def test_a_device_that_divides_loosely_gives_exact_results(device, monkeypatch):
    monkeypatch.setattr(device, "_rounds_correctly", False)
    kernel, arguments, expected = every_primitive("f32", 64)
    assert "exact_div_f32" in device._source(kernel.code("opencl"))
    *_, rows, _ = launch(device, kernel.code("opencl"), arguments[0].size, arguments)
    for row, (what, right) in zip(rows, expected[-2], strict=True):
        assert_same_bits(row, right, what)


@pytest.fixture
def flushing(device, monkeypatch):
    """The device, which now flushes subnormals as Apple's do."""
    build, flag = device.cl.Program.build, "-cl-denorms-are-zero"
    monkeypatch.setattr(device.cl.Program, "build", lambda self, flags: build(self, [*flags, flag]))
    monkeypatch.setattr(device, "_has_subnormals", False)
    return device


def test_a_device_that_flushes_subnormals_gives_exact_results(flushing, monkeypatch):
    monkeypatch.setattr(flushing, "_rounds_correctly", False)  # The routines also divide.
    assert_primitives_are_exact("opencl", F32)
    assert_choices_keep_subnormals("opencl", F32)


def test_it_converts_subnormals_exactly(flushing):
    x = np.arange(-40, 40) / 4 * np.finfo(np.float32).smallest_subnormal
    narrow = [(lambda x: x.to(F32), F32), (lambda x: x.to(F32).to(BOOL), BOOL)]
    rounded, is_nonzero = mapped("opencl", narrow, x)
    [wide] = mapped("opencl", [(lambda x: x.to(F64), F64)], rounded)
    assert_same_bits(rounded, x.astype(np.float32))
    assert_same_bits(wide, rounded.astype(np.float64))
    np.testing.assert_array_equal(is_nonzero, rounded != 0)


def test_it_would_lose_them_without_the_routines(flushing, monkeypatch):
    if not flushing._is_pocl:
        pytest.skip("only PoCL is known to flush whenever it may")
    monkeypatch.setattr(flushing, "_has_subnormals", True)
    [doubled] = mapped("opencl", [(lambda x: x + x, F32)], np.float32([1e-40, 1]))
    assert doubled.tolist() == [0, 2]


def test_only_float_arithmetic_needs_routines(flushing):
    for kernel in (every_primitive("i32", 64)[0], reversing_lanes()):
        assert "soft_" not in flushing._source(kernel.code("opencl"))
    with pytest.raises(refc.ArtifactError, match="compile it again"):
        flushing.load(Kernel("opencl", b"typedef float f32;", 1, ()))


def test_pocl_needs_no_more_declarations_than_ours(device, monkeypatch):
    if not device._is_pocl:
        pytest.skip("the device is not PoCL")
    sources, program = [], device.cl.Program.__init__
    monkeypatch.setattr(
        device.cl.Program, "__init__", lambda *given: sources.append(given[2]) or program(*given)
    )
    kernels = [every_primitive(name, 64)[0] for name in ("f32", "f64", "i32", "i64")]
    kernels += [reversing_lanes(), through_shared_memory(True), atomic_totals(ELEMENTS["i32"])]
    for kernel in kernels:
        device.load(kernel.code("opencl"))
    mapped("opencl", [(lambda x: x + x, ELEMENTS["f16"])], np.ones(1, np.float16))
    assert [source.startswith(pocl.DECLARATIONS) for source in sources] == [True] * 8


def test_a_pocl_that_rejects_them_still_builds(device, monkeypatch):
    monkeypatch.setattr(pocl, "DECLARATIONS", "#error\n")
    [result] = through_shared_memory(True).run("opencl", 1, np.zeros(40, np.int32))
    assert result.tolist() == [0, *range(39)]
