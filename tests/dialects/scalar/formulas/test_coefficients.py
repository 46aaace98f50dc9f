"""The checked-in coefficients are what the script gives, and are as accurate as they claim."""

import tomllib
from pathlib import Path

import mpmath
import numpy as np
import pytest

from refc.dialects.scalar.formulas import coefficients
from refc.elements import DTYPES
from scripts import fit_polynomials

TEXT = Path(coefficients.__file__).with_suffix(".toml").read_text()


def test_the_script_regenerates_the_file():
    assert fit_polynomials.source() == TEXT


@pytest.mark.parametrize("fit", fit_polynomials.FITS, ids=lambda fit: fit.name)
@mpmath.workdps(40)
def test_the_stated_error_holds_between_the_samples(fit):
    name, type = fit.name.split(".")
    table = tomllib.loads(TEXT)[name][type]
    highest_first = np.array(table["coefficients"][::-1], DTYPES[type]).tolist()
    assert len(highest_first) == table["degree"] + 1
    for t in map(mpmath.mpf, np.random.default_rng(0).uniform(fit.low, fit.high, 20)):
        error = mpmath.polyval(highest_first, t - table["centre"]) - fit.function(t)
        assert abs(error) <= 1.1 * table["error"]
