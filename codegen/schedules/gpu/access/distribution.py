"""This module distributes a loop's iterations cyclically over threads, as a grid-stride loop does.

A thread may unroll its loop, so that the loads of several iterations are in flight together:

    for i in 0..n:        ->        for start in 0..n step 2 * threads:
      use x[i]                        i0, i1 = start + thread, start + thread + threads
                                      a, b = x[min(i0, n - 1)], x[min(i1, n - 1)]
                                      if i0 < n: use a
                                      if i1 < n: use b

The tuning choice `batch-size` is the unroll factor.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from refc.codegen.builder import KernelBuilder
from refc.codegen.schedules.body import Store
from refc.codegen.schedules.gpu.access.coalescing import IterationSpace
from refc.codegen.schedules.gpu.access.vectorization import inputs_of, preload, store_vectorized
from refc.codegen.schedules.sizes import divide_up, is_multiple
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import I32, INDEX
from refc.dialects.scalar.expression import TRUE, Index, Scalar, as_scalar, minimum


class Iteration(NamedTuple):
    """An unrolled iteration. Past the end it repeats the last, so that its loads need no branch."""

    number: Index
    is_inside: Scalar


class CyclicDistribution(NamedTuple):
    """One thread's iterations: `first`, `first + stride` and so on, where `first < stride`."""

    b: KernelBuilder
    first: Index
    stride: Index
    has_small_stride: bool = True  # The stride is far below 2^31.

    @contextmanager
    def loop(self, name: str, count: Index | int) -> Iterator[Index]:
        """Opens the thread's loop over `count` iterations in all.

        Every thread goes round it equally often. Otherwise PoCL may put a barrier in an inner loop.
        """
        is_even = is_multiple(as_scalar(count), self.stride)
        with self.b.loop(name, 0, count, self.stride) as start:
            number = self.b.named(start + self.first, name)
            with self.b.when(TRUE if is_even else number < count):
                yield number

    @contextmanager
    def unrolled_loop(
        self, unroll: int, count: Index, backwards: bool = False
    ) -> Iterator[list[Iteration]]:
        """Opens the same loop, and yields `unroll` of its iterations at a time."""
        step = unroll * self.stride
        last = (count - 1) // step * step
        with self.b.loop("batch", 0, count, step) as start:
            yield self.iterations(last - start if backwards else start, unroll, count, last.known)

    def iterations(
        self, start: Index, unroll: int, count: Index, last_start: int | None
    ) -> list[Iteration]:
        """Returns the thread's next iterations from `start`, which is at most `last_start`."""
        if count.known is None and unroll > 1 and self.has_small_stride:
            # A dynamic index has 64 bits, but the distances between these iterations fit in 32.
            first = start + self.first
            room = minimum(count - 1 - first, unroll * self.stride).to(I32)
            steps = [(n * self.stride).to(I32) for n in range(unroll)]
            return [Iteration(first + minimum(x, room).to(INDEX), x <= room) for x in steps]
        iterations = []
        for n in range(unroll):
            number = start + self.first + n * self.stride
            spare = (count - (n + 1) * self.stride).known
            is_inside = spare is not None and last_start is not None and last_start <= spare
            clamped = Iteration(minimum(number, count - 1), number < count)
            iterations.append(Iteration(number, TRUE) if is_inside else clamped)
        return iterations


def even_unroll(iterations: int, most: int) -> int:
    """Returns an unroll factor of up to `most` that runs none or few iterations past the end."""
    for unroll in range(most, max(most // 2, 1), -1):
        if iterations >= unroll and iterations % unroll == 0:
            return unroll
    trips = max(divide_up(iterations, max(most, 1)), 1)
    return max(divide_up(iterations, trips), 1)


def emit_unrolled_map(
    outer: Point,
    space: IterationSpace,
    iterations: Sequence[Iteration],
    stores: Sequence[Store],
    condition: Scalar = TRUE,
    reuses: bool = False,
) -> None:
    """Emits all loads, and then all stores. So several iterations must not read what they store."""
    roots, width = inputs_of(stores), space.width
    points = [here for x in iterations for here in space.points(outer, x.number)]
    points = preload(points, roots, reuses)
    for n, iteration in enumerate(iterations):
        vector = points[n * width : (n + 1) * width]
        store_vectorized(vector, stores, condition & iteration.is_inside)
