"""Writes kernel IR by hand, checks its SPIR-V, and runs it on a device."""

import shutil
import subprocess

import numpy as np
from xdsl.dialects.builtin import UnknownLoc

from refc.codegen.builder import KernelBuilder
from refc.codegen.gpu.target import emitter_of
from refc.codegen.math.gpu import module_for
from refc.dialects import kernel
from refc.dialects.core.types import ELEMENTS, INDEX
from refc.dialects.kernel import workgroup
from refc.dialects.scalar.expression import captured
from refc.elements import NAMES
from refc.runtime.gpu.device import Address, Kernel, Launch
from refc.runtime.gpu.drivers import open_device
from tests.gpus import device_for, missing

TARGETS = ["vulkan", "opencl-spirv"]
_ENVIRONMENTS = {"vulkan": "vulkan1.2", "opencl-spirv": "opencl1.2"}


def opened(target):
    driver, number = device_for(target).split(":")
    return open_device(driver, int(number))


def assert_valid(target, code):
    if not shutil.which("spirv-val"):
        missing("spirv-val is missing: `apt-get install spirv-tools`")
    command = ["spirv-val", "--target-env", _ENVIRONMENTS[target], "-"]
    checked = subprocess.run(command, input=code, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")


def type_of(array):
    return ELEMENTS[NAMES[array.dtype]]


def written(target, write, types, threads=1, index_bits=32):
    """`write` takes a builder, the task, the thread and the arguments, which have `types`."""
    b = KernelBuilder(module_for(emitter_of(target).GPU), UnknownLoc())
    task = captured(b.argument(INDEX, "task"))
    arguments = [b.argument(type) for type in types]
    write(b, task, captured(b.insert(workgroup.Thread.build(INDEX)).result), *arguments)
    b.finish(kernel.Entry, "test", plan="none", threads=threads, index_bits=index_bits)
    code = emitter_of(target).emit(b.module.functions["test"])
    if target in TARGETS:
        assert_valid(target, code)
    return Kernel(target, code, threads, tuple(isinstance(t, kernel.PointerType) for t in types))


def launched(target, write, arguments, tasks=1, **options):
    """What the arrays among the arguments hold afterwards. The others are a type and an integer."""
    device, is_array = opened(target), [isinstance(x, np.ndarray) for x in arguments]
    pairs = list(zip(arguments, is_array, strict=True))
    types = [kernel.PointerType(type_of(x)) if held else x[0] for x, held in pairs]
    passed = tuple(Address(device.holding(x), 0) if held else x[1] for x, held in pairs)
    loaded = device.load(written(target, write, types, **options))
    device.record([Launch(loaded, tasks, passed)])()
    return [at.read(x.shape, x.dtype) for at, (x, held) in zip(passed, pairs, strict=True) if held]


def mapped(target, formulas, *arrays):
    """The value of each formula at each position of the arrays."""
    count, threads = len(arrays[0]), 64

    def write(b, task, thread, *pointers):
        at = task * threads + thread
        with b.when(at < count):
            xs = [b.load(pointer, at) for pointer in pointers[: len(arrays)]]
            for pointer, (formula, _) in zip(pointers[len(arrays) :], formulas, strict=True):
                b.store(pointer, at, formula(*xs))

    results = [np.zeros(count, type.dtype) for _, type in formulas]
    after = launched(target, write, [*arrays, *results], -(-count // threads), threads=threads)
    return after[len(arrays) :]
