"""Memory, arguments and control flow in both flavours of SPIR-V."""

import numpy as np
import pytest

from refc.dialects import kernel
from refc.dialects.core.types import BOOL, ELEMENTS, F32, I32, I64, INDEX, lanes_type
from refc.dialects.kernel import workgroup
from refc.dialects.scalar.expression import captured, constant, minimum
from refc.spirv.enums import Capability
from refc.spirv.module import Module
from tests.codegen.spirv.kernels import TARGETS, launched, written
from tests.support import assert_close, random_array

on_both = pytest.mark.parametrize("target", TARGETS)
with_each_index = pytest.mark.parametrize("index_bits", [32, 64])


def reversed_lanes(b, vector, lanes):
    elements = [b.emit(b.shuffle(vector, vector, [lane])) for lane in reversed(range(lanes))]
    pack = workgroup.Pack.build(lanes_type(lanes, vector.type), elements=elements)
    return captured(b.insert(pack).result)


@on_both
@with_each_index
def test_vectors_of_every_width(target, index_bits):
    widths = {"i1": 8, "ui8": 8, "bf16": 8, "i16": 2, "f32": 4, "f64": 2}
    random = np.random.default_rng(0)
    arrays = [random_array(random, [5 * n], ELEMENTS[name].dtype) for name, n in widths.items()]

    def write(b, task, thread, *pointers):
        for pointer, lanes in zip(pointers, widths.values(), strict=True):
            vector = b.load(pointer, task * lanes, lanes)
            b.store(pointer, task * lanes, reversed_lanes(b, vector, lanes), lanes)

    expected = [x.reshape(5, -1)[:, ::-1].ravel() for x in arrays]
    assert_close(launched(target, write, arrays, 5, index_bits=index_bits), expected, 0)


@on_both
@with_each_index
def test_masks_offsets_and_shared_memory(target, index_bits):
    def write(b, task, thread, source, result):
        shared = b.insert(workgroup.Shared.build(kernel.PointerType(I32), count=32)).result
        end = b.offset(source, 8 * 4, I32)
        far = (thread >= 8).to(INDEX) * 2**28  # where the mask is false
        b.store(shared, thread, b.load(end, far - 1 - thread, mask=thread < 8) + 100)
        b.insert(workgroup.Barrier.build())
        with b.when(thread < 8):
            b.store(result, thread * 4, reversed_lanes(b, b.load(shared, thread * 4, 4), 4), 4)
        b.insert(workgroup.Barrier.build())
        b.store(result, thread, b.load(shared, thread * 2**20, mask=thread < 1), mask=thread < 2)

    arguments = [np.arange(8, dtype=np.int32).view(np.uint8), np.zeros(32, np.int32)]
    _, result = launched(target, write, arguments, threads=32, index_bits=index_bits)
    assert result.tolist() == [107, 0, 106, 107, 100, 101, 102, 103] + [100] * 24


@on_both
def test_an_offset_of_32_bits_carries_into_the_high_word(target):
    def write(b, task, thread, x):
        for by in (2**30 + 5, 2**31 - 1, -(2**31 - 1), -(2**30)):
            x = b.offset(x, task + by)
        b.store(x, 0, constant(1, I64))

    assert launched(target, write, [np.zeros(6, np.int64)])[0].tolist() == [0] * 5 + [1]


@on_both
@with_each_index
@pytest.mark.parametrize("count", [9, 10, 40])  # Vulkan has room for 14 before it needs a table
def test_any_number_of_arguments(target, index_bits, count):
    scalars = [(BOOL, 1), (ELEMENTS["i8"], -3), (INDEX, -70_000), (I64, -(2**40))]

    def write(b, task, thread, result, *arguments):
        for at, pointer in enumerate(arguments[:count]):
            b.store(result, at, b.load(pointer, 0))
        for at, scalar in enumerate(arguments[count:], count):
            b.store(result, at, captured(scalar).to(I64))

    arguments = [np.zeros(count + 4, np.int64), *np.arange(count)[:, None], *scalars]
    result = launched(target, write, arguments, index_bits=index_bits)[0]
    assert result.tolist() == [*range(count), *(value for _, value in scalars)]


@on_both
@with_each_index
def test_more_workgroups_than_one_dispatch_takes(target, index_bits):
    def write(b, task, thread, result):
        b.store(result, task, b.load(result, task) + task.to(I32))

    tasks = 2 * 65_535 + 3
    [result] = launched(target, write, [np.ones(tasks + 1, np.int32)], tasks, index_bits=index_bits)
    assert result.tolist() == [*range(1, tasks + 1), 1]


@on_both
def test_several_divisions_of_64_bits(target):
    """NVIDIA's Vulkan driver gets its own instruction wrong in this kernel."""

    def digits(first, size, least):
        for n in (first, least(first + 256, size * 336 - 1), least(first + 512, size * 336 - 1)):
            yield from (n // 3 // 7 // size, n // 3 // 7 % size, n // 3 % 7, n % 3)

    def write(b, task, thread, size, start, result):
        first = captured(start) + task * 256 + thread
        for place, digit in enumerate(digits(first, captured(size), minimum)):
            b.store(result, (place * 4 + task) * 256 + thread, digit.to(I64))

    for size, start in ((5, 0), (2**40 + 5, 2**47)):
        arguments = [(INDEX, size), (INDEX, start), np.zeros((12, 1024), np.int64)]
        [result] = launched(target, write, arguments, 4, threads=256, index_bits=64)
        expected = list(digits(start + np.arange(1024), size, np.minimum))
        np.testing.assert_array_equal(result, expected)


def test_a_narrow_index_needs_no_64_bit_capability_in_vulkan():
    def write(b, task, thread, size, x):
        b.store(x, task, b.load(x, task + captured(size), mask=thread < 3) / 3)

    module = Module.decode(written("vulkan", write, [INDEX, kernel.PointerType(F32)]).code)
    assert not {Capability.Int64, Capability.Float64} & set(module.capabilities)
