"""This module defines the language in which the routines on small matrices are written.

A routine is a Python function on the arrays of one problem. Running it under a `Tracer` records
what it does, either as the loops of a kernel or unrolled into scalar expressions:

    for i in t.range(0, n):
        with t.when(x[i] < 0):
            x[i] = -x[i]

An index is made of loop counters and constants alone, and never of data. So a tracer can run many
problems in lockstep, one in each lane of a vector, with `when` as a mask.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Protocol

from refc.dialects.core.types import ElementType
from refc.dialects.scalar.expression import Index, Operand, Scalar, as_scalar, complex_of, linear
from refc.dialects.scalar.formulas.complex_arithmetic import conj

Position = Index | int


class Storage(Protocol):
    """Holds the real numbers of one array. A complex element takes two neighbouring places."""

    def load(self, address: Index) -> Scalar: ...

    def store(self, address: Index, value: Scalar) -> None: ...


@dataclass(frozen=True)
class View:
    """A strided array that can be assigned. Its other views share its storage, as in NumPy."""

    storage: Storage
    type: ElementType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    is_conjugated: bool = False

    @staticmethod
    def of(storage: Storage, type: ElementType, shape: Sequence[int], gap: int = 0) -> View:
        """Returns a view in row-major order, with `gap` unused places after a matrix's rows."""
        strides = [places(type, shape[d + 1 :]) for d in range(len(shape))]
        strides[:-1] = (stride + gap for stride in strides[:-1])
        return View(storage, type, tuple(shape), tuple(strides))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Position | tuple[Position, ...]) -> Scalar:
        address = self._address(index)
        value = self.storage.load(address)
        if self.type.is_complex:
            value = complex_of(value, self.storage.load(address + 1))
        return conj(value) if self.is_conjugated else value

    def __setitem__(self, index: Position | tuple[Position, ...], given: Operand) -> None:
        address, value = self._address(index), as_scalar(given, self.type).to(self.type)
        value = conj(value) if self.is_conjugated else value
        self.storage.store(address, value.real)
        if self.type.is_complex:
            self.storage.store(address + 1, value.imag)

    def _address(self, index: Position | tuple[Position, ...]) -> Index:
        indices = index if isinstance(index, tuple) else (index,)
        return linear(zip(map(as_scalar, indices), self.strides, strict=True), self.offset)

    @property
    def value(self) -> Scalar:
        """The one element of a variable, which is a view with no dimensions."""
        return self[()]

    def set(self, value: Operand) -> None:
        self[()] = value

    @property
    def transposed(self) -> View:
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    @property
    def adjoint(self) -> View:
        return replace(self.transposed, is_conjugated=not self.is_conjugated)

    def flipped(self, *dimensions: int) -> View:
        offset = self.offset + sum((self.shape[d] - 1) * self.strides[d] for d in dimensions)
        strides = tuple(-x if d in dimensions else x for d, x in enumerate(self.strides))
        return replace(self, strides=strides, offset=offset)

    @property
    def without_first_row(self) -> View:
        shape = (len(self) - 1, *self.shape[1:])
        return replace(self, shape=shape, offset=self.offset + self.strides[0])


def places(type: ElementType, shape: Sequence[int]) -> int:
    """Returns how many real numbers an array holds."""
    return math.prod(shape) * (2 if type.is_complex else 1)


class Tracer(ABC):
    """Records a routine. Its loops are generators, which run a `for` body once or for each step."""

    @abstractmethod
    def array(self, name: str, type: ElementType, *shape: int) -> View:
        """Returns a vector or a matrix, whose elements must be written before they are read."""

    @abstractmethod
    def registers(self, name: str, initial: Sequence[Scalar]) -> Storage:
        """Returns storage that starts with these values, and is only addressed by constants."""

    @abstractmethod
    def range(self, start: Position, stop: Position) -> Iterator[Index]: ...

    @abstractmethod
    def when(self, condition: Scalar) -> AbstractContextManager[None]:
        """Opens a block whose assignments take effect only where `condition` holds."""

    @abstractmethod
    def until(self, is_done: Callable[[], Scalar], limit: int) -> AbstractContextManager[None]:
        """Opens a block that repeats while some problem is not done, but at most `limit` times.

        The block is not masked, so it must leave a problem that is done as it is.
        """

    def variable(self, name: str, initial: Scalar) -> View:
        parts = [initial.real, initial.imag] if initial.type.is_complex else [initial]
        return View.of(self.registers(name, parts), initial.type, ())

    def backwards(self, start: Position, stop: Position) -> Iterator[Index]:
        """Counts through the same numbers as `range`, from the last to the first."""
        for n in self.range(start, stop):
            yield start + stop - 1 - n

    def indices(self, x: View) -> Iterator[tuple[Index, ...]]:
        """Counts through the indices of a vector or a matrix."""
        for i in self.range(0, len(x)):
            if len(x.shape) == 1:
                yield (i,)
            else:
                yield from ((i, j) for j in self.range(0, x.shape[1]))
