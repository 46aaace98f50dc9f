"""This module defines `fft`, the discrete Fourier transform of one to three dimensions."""

from typing import Any

import numpy as np

from refc.dialects.core.constraints import require_shape, shape_of
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INTS
from refc.dialects.core.op import Op, Operand, Property
from refc.dialects.core.types import compatible, element_of
from refc.dialects.stablehlo.attributes import enumeration

FFT_TYPE = enumeration("fft_type", "FFT", "IFFT", "RFFT", "IRFFT")

# These are the operand's and the result's.
_KINDS = {"FFT": "cc", "IFFT": "cc", "RFFT": "fc", "IRFFT": "cf"}


class Fft(Op):
    """IRFFT ignores the imaginary parts that the spectrum of a real signal cannot have."""

    name = "stablehlo.fft"
    has_short_form = False
    operand = Operand()
    fft_type = Property(FFT_TYPE, "type")
    fft_length = Property(INTS, "length")
    # This changes only how the op is lowered.
    by_butterflies = Property(FLAG, default=False, key="refc.butterflies")

    @property
    def lengths(self) -> tuple[int, ...]:
        """Returns the lengths. Only real tensors must follow `fft_length`, so static sizes win."""
        if "R" in self.fft_type:
            return self.fft_length
        sizes = shape_of(self.operand)[-len(self.fft_length) :]
        return tuple(
            n if size is None else size for size, n in zip(sizes, self.fft_length, strict=True)
        )

    @property
    def halved(self) -> tuple[int, ...]:
        """Returns the sizes of a real signal's spectrum, without its redundant half."""
        *leading, last = self.lengths
        return *leading, last and last // 2 + 1

    @property
    def operand_sizes(self) -> tuple[int, ...]:
        return self.halved if self.fft_type == "IRFFT" else self.lengths

    @property
    def result_sizes(self) -> tuple[int, ...]:
        return self.halved if self.fft_type == "RFFT" else self.lengths

    def check(self) -> None:
        shape, count = shape_of(self.operand), len(self.fft_length)
        self.require(1 <= count <= 3, "(C3) it transforms 1 to 3 dimensions")
        self.require(count <= len(shape), "(C1) the operand has those dimensions")
        self.require(min(self.fft_length) >= 0, "no length is negative")
        takes, gives = element_of(self.operand), self.element_type
        suit = takes.kind + gives.kind == _KINDS[self.fft_type] and takes.part is gives.part
        self.require(suit, f"(C2) the element types suit {self.fft_type}")
        number = "C4" if self.fft_type == "RFFT" else "C5"
        fits = compatible(shape[-count:], self.operand_sizes)
        self.require(fits, f"({number}) the operand's shape ends in {list(self.operand_sizes)}")
        require_shape(self, shape[:-count] + self.result_sizes, "C5")

    def evaluate(self, env: Interpreter) -> Any:
        x, axes = env[self.operand], range(-len(self.fft_length), 0)
        env.require_equal(self, x.shape[axes.start :], self.operand_sizes)
        if x.size == 0:
            return np.zeros(x.shape[: axes.start] + self.result_sizes, self.element_type.dtype)
        transform = getattr(np.fft, f"{self.fft_type.lower()}n")
        wide = x.astype(np.promote_types(x.dtype, np.float64))
        return transform(wide, self.lengths, axes).astype(self.element_type.dtype)
