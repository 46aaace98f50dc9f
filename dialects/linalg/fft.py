"""This module defines the Fourier transform along one dimension, and its roots of unity."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT
from refc.dialects.core.op import Operand, Operands, Property, Value
from refc.dialects.core.types import F32, F64, element_of, tensor_type, type_of
from refc.dialects.upstream.tensor import Sized, dynamic_sizes
from refc.elements import Array

MAX_LENGTH = 2**16  # A kernel holds whole transforms in scratch, so a longer one is split.


def roots_of_unity(turns: Array, whole: int) -> Array:
    """Returns exp(2 pi i turns / whole). Quarter turns are exact, so the angles stay small."""
    quarters, rest = np.divmod(8 * (turns % whole) + whole, 2 * whole)
    angles = (rest - whole) * (np.pi / (4 * whole))
    return np.asarray(np.exp(1j * angles) * np.array([1, 1j, -1, -1j])[quarters % 4])


def twiddle_table(length: int) -> Array:
    """Returns the `roots` of a transform: row k has the two parts of exp(-2 pi i k / length)."""
    return roots_of_unity(-np.arange(length), length).view(np.float64).reshape(length, 2)


class Fft(Sized):
    """Transforms along `dimension`. A complex tensor is given as its real and imaginary parts.

    From a real signal it gives the half of the spectrum that is not redundant. To a real signal
    it takes that half, and is the inverse transform, which does not divide. A shorter operand
    is padded with zeros, and a shorter result holds the first terms.
    """

    name = "linalg_ext.fft"
    result_count = None
    roots = Operand()
    ins = Operands()
    dimension = Property(INT, "dimension")

    @property
    def length(self) -> int:
        return type_of(self.roots).static_shape[0]

    @property
    def takes_real(self) -> bool:
        return len(self.ins) == 1

    @property
    def gives_real(self) -> bool:
        return len(self.results) == 1

    @property
    def given(self) -> int:
        """The operands' size along the dimension."""
        return type_of(self.ins[0]).shape[self.dimension] or 0

    @property
    def kept(self) -> int:
        """The results' size along the dimension."""
        return self.type.shape[self.dimension] or 0

    def dynamic_sizes(self, position: int) -> Sequence[Value]:
        return dynamic_sizes(self.ins[0])

    def check(self) -> None:
        counts = len(self.ins), len(self.results)
        self.require(counts in ((2, 2), (1, 2), (2, 1)), "one side has two parts, or both have")
        alike = len({x.type for x in self.ins}) == len(set(self.result_types)) == 1
        self.require(alike, "the parts of a tensor have one type")
        part, table = self.element_type, type_of(self.roots)
        self.require(part in (F32, F64) and element_of(self.ins[0]) is part, "all are f32 or f64")
        is_table = table.is_static and table.shape[1:] == (2,) and table.element is part
        self.require(is_table, "each of its roots has two parts")
        self.require(1 < self.length <= MAX_LENGTH, f"it has 2 to {MAX_LENGTH} roots")
        shape, d = type_of(self.ins[0]).shape, self.dimension
        self.require(0 <= d < min(len(shape), self.type.rank), "the dimension is in range")
        gives = tensor_type((*shape[:d], self.kept, *shape[d + 1 :]), part)
        self.require(self.type == gives, "the other dimensions are kept")
        half = self.length // 2 + 1
        fits = 0 < self.given <= (half if self.gives_real else self.length)
        fits &= 0 < self.kept <= (half if self.takes_real else self.length)
        self.require(fits, "the sizes along the dimension are static, and within the transform's")

    def evaluate(self, env: Interpreter) -> Any:
        is_right = np.allclose(env[self.roots], twiddle_table(self.length), rtol=0, atol=1e-6)
        self.require(is_right, "its roots are the roots of unity")
        real, imag = env[self.ins[0]], 0 if self.takes_real else env[self.ins[1]]
        x = np.empty(real.shape, np.complex128)
        x.real, x.imag = real, imag
        y: Array
        if self.gives_real:
            y = np.fft.irfft(x, self.length, self.dimension, norm="forward")
        else:
            y = np.fft.fft(x, self.length, self.dimension)
        y = y.take(range(self.kept), self.dimension)
        return [x.astype(self.element_type.dtype) for x in (y.real, y.imag)[: len(self.results)]]
