"""This module emits a least-significant-digit radix sort, which is stable.

It sorts 64-bit entries that hold 32 bits of a key above a position, and never moves the elements.
"""

from collections.abc import Callable, Sequence

from refc.codegen.schedules.cpu.tasks import LINE_ELEMENTS, CpuDispatch
from refc.dialects.core.types import I32, INDEX
from refc.dialects.scalar.expression import Index, Scalar, constant, select
from refc.lowering.analysis.estimates import estimate

POSITION_BITS = 32
_DIGIT_BITS = _NARROW_DIGIT, _WIDE_DIGIT = 8, 11  # These sort 32 bits in four passes, or in three.
_MAX_DIGITS = 4
_MIN_WIDE_LENGTH = 2048  # A shorter row has fewer elements than a wide digit has values.


class RadixSort:
    def __init__(self, dispatch: CpuDispatch, length: Index) -> None:
        self.b, self.length = dispatch.b, length
        bits = _WIDE_DIGIT if estimate(length) >= _MIN_WIDE_LENGTH else _NARROW_DIGIT
        self.digit_bits = dispatch.choices.pick("digit-bits", bits, _DIGIT_BITS)
        self.entries, self.spare = (dispatch.scratch(INDEX, length, "entries") for _ in range(2))
        self.counts = dispatch.scratch(I32, _MAX_DIGITS << self.digit_bits, "counts")

    def position(self, k: Index) -> Index:
        """Returns the original position of the element that is at `k` in the order so far."""
        return self.b.load(self.entries, k) & ((1 << POSITION_BITS) - 1)

    def select(self, key: Callable[[Index], Scalar], bits: int, needed: int) -> None:
        """Keeps only the positions that may hold the `needed` least keys, by their top digit."""
        b, shift = self.b, max(bits - self.digit_bits, 0)
        self._clear(1)
        with b.loop("k", 0, self.length) as k:
            self._increment(0, shift, key(k).to(INDEX))
        before, last = b.variable(constant(0, I32), "before"), b.variable(0, "last_digit")
        with b.loop("digit", 0, 1 << self.digit_bits) as digit:
            last.set(select(before.get().to(INDEX) < needed, digit, last.get()))
            before.set(before.get() + b.load(self.counts, digit))
        count = b.variable(0, "count")
        with b.loop("k", 0, self.length) as k:
            # This needs no branch: a position that is not kept is overwritten by the next one.
            b.store(self.entries, so_far := count.get(), k)
            count.set(so_far + (key(k).to(INDEX) >> shift <= last.get()).to(INDEX))
        self.length = b.named(count.get(), "selected")

    def sort(self, bits: int) -> None:
        """Sorts `entries` by the low `bits` of their keys."""
        shifts = range(POSITION_BITS, POSITION_BITS + bits, self.digit_bits)
        self._count(shifts)
        for n, shift in enumerate(shifts):
            with self.b.loop("k", 0, self.length) as k:
                entry = self.b.load(self.entries, k)
                self.b.store(self.spare, self._increment(n, shift, entry).to(INDEX), entry)
            self.entries, self.spare = self.spare, self.entries

    def _increment(self, n: int, shift: int, entry: Index) -> Scalar:
        """Increments the count for the value of the entry's digit `n`, and returns the old one."""
        digit = (entry >> shift) & (2 ** min(self.digit_bits, INDEX.bits - shift) - 1)
        at = digit + (n << self.digit_bits)
        count = self.b.load(self.counts, at)
        self.b.store(self.counts, at, count + 1)
        return count

    def _clear(self, digits: int) -> None:
        with self.b.loop("at", 0, digits << self.digit_bits, LINE_ELEMENTS) as at:
            self.b.store(self.counts, at, constant(0, I32), LINE_ELEMENTS)

    def _count(self, shifts: Sequence[int]) -> None:
        """Takes every digit's histogram in one pass, and then their exclusive prefix sums."""
        b, values, zero = self.b, 1 << self.digit_bits, constant(0, I32)
        self._clear(len(shifts))
        with b.loop("k", 0, self.length) as k:
            entry = b.load(self.entries, k)
            for n, shift in enumerate(shifts):
                self._increment(n, shift, entry)
        totals = [b.variable(zero, "total") for _ in shifts]
        with b.loop("digit", 0, values) as digit:
            for n, total in enumerate(totals):
                count, before = b.load(self.counts, digit + n * values), total.get()
                b.store(self.counts, digit + n * values, before)
                total.set(before + count)
