"""`kernel.atomic` and `kernel.exchange`, on every target that has them."""

from functools import reduce

import numpy as np
import pytest

import refc
from refc.codegen.gpu.needs import needs_of
from refc.codegen.gpu.target import emitter_of
from refc.dialects.core.types import ELEMENTS, I32
from refc.dialects.kernel import workgroup
from refc.dialects.scalar.expression import captured, constant
from refc.dialects.scalar.primitives import compute
from tests.codegen.clike.written import Written
from tests.gpus import GPU_TARGETS
from tests.support import random_array

THREADS, TASKS, BINS = 64, 5, 4


def atomic_totals(element):
    """Each primitive's totals by thread number modulo `BINS`: of all tasks, and of each task."""
    kernel = Written(threads=THREADS)
    b, task, thread, slots = kernel.b, kernel.task, kernel.thread, len(workgroup.ATOMICS) * BINS
    source, first, of_all, of_each = (kernel.pointer(element) for _ in range(4))
    shared = kernel.shared(element, slots)
    with b.when(thread < slots):
        b.store(shared, thread, b.load(first, thread))
    b.insert(workgroup.Barrier.build())
    for n, primitive in enumerate(workgroup.ATOMICS):
        value = b.emit(b.load(source, (n * TASKS + task) * THREADS + thread))
        fields = {"offset": b.emit(n * BINS + thread % BINS), "primitive": primitive}
        for pointer in (of_all, shared):
            b.insert(workgroup.Atomic.build(pointer=pointer, value=value, **fields))
    b.insert(workgroup.Barrier.build())
    with b.when(thread < slots):
        b.store(of_each, task * slots + thread, b.load(shared, thread))
    return kernel


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", ["i32", "ui32"])
def test_atomics(name, target):
    element, random, count = ELEMENTS[name], np.random.default_rng(0), len(workgroup.ATOMICS)
    values = random.integers(0, 2**32, (count, TASKS, THREADS), np.uint32).view(element.dtype)
    one_bit = 1 << random.integers(0, 32, (TASKS, THREADS), np.uint32)
    values[workgroup.ATOMICS.index("or")], values[workgroup.ATOMICS.index("and")] = (
        one_bit,
        ~one_bit,
    )
    first = random.integers(0, 2**32, (count, BINS), np.uint32).view(element.dtype)
    blank = np.zeros((TASKS, count, BINS), element.dtype)
    *_, of_all, of_each = atomic_totals(element).run(target, TASKS, values, first, first, blank)
    for n, primitive in enumerate(workgroup.ATOMICS):

        def total(terms, n=n, primitive=primitive):
            rows = terms.reshape(-1, BINS)
            return reduce(lambda x, y: compute(primitive, [x, y], element), rows, first[n])

        np.testing.assert_array_equal(of_all[n], total(values[n]), primitive)
        np.testing.assert_array_equal(of_each[:, n], list(map(total, values[n])), primitive)


def exchanging(element, threads, distances):
    kernel = Written(threads=threads)
    b, source, result = kernel.b, kernel.pointer(element), kernel.pointer(element)
    own = b.emit(b.load(source, kernel.thread))
    for n, distance in enumerate(distances):
        op = workgroup.Exchange.build(element, value=own, distance=b.emit(constant(distance, I32)))
        b.store(result, n * threads + kernel.thread, captured(b.insert(op).result))
    return kernel


@pytest.mark.parametrize("target", ["vulkan", "cuda"])
@pytest.mark.parametrize(("name", "threads"), [("f32", 64), ("i32", 128), ("ui32", 256)])
def test_exchanges(name, threads, target):
    element, distances = ELEMENTS[name], range(emitter_of(target).VARIANTS[0].subgroup)
    x = random_array(np.random.default_rng(0), [threads], element.dtype)
    kernel = exchanging(element, threads, distances)
    _, result = kernel.run(target, 1, x, np.zeros((len(distances), threads), x.dtype))
    np.testing.assert_array_equal(result, [x[np.arange(threads) ^ d] for d in distances])
    assert "subgroups" in needs_of(kernel.b.module.functions["kernel"])["features"]


@pytest.mark.parametrize(
    ("target", "cause"), [("vulkan", "is subgroups of 64"), ("opencl-spirv", "needs subgroups")]
)
def test_an_exchange_that_no_device_is_sure_to_run_is_refused(target, cause):
    with pytest.raises(refc.CompileError, match=cause):
        exchanging(I32, 32, [1]).code(target)
