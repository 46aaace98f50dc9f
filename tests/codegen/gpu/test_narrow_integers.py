"""Chains of arithmetic on 8 and 16 bits, in which a driver's compiler looks for idioms."""

import re

import numpy as np
import pytest

from refc.dialects import kernel
from refc.dialects.core.types import ELEMENTS, F32, I64
from refc.dialects.scalar.evaluation import evaluate
from refc.dialects.scalar.expression import Accumulator, apply, constant
from refc.runtime.gpu.vulkan.workarounds import hide_idioms
from tests.codegen.clike.written import for_sm_90
from tests.codegen.spirv.kernels import assert_valid, mapped, opened, written
from tests.gpus import GPU_TARGETS

U8, U16, U32, I8, I16 = (ELEMENTS[name] for name in ("ui8", "ui16", "ui32", "i8", "i16"))
SHIFTS = ["shift_left", "shift_right_logical", "shift_right_arithmetic"]
IDIOMS = {
    "swap": lambda x, y: x >> 8 | x << 8,
    "swap by xor": lambda x, y: x >> 8 ^ x << 8,
    "swap of bytes": lambda x, y: ((x >> 8).to(U8).to(U32) | x.to(U8).to(U32) << 8).to(U16),
    "negated byte": lambda x, y: ((-x.to(I8)) >> 4).to(U16),
    "byte times -1": lambda x, y: ((x.to(I8) * -1) >> 4).to(U16),
    "size of a byte": lambda x, y: (abs(x.to(I8)).to(U32) >> 4).to(U16),
    "negated": lambda x, y: ((-x.to(I16)).to(U32) >> 4).to(U16),
    "negated in 32 bits": lambda x, y: ((-x.to(U32)).to(I16) >> 4).to(U16),
    "byte negated in 32 bits": lambda x, y: ((-x.to(U32)).to(I8) >> 4).to(U16),
    "negated, as a float": lambda x, y: (-x.to(I8)).to(F32).to(I16).to(U16),
    "negated, and compared": lambda x, y: apply("max", -x.to(I16), y.to(I16)).to(U16),
    "divided by -1": lambda x, y: (x.to(I16) // -1 >> 4).to(U16),
    "complemented, plus 1": lambda x, y: (~x.to(I16) + 1 >> 4).to(U16),
    "less 1, complemented": lambda x, y: (~(x.to(I16) - 1) >> 4).to(U16),
    "greater, and tested": lambda x, y: apply("max", y - y, x).eq(0).to(U16),
    "swap in 64 bits": lambda x, y: (x.to(I64) >> 8 | (x.to(I64) & 255) << 8).to(U16),
    "signed size": lambda x, y: (abs(x.to(I16)) >> 4).to(U16),
    "size": lambda x, y: (abs(x.to(I16)).to(U32) >> 4).to(U16),
}


def random_formula(seed):
    def formula(x, y):
        random, values = np.random.default_rng(seed), [x, y]
        for _ in range(6):
            type = [U8, U16, U16, I8, I16][random.integers(5)]
            others = ["or", "and", "xor", "add", "sub", "mul", "max", "min", "div", "rem"]
            if (
                primitive := str(random.choice(SHIFTS + others))
            ) in SHIFTS or random.random() < 0.2:
                other = constant(random.choice([1, 4, 7, 8]), type)
            else:
                other = values[random.integers(len(values))].to(type)
            values.append(apply(primitive, values[-1].to(type), other))
        return values[-1].to(U16)

    return formula


def wrong_among(formulas, target):
    x = np.arange(2**16, dtype=np.uint16)
    known = {Accumulator(U16, (), n): v for n, v in enumerate([x, x * np.uint16(40503) >> 3])}
    results = mapped(target, [(formula, U16) for formula in formulas.values()], *known.values())
    expected = evaluate([formula(*known) for formula in formulas.values()], known)
    return [
        name
        for name, *pair in zip(formulas, results, expected, strict=True)
        if np.any(np.not_equal(*pair))
    ]


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_idioms(target):
    assert [x for item in IDIOMS.items() for x in wrong_among(dict([item]), target)] == []


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_random_chains(target):
    assert wrong_among({seed: random_formula(seed) for seed in range(60, 80)}, target) == []


def test_hiding_them_from_vulkan_changes_no_result(monkeypatch):
    hidden = []

    def hide_and_validate(module):
        hide_idioms(module)
        assert_valid("vulkan", module.encode())
        hidden.extend(module.names().values())

    monkeypatch.setattr(opened("vulkan").hardware, "is_nvidia", True)
    monkeypatch.setattr("refc.runtime.gpu.vulkan.device.hide_idioms", hide_and_validate)
    assert wrong_among(IDIOMS, "vulkan") == [] and "hidden_u8" in hidden


def test_ptxas_gets_no_negation_or_extreme_of_16_bits():
    def write(b, task, thread, x):
        for n, formula in enumerate(IDIOMS.values()):
            b.store(x, 2 * n, formula(b.load(x, 2 * n), b.load(x, 2 * n + 1)))

    ptx = for_sm_90(written("cuda", write, [kernel.PointerType(U16)]).code).ptx
    assert "neg.s32" in ptx and not re.search(r"(neg|abs|min|max)\.[su]16", ptx)
