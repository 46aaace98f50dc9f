import numpy as np
import pytest

from refc.cli.run import as_npy
from refc.cli.values import read_value, spell_value
from refc.elements import DTYPES, bits_of
from refc.errors import ArgumentError
from tests.support import run


def sample(dtype):
    """Random bits, but no NaN, whose payload text does not keep."""
    random = np.random.default_rng(0)
    octets = random.integers(2 ** min(bits_of(dtype), 8), size=300 * dtype.itemsize, dtype="u1")
    x = octets.view(dtype)
    with np.errstate(invalid="ignore"):
        return x[x == x][:200].reshape(2, -1)


@pytest.mark.parametrize("name", DTYPES)
def test_every_type_reads_back(name, tmp_path):
    x = sample(DTYPES[name])
    spelled = read_value(spell_value(x))
    assert (spelled.dtype, spelled.shape, spelled.tobytes()) == (x.dtype, x.shape, x.tobytes())

    type = f"tensor<2x100x{name}>"
    identity = f"func.func @main(%x: {type}) -> {type} {{ return %x : {type} }}"
    (tmp_path / "ours.npy").write_bytes(as_npy(x))
    np.save(tmp_path / "numpy.npy", x)
    for path in tmp_path.iterdir():
        [loaded] = run(identity, read_value(f"@{path}"), target="reference")
        assert (loaded.dtype, loaded.tobytes()) == (x.dtype, x.tobytes())


def test_complex_numbers_have_two_spellings():
    assert read_value("3xcomplex<f64>=(1, 2) -3j 4").tolist() == [1 + 2j, -3j, 4]


@pytest.mark.parametrize("text", ["i4=8", "ui2=-1", "i8=128", "complex<f32>=(1,", "f8=1", "i1=2"])
def test_bad_values_are_refused(text):
    with pytest.raises(ArgumentError):
        read_value(text)
