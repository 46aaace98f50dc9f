"""Stretches of float arithmetic stay exact on a device that flushes, wherever a value is tiny."""

import numpy as np
import pytest

from refc.dialects.core.types import ELEMENTS
from refc.dialects.scalar.evaluation import evaluate
from refc.dialects.scalar.expression import Accumulator, apply, constant, select
from refc.runtime.gpu.exact.legalize import fit
from refc.spirv.module import F32, F64, Module
from tests.codegen.spirv.kernels import assert_valid, mapped, opened
from tests.codegen.spirv.test_primitives import FLOATS, assert_same, operands


def random_formula(seed):
    def formula(x, y):
        random, info = np.random.default_rng(seed), np.finfo(x.type.dtype)
        sizes = [0, 1, -1, 2.0**-10, -(2.0**-11), info.tiny**0.5, info.tiny / 4, info.max**0.5]
        values = [x, y]
        for _ in range(6):
            a, b = values[-1], values[random.integers(len(values))]
            if random.random() < 0.4:
                b = constant(float(random.choice(sizes)), x.type)
            primitive = str(random.choice(["add", "sub", "mul", "mul", "div", "max", "lt"]))
            values.append(select(a < b, -a, b) if primitive == "lt" else apply(primitive, a, b))
        return values[-1]

    return formula


@pytest.mark.parametrize("name", FLOATS)
def test_random_formulas(name, monkeypatch):
    device, type = opened("vulkan"), ELEMENTS[name]
    monkeypatch.setattr(device, "floats", device.floats._replace(flushed=(F32, F64)))

    def fit_and_validate(module: Module, floats):
        fit(module, floats)
        assert_valid("vulkan", module.encode())

    monkeypatch.setattr("refc.runtime.gpu.vulkan.device.fit", fit_and_validate)
    x, y, _ = operands(type, 2000)
    formulas, leaves = (
        list(map(random_formula, range(76, 96))),
        [Accumulator(type, (), n) for n in (0, 1)],
    )
    results = mapped("vulkan", [(formula, type) for formula in formulas], x, y)
    for seed, (formula, result) in enumerate(zip(formulas, results, strict=True)):
        [expected] = evaluate([formula(*leaves)], dict(zip(leaves, (x, y), strict=True)))
        assert_same(result, np.broadcast_to(expected, x.shape), f"formula {seed}", [x, y])
