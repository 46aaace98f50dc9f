"""Each primitive on each type, at its corners, has its NumPy meaning to the bit."""

import itertools
from functools import cache

import numpy as np
import pytest

from refc.codegen.cpu.arithmetic import INSTRUCTIONS
from refc.dialects.core.types import BOOL, ELEMENTS, INDEX, integer_type
from refc.dialects.scalar.expression import captured, constant
from refc.dialects.scalar.primitives import PRIMITIVES, compute, result_of
from tests.codegen.clike.written import Written, assert_same_bits, for_sm_90, on_both

NAMES = ["i1", "i8", "i16", "i32", "i64", "ui8", "ui16", "ui32", "ui64", "f32", "f64"]
TYPES = [ELEMENTS[name] for name in NAMES]
CASES = [*((name, 64) for name in NAMES), ("index", 64), ("index", 32)]


def corners(element):
    if element is BOOL:
        return np.array([False, True])
    if element.is_integer:
        (least, greatest), bits = element.limits, element.bits
        near = [0, -1, least, greatest, 3, bits, 1, 2, -2, -7, least + 1, bits - 1, bits + 1]
        halfway = [2**24 + 1, 2**53 + 1, 2**62 + 2**38 + 1, 2**63 + 2**39 + 1, 2**32 + 1, 0xB505]
        unsigned = [value % 2**bits for value in near + halfway]
        return np.array(unsigned, f"u{element.bytes}").view(element.dtype)
    info = np.finfo(element.dtype)
    limits = np.array([2.0**n for n in (7, 8, 15, 16, 31, 32, 63, 64)], element.dtype)
    first = [np.nan, -0.0, -np.inf, info.smallest_subnormal, -0.1, info.max]
    others = [
        0,
        np.inf,
        info.tiny,
        0.5,
        1.5,
        2.5,
        3,
        1 + info.eps,
        1 - info.eps,
        1 / info.eps - 0.5,
    ]
    sizes = np.array([*others, 1e-40, *limits, *np.nextafter(limits, 0)], element.dtype)
    return np.concatenate([np.array(first, element.dtype), sizes, -sizes])


@cache
def every_primitive(name, index_bits):
    """A kernel, its arguments, and for each output its description, place and right value."""
    element = ELEMENTS[name]
    held = integer_type(index_bits) if element is INDEX else element
    values, kernel = corners(held), Written(index_bits=index_bits)
    b, task = kernel.b, kernel.task
    x, y = (np.array(side) for side in zip(*itertools.product(values, repeat=2), strict=True))
    with np.errstate(all="ignore"):
        z = -(x * y) if held.is_float else y  # a fused fma gives the product's error
    operands = [
        (b.emit(b.load(kernel.pointer(held), task).to(element)), array) for array in (x, y, z)
    ]
    constants = [(b.emit(constant(value, element)), value) for value in values[:6]]
    pointers = {type: kernel.pointer(type, "result") for type in TYPES}
    expected = {type: [] for type in TYPES}

    def add(primitive, inputs, type):
        symbols, arrays = zip(*inputs, strict=True)
        kept = held if type is INDEX else type
        value = captured(b.arithmetic(primitive, list(symbols), type))
        b.store(pointers[kept], task + len(expected[kept]) * x.size, value.to(kept))
        right = np.broadcast_to(compute(primitive, arrays, kept), x.shape)
        expected[kept].append(((primitive, kept, [a for a in arrays if not a.ndim]), right))
        return b.emit(value), right

    for primitive in INSTRUCTIONS:
        arity, type = PRIMITIVES[primitive].arity, result_of(primitive, element)
        if held.kind not in PRIMITIVES[primitive].ops or (primitive == "rem" and held.is_float):
            continue
        add(primitive, operands[:arity], type)
        if arity == 2 and primitive not in ("eq", "ne", "le", "gt", "ge", "copysign"):
            for fixed in constants:
                add(primitive, [operands[0], fixed], type)
            add(primitive, [constants[-1], operands[1]], type)
    is_less = add("lt", operands[:2], BOOL)
    chosen = add("select", [is_less, constants[0], constants[-1]], element)
    add("xor" if element is BOOL else "sub", [chosen, operands[0]], element)
    for type in (type for type in TYPES if type is not element):
        add("convert", operands[:1], type)
        if type.bytes == held.bytes and BOOL not in (type, held) and element is not INDEX:
            add("bitcast", operands[:1], type)
    outputs = [np.zeros((len(expected[type]), x.size), type.dtype) for type in TYPES]
    return kernel, [x, y, z, *outputs], list(expected.values())


@on_both
@pytest.mark.parametrize(("name", "index_bits"), CASES)
def test_every_primitive(name, index_bits, target):
    kernel, arguments, expected = every_primitive(name, index_bits)
    results = kernel.run(target, arguments[0].size, *arguments)[3:]
    for rows, wanted in zip(results, expected, strict=True):
        for row, (what, right) in zip(rows, wanted, strict=True):
            assert_same_bits(row, right, what)


@pytest.mark.parametrize(("name", "index_bits"), CASES)
def test_every_primitive_compiles_for_sm_90(name, index_bits):
    compiled = for_sm_90(every_primitive(name, index_bits)[0].code("cuda").code)
    assert compiled.cubin.startswith(b"\x7fELF")
    assert ".ftz" not in compiled.ptx and ".approx" not in compiled.ptx


def product_and_sum():
    kernel = Written()
    x, result = kernel.pointer("f32"), kernel.pointer("f32")
    kernel.b.store(result, 0, kernel.b.load(x, 0) * kernel.b.load(x, 1) + kernel.b.load(x, 2))
    return kernel


@on_both
def test_a_product_and_a_sum_are_not_fused(target):
    x = np.array([1 + 2**-23, 1 - 2**-23, -1], np.float32)
    assert product_and_sum().run(target, 1, x, np.ones(1, np.float32))[1] == 0


def test_nor_may_ptxas_fuse_them():
    ptx = for_sm_90(product_and_sum().code("cuda").code).ptx
    assert "mul.rn.f32" in ptx and "add.rn.f32" in ptx


@on_both
def test_small_literals_compute_in_64_bits(target):
    kernel = Written()
    b, result = kernel.b, kernel.pointer("index")
    chosen = b.arithmetic(
        "select", list(map(b.emit, [kernel.task < 1, *[constant(2**30)] * 2])), INDEX
    )
    b.store(result, 0, captured(chosen) * 2**30)
    assert kernel.run(target, 1, np.zeros(1, np.int64))[0] == 2**60
