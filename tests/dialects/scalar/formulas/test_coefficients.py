"""The checked-in coefficients are what the script gives, and are as accurate as they claim."""

import re
from pathlib import Path

import mpmath
import numpy as np
import pytest

from refc.dialects.scalar.formulas import coefficients
from scripts import fit_polynomials

TEXT = Path(coefficients.__file__).read_text()


def test_the_script_regenerates_the_file():
    assert fit_polynomials.source() == TEXT


@pytest.mark.parametrize("fit", fit_polynomials.FITS, ids=lambda fit: fit.name)
@mpmath.workdps(40)
def test_the_stated_error_holds_between_the_samples(fit):
    stated = float(re.search(rf"Error: (\S+)\.\n{fit.name} =", TEXT)[1])
    polynomial = getattr(coefficients, fit.name)
    type = np.float32 if fit.name.endswith("F32") else np.float64
    highest_first = [float(type(x)) for x in reversed(polynomial.coefficients)]
    for t in map(mpmath.mpf, np.random.default_rng(0).uniform(fit.low, fit.high, 20)):
        error = mpmath.polyval(highest_first, t - polynomial.centre) - fit.function(t)
        assert abs(error) <= 1.1 * stated
