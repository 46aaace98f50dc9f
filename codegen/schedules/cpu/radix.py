"""Sorts a row by integer keys, a digit at a time from the least significant. That is stable.

It sorts words that hold 32 bits of a key above a position, and never moves the elements.
"""

from collections.abc import Sequence

from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.codegen.schedules.sizes import estimate
from refc.dialects.core.types import I32, INDEX
from refc.dialects.scalar.expression import Index, Scalar, constant

_LOW_HALF = 0xFFFFFFFF
_NONE = constant(0, I32)


class RadixSort:
    def __init__(self, dispatch: CpuDispatch, length: Index) -> None:
        self.b = dispatch.b
        self.length, wide = length, estimate(length) >= 2048
        self.digit_bits = dispatch.choices.pick("digit-bits", 11 if wide else 8, (8, 11))
        self.words, self.spare = (dispatch.scratch(INDEX, length, "words") for _ in range(2))
        self.counts = dispatch.scratch(I32, 4 << self.digit_bits, "counts")

    def position(self, k: Index) -> Index:
        """Of the element that is at `k` in the order so far."""
        return self.b.load(self.words, k) & _LOW_HALF

    def sort(self, bits: int) -> None:
        """Sorts `words` by that many bits of their keys."""
        shifts = range(32, 32 + bits, self.digit_bits)
        self._count(shifts)
        for n, shift in enumerate(shifts):
            with self.b.loop("k", 0, self.length) as k:
                word = self.b.load(self.words, k)
                self.b.store(self.spare, self._take(n, shift, word).to(INDEX), word)
            self.words, self.spare = self.spare, self.words

    def _take(self, n: int, shift: int, word: Index) -> Scalar:
        """The count for digit `n` of the word, which goes up by one."""
        digit = word >> shift & (1 << min(self.digit_bits, 64 - shift)) - 1
        at = digit + (n << self.digit_bits)
        count = self.b.load(self.counts, at)
        self.b.store(self.counts, at, count + 1)
        return count

    def _count(self, shifts: Sequence[int]) -> None:
        """Leaves, for each value of each digit, how many words have a smaller one."""
        b, values = self.b, 1 << self.digit_bits
        with b.loop("at", 0, len(shifts) * values, 16) as at:
            b.store(self.counts, at, _NONE, 16)
        with b.loop("k", 0, self.length) as k:
            word = b.load(self.words, k)
            for n, shift in enumerate(shifts):
                self._take(n, shift, word)
        totals = [b.variable(_NONE, "total") for _ in shifts]
        with b.loop("digit", 0, values) as digit:
            for n, total in enumerate(totals):
                count, before = b.load(self.counts, digit + n * values), total.get()
                b.store(self.counts, digit + n * values, before)
                total.set(before + count)
