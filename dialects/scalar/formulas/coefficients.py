"""This module loads the constants and the fitted polynomials of `coefficients.toml`."""

import tomllib
from fractions import Fraction
from importlib.resources import files

from refc.dialects.scalar.expression import Scalar
from refc.dialects.scalar.formulas.floats import polynomial

_TABLES = tomllib.loads((files(__package__) / "coefficients.toml").read_text("utf-8"))

PI, LN2, DIGAMMA_ROOT, LOG2_ERFC_1 = (
    Fraction(_TABLES["constants"][name]) for name in ("pi", "ln2", "digamma_root", "log2_erfc_1")
)
BERNOULLI = {int(order): Fraction(number) for order, number in _TABLES["bernoulli"].items()}


def fitted(name: str, t: Scalar) -> Scalar:
    """Evaluates the polynomial of that name, in its version for the type of `t`."""
    table = _TABLES[name][str(t.type)]
    return polynomial(t - table["centre"] if table["centre"] else t, table["coefficients"])
