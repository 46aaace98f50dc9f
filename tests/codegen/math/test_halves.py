"""f16 and bf16 on each GPU target and generation, where the hardware does part of the work."""

import numpy as np
import pytest

import refc
from refc.dialects import kernel
from refc.dialects.core.types import ELEMENTS
from refc.dialects.scalar.expression import apply
from refc.dialects.scalar.primitives import compute
from refc.elements import raw, rounded
from refc.runtime.gpu.cuda import nvrtc
from tests.codegen.clike.written import emulators, for_sm_90
from tests.codegen.math.test_estimated import (
    HALVES,
    OPS,
    assert_within,
    f32_arguments,
    f32_bound,
    pairs_of,
)
from tests.codegen.math.test_narrow import assert_same_floats, every_value, neighbours
from tests.codegen.spirv.kernels import written
from tests.gpus import GPU_TARGETS, device_for

EXACT = {
    "add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "max": "maximum",
    "min": "minimum",
}  # fmt: skip
OLDER = ["cuda-emulator:2", "cuda-emulator:3"]  # Ampere and Turing
everywhere = pytest.mark.parametrize("where", GPU_TARGETS + OLDER)
on_halves = pytest.mark.parametrize("half", HALVES)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def results_of(where, steps, **arrays):
    """Each step is an op, its operands and the element of its result, which is named by number."""
    [size] = {x.size for x in arrays.values()}
    elements = {name: refc.elements.NAMES[x.dtype] for name, x in arrays.items()}
    elements |= {str(number): element for number, (*_, element) in enumerate(steps)}

    def listed(form, names):
        return ", ".join(form.format(x, f"tensor<{size}x{elements[str(x)]}>") for x in names)

    numbers = range(len(steps))
    lines = [f"func.func @main({listed('%{}: {}', arrays)}) -> ({listed('{1}', numbers)}) {{"]
    for n, (op, operands, _) in enumerate(steps):
        signature = f"({listed('{1}', operands)}) -> {listed('{1}', [n])}"
        name = op if "." in op else f"stablehlo.{op}"
        lines.append(f'%{n} = "{name}"({listed("%{}", operands)}) : {signature}')
    lines.append(f"return {listed('%{}', numbers)} : {listed('{1}', numbers)} }}")
    if where in OLDER:
        emulators()
    target, device = ("cuda", where) if where in OLDER else (where, device_for(where))
    module = refc.load(refc.compile_str("\n".join(lines), [target]), device)
    return module.main.results(*arrays.values())


@everywhere
@on_halves
def test_every_value_widens_and_changes_sign_exactly(half, where):
    x = every_value(ELEMENTS[half].dtype)
    steps = [("convert", "x", "f32"), ("negate", "x", half), ("abs", "x", half)]
    wide, negated, size = results_of(where, steps, x=x)
    assert_same_floats(wide, x.astype(np.float32))
    np.testing.assert_array_equal(raw(negated) >> 15, 1 - (raw(x) >> 15))
    assert_same_floats(negated, -x)
    assert_same_floats(size, abs(x))


@everywhere
@on_halves
@pytest.mark.parametrize("source", ["f32", "f64"])
def test_rounding_at_and_beside_every_tie(source, half, where):
    dtype = ELEMENTS[half].dtype
    low, high = neighbours(dtype)
    ends = [0, low[0] / 2, high[-1], 1.5 * high[-1] - low[-1] / 2, 1e-45, 3.4e38, np.inf, np.nan]
    x = np.array([*low, *(low + high) / 2, *ends], ELEMENTS[source].dtype)
    x = np.concatenate([x, np.nextafter(x, 0), np.nextafter(x, np.inf)])
    x = np.concatenate([x, -x])
    narrow, wide = results_of(where, [("convert", "x", half), ("convert", "0", "f32")], x=x)
    assert_same_floats(narrow, rounded(x, dtype))
    assert_same_floats(wide, rounded(x, dtype).astype(np.float32))


@everywhere
@on_halves
def test_arithmetic_rounds_each_step_once(half, where):
    type = ELEMENTS[half]
    x, y = pairs_of(type.dtype, 10_000)
    steps = [*((op, "xy", half) for op in EXACT.values()), ("add", "2x", half)]
    *results, unfused = results_of(where, steps, x=x, y=y)
    for primitive, result in zip(EXACT, results, strict=True):
        wide = compute(primitive, [x.astype(np.float64), y.astype(np.float64)], ELEMENTS["f64"])
        assert_same_floats(result, rounded(wide, type.dtype))
    assert_same_floats(unfused, results[2] + x)


@pytest.mark.parametrize("name", [*HALVES, "f32"])
def test_functions_keep_their_bounds_on_cuda(name):
    x = f32_arguments(5000) if name == "f32" else every_value(ELEMENTS[name].dtype)
    results = results_of("cuda", [(op, "x", name) for op in OPS.values()], x=x)
    for function, result in zip(OPS, results, strict=True):
        assert_within(f32_bound(function) if name == "f32" else 0.51, function, x, result)


@pytest.mark.parametrize(
    ("architecture", "wanted"),
    [
        ("sm_75", ["cvt.rn.f16.f32", "mul.rn.f16", "max.f32"]),
        ("sm_80", ["cvt.rn.bf16.f32", "fma.rn.bf16", "max.NaN.bf16", "min.NaN.f16"]),
        ("sm_90a", ["add.rn.bf16", "ex2.approx.ftz.f32", "rcp.approx.ftz.f32"]),
    ],
)
def test_each_generation_gets_its_own_instructions(architecture, wanted):
    def write(b, task, thread, *pointers):
        for pointer in pointers:
            x, y = b.load(pointer, 0), b.load(pointer, 1)
            for primitive in EXACT:
                x = apply(primitive, x, y)
            b.store(pointer, 0, apply("exp", x))

    code = written("cuda", write, [kernel.PointerType(ELEMENTS[half]) for half in HALVES]).code
    for_sm_90(code)  # which skips the test without NVRTC
    ptx = nvrtc.compile_source(code, architecture).ptx
    assert [name for name in wanted if name not in ptx] == [] and "div." not in ptx
