"""Memory, control flow, parameters and names."""

import re

import ml_dtypes
import numpy as np
import pytest

import refc
from refc.dialects.core.types import BOOL, ELEMENTS, F32, I32, lanes_type
from refc.dialects.kernel import tensor_cores, workgroup
from refc.dialects.scalar.expression import captured, constant
from tests.codegen.clike.written import Written, emulators, for_sm_90, launch, on_both

VECTORS = [
    *(("f32", 2), ("f32", 4), ("f64", 2), ("i64", 2), ("i32", 4), ("f16", 8), ("bf16", 4)),
    *(("i16", 2), ("i8", 8), ("f8E5M2", 4), ("i4", 2), ("i1", 8)),
]


def reversing_lanes():
    kernel = Written()
    b = kernel.b
    for name, lanes in VECTORS:
        source, result = kernel.pointer(name), kernel.pointer(name)
        vector = b.load(source, kernel.task * lanes, lanes)
        parts = [b.emit(b.shuffle(vector, vector, [lane])) for lane in reversed(range(lanes))]
        packed = b.insert(workgroup.Pack.build(lanes_type(lanes, ELEMENTS[name]), elements=parts))
        b.store(result, kernel.task * lanes, captured(packed.result), lanes)
    return kernel


@on_both
def test_vectors(target):
    random = np.random.default_rng(0)
    sources = [random.integers(0, 4, (3, n)).astype(ELEMENTS[name].dtype) for name, n in VECTORS]
    arguments = [array for x in sources for array in (x, np.zeros_like(x))]
    results = reversing_lanes().run(target, 3, *arguments)[1::2]
    for result, source in zip(results, sources, strict=True):
        assert result.tobytes() == source[:, ::-1].tobytes()


def test_a_vector_is_one_access_in_ptx():
    ptx = for_sm_90(reversing_lanes().code("cuda").code).ptx
    assert ptx.count("ld.global.nc") == ptx.count("st.global") == len(VECTORS)


@on_both
def test_masks_booleans_and_recast_pointers(target):
    kernel = Written()
    b, task = kernel.b, kernel.task
    flags, source, result = kernel.pointer("i1"), kernel.pointer("ui8"), kernel.pointer("i32")
    flag = b.load(flags, task)
    far = (~flag).to(task.type) * 2**40
    b.store(result, task, b.load(b.offset(source, 4, I32), task + far, mask=flag) + flag.to(I32))
    b.store(result, task + far + 3, constant(7, I32), mask=flag)
    bytes_ = np.array([2, 0, 255], np.uint8)
    results = kernel.run(target, 3, bytes_, np.arange(10, 14, dtype=np.int32), np.full(6, -1, "i4"))
    assert results[2].tolist() == [12, 0, 14, 7, -1, 7]


@on_both
def test_a_value_is_read_where_it_stands(target):
    kernel = Written()
    b, cells = kernel.b, kernel.pointer("index")
    before = b.load(cells, 0)
    b.store(cells, 0, constant(9))
    b.store(cells, 1, before)
    count = b.variable(3, "count")
    with b.loop("i", 0, count.get()):
        count.set(count.get() + 1)
    with b.while_loop(lambda: count.get() < 40):
        count.set(count.get() * 2)
    b.store(cells, 2, count.get())
    assert kernel.run(target, 1, np.array([5, 0, 0]))[0].tolist() == [9, 5, 48]


@on_both
@pytest.mark.parametrize("index_bits", [32, 64])
def test_scalars_and_awkward_names(target, index_bits):
    kernel = Written(index_bits=index_bits)
    b, i64 = kernel.b, ELEMENTS["i64"]
    result = kernel.pointer("i64", "global")
    scalars = [("index", "half"), ("i1", "new"), ("i8", "f32"), ("i32", "add_i64"), ("i64", "v0")]
    for n, (name, hint) in enumerate(scalars):
        b.store(result, n, captured(b.argument(ELEMENTS[name], hint)).to(i64) + 1)
    [values] = kernel.run(target, 1, np.zeros(5, np.int64), -3, 1, -128, -(2**31), -(2**63))
    assert (values - 1).tolist() == [-3, 1, -128, -(2**31), -(2**63)]


