import warnings

import jax
import pytest

import refc


@pytest.fixture
def enabled():
    """A fall back is an error, unless the test expects it."""
    with warnings.catch_warnings(), refc.enable_for_jax() as enabled:
        warnings.simplefilter("error", refc.FallbackWarning)
        yield enabled


@pytest.fixture(params=["refc.jit", "refc.jit on reference", "enabled"])
def jit(request):
    if request.param == "enabled":
        request.getfixturevalue("enabled")
        return jax.jit
    return refc.jit(target="reference" if "reference" in request.param else "cpu")
