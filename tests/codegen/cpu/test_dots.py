import ctypes

import numpy as np
import pytest

from refc.abi.dots import DOTS, dots_of
from refc.abi.processors import Processor, host_extensions, host_instruction_sets, host_platform
from refc.codegen.cpu.objects import compile_text
from refc.codegen.cpu.processor import resolve_processor
from refc.codegen.cpu.toolchain import llvm_text
from refc.elements import DTYPES
from refc.runtime.cpu.native import NativeCode

SOURCE = """
@function
def kernel(task: index, _: index, x: pointer(i32), y: pointer(i32), z: pointer({})) -> None:
    store(z, 0, dot(load(z, 0, 32), load(x, 0, 32), load(y, 0, 32), "{}"))
"""


@pytest.mark.parametrize("dot", DOTS.values(), ids=DOTS)
def test_each_instruction_compiles_and_is_exact(dot):
    sums = "f32" if dot.left == "bf16" else "i32"
    processor = Processor(dot.instruction_set, host_platform().system)
    code = compile_text(processor, llvm_text(processor, SOURCE.format(sums, dot.name), "run"))
    assert b"llvm." not in code
    if dot.instruction_set in host_instruction_sets() and dot.extension in ("", *host_extensions()):
        random, types = np.random.default_rng(0), (DTYPES[dot.left], DTYPES[dot.right])
        ends = [(-9, 7) if sums == "f32" else (np.iinfo(x).min, np.iinfo(x).max) for x in types]
        x, y = (
            random.choice(own, (32, 4 // t.itemsize)).astype(t)
            for own, t in zip(ends, types, strict=True)
        )
        z, native = np.arange(32).astype(DTYPES[sums]), NativeCode(dot.instruction_set, [code])
        expected = (z + (x.astype(int) * y.astype(int)).sum(1)).astype(z.dtype)
        arguments = np.array([array.ctypes.data for array in (x, y, z)])
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(native.address("run"))(
            0, 0, arguments.ctypes.data
        )
        np.testing.assert_array_equal(z, expected)


@pytest.mark.parametrize(
    ("cpu", "features", "expected"),
    [
        ("znver4", None, "vpdpbusd.512 pmaddwd.512 vdpbf16ps"),
        ("znver4", "-avx512bf16", "vpdpbusd.512 pmaddwd.512"),
        ("avx512", None, "pmaddwd.512"),
        ("avx2", "+avxvnni", "vpdpbusd.256 pmaddwd.256"),
        ("neoverse-n1", None, "sdot"),
        ("apple-m2", None, "sdot bfdot"),
    ],
)
def test_a_processor_has_its_own_instructions(cpu, features, expected):
    assert [dot.name for dot in dots_of(resolve_processor(None, cpu, features))] == expected.split()