def through_shared_memory(has_barrier):
    """Each thread takes the value of the one before it."""
    kernel = Written(threads=40)
    b, thread = kernel.b, kernel.thread
    shared, result = kernel.shared(I32, 40), kernel.pointer("i32")
    b.store(shared, thread, (kernel.task * 40 + thread).to(I32))
    if has_barrier:
        b.insert(workgroup.Barrier.build())
    b.store(
        result, kernel.task * 40 + thread, b.load(shared, thread - (thread > 0).to(thread.type))
    )
    return kernel


NEIGHBOURS = [[0, *range(39)], [40, *range(40, 79)]]


@on_both
def test_a_barrier(target):
    [result] = through_shared_memory(True).run(target, 2, np.zeros((2, 40), np.int32))
    assert result.tolist() == NEIGHBOURS


def test_a_missing_barrier_shows_on_one_of_the_emulators():
    def is_right(device, has_barrier):
        code = through_shared_memory(has_barrier).code("cuda")
        return launch(device, code, 2, [np.zeros((2, 40), np.int32)])[0].tolist() == NEIGHBOURS

    assert [is_right(device, True) for device in emulators()] == [True, True]
    assert [is_right(device, False) for device in emulators()] == [True, False]


def one_mma(factors):
    kernel = Written(threads=64)
    b, thread = kernel.b, kernel.thread
    pointers = [kernel.pointer(name) for name in ("ui32", "ui32", "f32")]
    a, right, c = (
        [b.emit(b.load(pointer, thread * count + n)) for n in range(count)]
        for pointer, count in zip(pointers, (4, 2, 4), strict=True)
    )
    op = b.insert(tensor_cores.Mma.build(*[F32] * 4, a=a, b=right, c=c, factors=factors))
    for n, result in enumerate(op.results):
        b.store(pointers[2], thread * 4 + n, captured(result))
    return kernel


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_the_fragments_of_an_mma(dtype):
    """In the PTX ISA's figures, each register is an 8 by 8 tile that lanes hold pair by pair."""
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-9, 9, (2, 16, n)).astype(np.float32) for n in (16, 8, 8))
    a[0, 0], c[0, 0] = a[0, 0] * 2.0**-24, 0  # subnormal in f16
    a[1, 3, 5], b[1, 5] = np.inf, 1

    def fragments(x):
        warps, rows, columns = x.shape
        tiles = x.reshape(warps, rows // 8, 8, columns // 8, 4, 2)
        return np.ascontiguousarray(tiles.transpose(0, 2, 4, 3, 1, 5))

    kernel = one_mma("f16" if dtype is np.float16 else "bf16")
    factors = [fragments(x).astype(dtype) for x in (a, b.transpose(0, 2, 1))]
    expected = fragments(np.einsum("wik,wkj->wij", a, b) + c)
    np.testing.assert_array_equal(kernel.run("cuda", 1, *factors, fragments(c))[2], expected)
    assert "mma.sync.aligned.m16n8k16" in for_sm_90(kernel.code("cuda").code).ptx


def test_opencl_has_no_mma():
    with pytest.raises(refc.CompileError, match="mma cannot be emitted for this target"):
        one_mma("f16").code("opencl")


@on_both
def test_source_holds_only_what_it_uses(target):
    kernel = Written(index_bits=32)
    b, x = kernel.b, kernel.pointer("i32")
    b.store(x, kernel.task * 2 + 1, (b.load(x, kernel.task).to(BOOL)).to(I32) * 3)
    source = kernel.code(target).code.decode()
    assert re.findall(r"inline \w+ (\w+)", source) == ["mul_i32"]
    assert "buffer[task * 2 + 1] = mul_i32((i32)(buffer[task] != 0), 3);" in source
    assert "double" not in source and "fp64" not in source
