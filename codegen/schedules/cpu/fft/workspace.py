"""This module keeps a vector of transforms in scratch memory, and makes real ones complex.

A real transform of even length is a complex one of half that length, with one more step. One of
odd length is a complex one of the whole length. Two real signals never share a complex transform,
since each would then take on the other's rounding errors and NaNs.
"""

from collections.abc import Sequence
from copy import copy

from refc.codegen.builder import lane_numbers
from refc.codegen.schedules.cpu.fft.stages import Points, Stages
from refc.codegen.schedules.cpu.tasks import CpuDispatch
from refc.dialects import linalg
from refc.dialects.core.types import I32, INDEX
from refc.dialects.scalar.expression import Index, Scalar, constant, minimum, select
from refc.dialects.scalar.formulas.complex_arithmetic import conj
from refc.dialects.scalar.formulas.real_spectra import packed, unpacked


def complex_length(op: linalg.Fft) -> int:
    """Returns the length of the complex transform that computes the op."""
    is_halved = (op.takes_real or op.gives_real) and op.length % 2 == 0
    return op.length // 2 if is_halved else op.length


class Workspace:
    """The scratch memory of one op, for some `vectors` with one transform in each lane.

    Element j of the operand starts at `j * stride`. After `run`, term k of the result starts at
    `offsets[k]`. An imaginary part is the vector after its real part. Both ends have room to spare,
    so that whole squares of vectors can be moved.
    """

    def __init__(self, dispatch: CpuDispatch, op: linalg.Fft, vectors: int) -> None:
        self.b, self.op, self.length = dispatch.b, op, complex_length(op)
        self.lanes = lanes = dispatch.machine.lanes(op.element_type)
        self.is_halved = self.length < op.length
        self.stride = lanes if op.takes_real and self.is_halved else 2 * lanes
        self.row_size = 2 * (self.length + lanes)
        self.pointer = dispatch.scratch(op.element_type, vectors * lanes * self.row_size, "points")
        self.roots = Points(self.b, dispatch.pointers[op.roots], 1)
        self.stages = Stages(dispatch, self.length, self.roots.pointer, op.length // self.length)
        self.terms = self.length + 1 if op.takes_real else op.kept
        self.offsets = dispatch.scratch(I32, self.terms + 2 * lanes, "offsets")

    @property
    def points(self) -> Points:
        return Points(self.b, self.pointer, self.lanes)

    def after(self, rows: Index) -> "Workspace":
        """Returns the workspace of a later vector, which has so many transforms before it."""
        later = copy(self)
        later.pointer = self.b.offset(self.pointer, rows * self.row_size)
        return later

    def tabulate_offsets(self) -> None:
        """Fills `offsets`, which serves every transform of a task."""
        with self.b.loop("k", 0, self.terms + self.lanes, self.lanes) as first:
            k = minimum(first.to(I32) + lane_numbers(self.lanes, I32), self.terms - 1)
            self.b.store(self.offsets, first, self._vector_of(k) * self.lanes, self.lanes)

    def _vector_of(self, k: Scalar) -> Scalar:
        if not self.op.gives_real:  # A real signal's last term gets the point after the others.
            return 2 * select(k < self.length, self.stages.position(k), k)
        # The inverse transform is the forward one, read backwards.
        point, part = (k >> 1, k & 1) if self.is_halved else (k, 0)
        return 2 * self.stages.position((self.length - point) % self.length) + part

    def put(self, j: Index, parts: Sequence[Scalar]) -> None:
        """Sets element j of the operand."""
        for n, part in enumerate(parts):
            self.b.store(self.pointer, j * self.stride + n * self.lanes, part, self.lanes)

    def get(self, k: Index) -> list[Scalar]:
        """Returns the parts of term k of the result."""
        at, count = self._offset(k), len(self.op.results)
        return [self.b.load(self.pointer, at + n * self.lanes, self.lanes) for n in range(count)]

    def _offset(self, k: Index) -> Index:
        return self.b.load(self.offsets, k).to(INDEX)

    def run(self) -> None:
        self._fill_zeros()
        if self.op.gives_real:
            self._complete_spectrum()
        self.stages.run(self.points)
        if self.op.takes_real and self.is_halved:
            self._unpack_spectrum()

    def _fill_zeros(self) -> None:
        """Pads a short operand, and clears the imaginary parts that it lacks or cannot have."""
        op, zero = self.op, constant(0, self.op.element_type)
        count = op.length // 2 + 1 if op.gives_real else op.length
        if op.given < count:
            with self.b.loop("j", op.given, count) as j:
                self.put(j, [zero] * len(op.ins))
        if op.gives_real or (op.takes_real and not self.is_halved):
            # In a real signal's spectrum, the first term and the Nyquist term are real.
            step = self.length if op.gives_real else 1
            with self.b.loop("j", 0, count, step) as j:
                self.b.store(self.pointer, j * self.stride + self.lanes, zero, self.lanes)

    def _complete_spectrum(self) -> None:
        points, length = self.points, self.length
        with self.b.loop("k", 0 if self.is_halved else 1, length // 2 + 1) as k:
            if self.is_halved:
                points[k], points[length - k] = packed(points[k], points[length - k], self.roots[k])
            else:
                points[length - k] = conj(points[k])

    def _unpack_spectrum(self) -> None:
        self.points[self.length] = self.points[0]  # The spectrum repeats.
        with self.b.loop("k", 0, self.length // 2 + 1) as k:
            low, high = (
                Points(self.b, self.b.offset(self.pointer, self._offset(n)), self.lanes)
                for n in (k, self.length - k)
            )
            low[0], high[0] = unpacked(low[0], high[0], self.roots[k])
