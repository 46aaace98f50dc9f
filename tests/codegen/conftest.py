import pytest

from refc.codegen.cpu import processors


@pytest.fixture(params=processors.host_instruction_sets())
def instruction_set(request):
    """Each that this machine runs, so an AVX-512 machine tests the AVX2 build too."""
    return request.param
