"""Commands that check a call's arrays and find their bytes, ten times sooner than Python would.

They run before the function's own, and read the objects as a C extension does: a tuple as
`PyTuple_GET_ITEM`, and an array as `PyArray_DATA` and its kin. NumPy keeps that layout stable.
"""

from collections.abc import Sequence

import numpy as np

from refc.abi import commands
from refc.abi.signatures import TensorSpec

_WORD, _INT = 8, 4
_TYPE = object.__basicsize__ - _WORD  # the header of every object ends with it
_ITEMS = tuple.__basicsize__
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = (
    object.__basicsize__ + _WORD * field for field in range(7)
)
_CONTIGUOUS = 0x0001


class Prologue:
    """Adds to a function's `words` and `registers`.

    A call puts the `id` of a tuple of arrays in the register `arrays`, and begins at `start`.
    """

    def __init__(self, words: list[int], registers: list[int], refusal: int) -> None:
        self._words, self._registers, self._refusal = words, registers, refusal
        self._numbers: dict[int, int] = {}
        self.start, self.arrays = len(words), self._fresh()
        self._array, self._shape, self._spare = self._fresh(), self._fresh(), self._fresh()

    def select(self, position: int) -> None:
        """Makes this item of the tuple the array that `check` and `find` are about."""
        self._load(self._array, self.arrays, _ITEMS + _WORD * position)

    def check(self, spec: TensorSpec) -> None:
        """Makes the request `refusal` unless kernels can take the array as it is."""
        array, spare = self._array, self._spare
        self._require(self._load(spare, array, _TYPE), id(np.ndarray))
        self._require(self._load(spare, array, _DTYPE), id(spec.dtype))
        self._require(self._load(spare, array, _RANK, _INT), len(spec.shape))
        flags = self._load(spare, array, _FLAGS, _INT)
        self._compute(commands.AND, spare, flags, _CONTIGUOUS)
        self._require(spare, _CONTIGUOUS)
        self._load(self._shape, array, _SHAPE)
        for dimension, size in enumerate(spec.shape):
            if size is not None:
                self._require(self._load(spare, self._shape, _WORD * dimension), size)

    def find(self, address: int, sizes: Sequence[tuple[int, int]] = ()) -> None:
        """Fills the register of the array's address, and those of some dimensions' sizes."""
        self._load(address, self._array, _DATA)
        for dimension, register in sizes:
            self._load(register, self._load(self._shape, self._array, _SHAPE), _WORD * dimension)

    def finish(self) -> None:
        self._words += [commands.JUMP_UNLESS, self._number(0), 0]

    def _fresh(self, value: int = 0) -> int:
        self._registers.append(value)
        return len(self._registers) - 1

    def _number(self, value: int) -> int:
        if value not in self._numbers:
            self._numbers[value] = self._fresh(value)
        return self._numbers[value]

    def _compute(self, command: int, result: int, register: int, number: int) -> int:
        self._words += [command, result, register, self._number(number), self._number(0)]
        return result

    def _load(self, result: int, base: int, offset: int, width: int = _WORD) -> int:
        address = self._compute(commands.ADD, self._spare, base, offset) if offset else base
        return self._compute(commands.LOAD, result, address, width)

    def _require(self, register: int, number: int) -> None:
        is_equal = self._compute(commands.EQ, self._spare, register, number)
        self._words += [commands.ASK_UNLESS, is_equal, self._refusal]
