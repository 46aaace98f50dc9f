"""This module transforms a vector of complex signals in place, by decimation in frequency.

A stage of radix r takes each block of r * span points apart into r blocks of `span` points, which
the later stages transform on their own. So the spectrum ends up in digit-reversed order.
"""

import math
from dataclasses import dataclass, replace

from refc.codegen.builder import KernelBuilder
from refc.codegen.schedules.cpu.fft.butterflies import Butterflies, mirrored_terms
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.dialects.core.op import Value
from refc.dialects.kernel import pointee
from refc.dialects.scalar.expression import (
    Index,
    Scalar,
    complex_of,
    constant,
    minimum,
    select,
)
from refc.lowering.analysis.radices import UNROLLED_RADIX, radices

# A term of a large prime's stage has four running sums, and its operands need as many registers.
_REGISTERS_FOR_A_TERM = 8


@dataclass(frozen=True)
class Points:
    """Complex points in memory. Each is a vector of real parts, and then one of imaginary parts."""

    b: KernelBuilder
    pointer: Value
    lanes: int

    def __getitem__(self, n: Index | int) -> Scalar:
        parts = (self.b.load(self.pointer, (2 * n + i) * self.lanes, self.lanes) for i in (0, 1))
        return complex_of(*parts)

    def __setitem__(self, n: Index | int, z: Scalar) -> None:
        for i, part in enumerate((z.real, z.imag)):
            self.b.store(self.pointer, (2 * n + i) * self.lanes, part, self.lanes)

    def after(self, n: Index | int) -> "Points":
        return replace(self, pointer=self.b.offset(self.pointer, 2 * n * self.lanes))


class Stages:
    """The stages of a transform of `length` points. Every `step`th root of its table is its own."""

    def __init__(self, dispatch: CpuDispatch, length: int, roots: Value, step: int) -> None:
        self.b, self.machine = dispatch.b, dispatch.machine
        self.length, self.roots, self.step = length, roots, step
        # The last stage needs no twiddles and reads adjacent points, so the largest goes there.
        self.radices = sorted(radices(length))
        self.spans = [math.prod(self.radices[n + 1 :]) for n in range(len(self.radices))]
        part, largest = pointee(roots), max(self.radices, default=1)
        self.spare = dispatch.scratch(part, 2 * largest * self.machine.lanes(part), "spare")

    def position(self, k: Scalar) -> Scalar:
        """Returns where term k of the spectrum ends up."""
        position = k * 0
        for radix, span in zip(self.radices, self.spans, strict=True):
            position, k = position + k % radix * span, k // radix
        return position

    def run(self, points: Points) -> None:
        """Runs the first stage, and then the rest on one block at a time, in the nearest cache."""
        stages = list(zip(self.radices, self.spans, strict=True))
        for first, size in stages[:1]:
            self._call(points, self.length, first, size)
            with self.b.loop("block", 0, first) as block:
                for radix, span in stages[1:]:
                    self._call(points.after(block * size), size, radix, span)

    def _call(self, points: Points, count: int, radix: int, span: int) -> None:
        """Emits a call of the stage that takes `count` points apart into blocks of `span`."""
        step = self.step * self.length // (radix * span)

        def define(b: KernelBuilder, pointer: Value, table: Value, spare: Value) -> None:
            roots, butterflies = Points(b, table, 1), Butterflies(b, self.machine.has_fma)
            with b.loop("start", 0, count, radix * span) as start, b.loop("j", 0, span) as j:
                own = Points(b, pointer, points.lanes).after(start + j)
                butterfly = _Butterfly(butterflies, own, roots, radix, span, step, j)
                if radix <= UNROLLED_RADIX:
                    butterfly.unrolled()
                else:
                    terms = self.machine.vector_registers // _REGISTERS_FOR_A_TERM
                    butterfly.looped(replace(own, pointer=spare), terms)

        name = f"radix_{radix}_span_{span}_of_{count}_step_{step}_{pointee(self.roots)}"
        arguments = [points.pointer, self.roots, self.spare]
        self.b.call(name, arguments, define, ("points", "roots", "spare"), inline=False)


@dataclass(frozen=True)
class _Butterfly:
    """Transforms `radix` points that lie `span` apart, and twiddles term k by root j k step."""

    math: Butterflies
    points: Points
    roots: Points
    radix: int
    span: int
    step: int
    j: Index

    def unrolled(self) -> None:
        spectrum = self.math.transform([self.points[t * self.span] for t in range(self.radix)])
        for k, z in enumerate(spectrum):
            self._put(constant(k), z)

    def looped(self, spare: Points, terms: int) -> None:
        """Sums each term of a prime radix as `Butterflies` does, but in loops, `terms` at once."""
        b, radix, half = spare.b, self.radix, self.radix // 2
        first, stride = self.points[0], self.step * self.span
        with b.loop("t", 1, half + 1) as t:
            x, y = self.points[t * self.span], self.points[(radix - t) * self.span]
            spare[2 * t - 1], spare[2 * t] = x + y, x - y
        with b.loop("k", 0, half + 1, terms) as start:
            ks = [b.named(minimum(start + n, half), "k") for n in range(terms)]
            evens = [_Sum(b, first, spare.lanes) for _ in ks]
            odds = [_Sum(b, constant(0, first.type), spare.lanes) for _ in ks]
            turns = [b.variable(k * stride, "turns") for k in ks]
            with b.loop("t", 1, half + 1) as t:
                total, difference = spare[2 * t - 1], spare[2 * t]
                for k, even, odd, turn in zip(ks, evens, odds, turns, strict=True):
                    root = self.roots[at := turn.get()]
                    even.set(self.math.scaled_add(total, root.real, even.get()))
                    odd.set(self.math.scaled_add(difference, root.imag, odd.get()))
                    at += k * stride
                    turn.set(select(at < radix * stride, at, at - radix * stride))
            for k, even, odd in zip(ks, evens, odds, strict=True):
                term, mirrored = mirrored_terms(even.get(), odd.get())
                self._put(select(k.eq(0), 0, radix - k), mirrored)
                self._put(k, term)

    def _put(self, k: Index, z: Scalar) -> None:
        if self.span > 1 and k.known != 0:
            root = self.roots[self.j * k * self.step]
            z = self.math.product(z, root.real, root.imag)
        self.points[k * self.span] = z


class _Sum:
    """A complex running total."""

    def __init__(self, b: KernelBuilder, initial: Scalar, lanes: int) -> None:
        self.real, self.imag = (b.variable(x, "sum", lanes) for x in (initial.real, initial.imag))

    def get(self) -> Scalar:
        return complex_of(self.real.get(), self.imag.get())

    def set(self, z: Scalar) -> None:
        self.real.set(z.real)
        self.imag.set(z.imag)
