from fractions import Fraction

import numpy as np

from refc.dialects.scalar.fused import fused_multiply_add


def test_rounds_once_however_much_cancels():
    random = np.random.default_rng(0)
    x, y = random.standard_normal((2, 400)) * 2.0 ** random.integers(-400, 400, (2, 400))
    z = -x * y * np.tile([1, 1 + 2.0**-50, 2.0**53, 2.0**-53], 100)
    exact = [Fraction(a) * Fraction(b) + Fraction(c) for a, b, c in zip(x, y, z, strict=True)]
    with np.errstate(all="ignore"):
        assert fused_multiply_add(x, y, z).tolist() == list(map(float, exact))


def test_a_product_may_leave_the_range():
    cases = [
        (2.0**1023, 2, -(2.0**1023)),
        (1e300, 1e300, -np.inf),
        (1e-300, 1e-300, 1),
        (np.inf, 1, 1),
    ]
    with np.errstate(all="ignore"):
        assert fused_multiply_add(*np.array(cases).T).tolist() == [2.0**1023, -np.inf, 1, np.inf]
