"""Kernels written directly in kernel IR or as source, and launched on a device."""

import re

import numpy as np
import pytest
from xdsl.dialects.builtin import UnknownLoc

from refc.codegen import math
from refc.codegen.builder import KernelBuilder, KernelModule
from refc.codegen.cuda import emitter as cuda
from refc.codegen.gpu.needs import needs_of
from refc.codegen.gpu.target import emitter_of
from refc.codegen.opencl import emitter as opencl
from refc.dialects import kernel
from refc.dialects.core.types import ELEMENTS, INDEX
from refc.dialects.kernel import workgroup
from refc.dialects.scalar.expression import captured
from refc.errors import CompileError
from refc.options import device_named
from refc.runtime.gpu.cuda import nvrtc
from refc.runtime.gpu.device import Address, Kernel, Launch, Unavailable
from refc.runtime.gpu.drivers import devices_of, open_device
from tests.codegen.spirv import kernels as spirv
from tests.gpus import device_for, missing

EMITTERS = {"opencl": opencl, "cuda": cuda}
on_both = pytest.mark.parametrize("target", EMITTERS)


def opened(target):
    return open_device(*device_named(device_for(target)))


def emulators():
    try:
        return devices_of("cuda-emulator")[:2]
    except Unavailable as error:
        return missing(str(error))


def for_sm_90(source):
    try:
        nvrtc.version()
    except CompileError as error:
        missing(str(error))
    return nvrtc.compile_source(source, "sm_90a")


def registers(compiled):
    [count] = re.findall(r"Used (\d+) registers", compiled.report)
    return int(count)


def spilled_bytes(compiled):
    return sum(map(int, re.findall(r"(\d+) bytes spill stores", compiled.report)))


def launch(device, code, tasks, arguments):
    """What the arrays among the arguments hold afterwards."""
    with device.lock:
        placed = [x if isinstance(x, int) else Address(device.holding(x), 0) for x in arguments]
        device.record([Launch(device.load(code), tasks, tuple(placed))])()
        pairs = zip(placed, arguments, strict=True)
        return [at.read(x.shape, x.dtype) for at, x in pairs if isinstance(at, Address)]


class Written:
    def __init__(self, threads=1, index_bits=64):
        self.b = KernelBuilder(KernelModule(math.expand), UnknownLoc())
        self._fields = {"threads": threads, "index_bits": index_bits}
        self.task = captured(self.b.argument(INDEX, "task"))
        self.thread = captured(self.b.insert(workgroup.Thread.build(INDEX)).result)

    def pointer(self, element, name="buffer"):
        return self.b.argument(kernel.PointerType(ELEMENTS[str(element)]), name)

    def shared(self, element, count):
        op = workgroup.Shared.build(kernel.PointerType(element), count=count)
        return self.b.insert(op).result

    def code(self, target):
        if "kernel" not in self.b.module.functions:
            self.b.finish(kernel.Entry, "kernel", plan="plan", **self._fields)
        entry = self.b.module.functions["kernel"]
        is_pointer = tuple(needs_of(entry)["is_pointer"])
        code = emitter_of(target).emit(entry)
        if target in spirv.TARGETS:
            spirv.assert_valid(target, code)
        return Kernel(target, code, entry.threads, is_pointer)

    def run(self, target, tasks, *arguments):
        return launch(opened(target), self.code(target), tasks, arguments)


def assert_same_bits(result, expected, what=""):
    """But for which NaN it is."""
    if expected.dtype.kind == "f":
        result, expected = (np.where(np.isnan(x), np.nan, x) for x in (result, expected))
    bits = f"u{expected.itemsize}"
    np.testing.assert_array_equal(result.view(bits), expected.view(bits), err_msg=str(what))
