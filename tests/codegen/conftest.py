import pytest

from refc.abi import processors


@pytest.fixture(params=processors.host_instruction_sets()[:2])
def instruction_set(request):
    """The best two that this machine runs, so an AVX-512 machine tests the AVX2 build too."""
    return request.param
