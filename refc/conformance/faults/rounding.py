"""Estimates how far rounding alone can move a result, by Monte Carlo arithmetic.

The program runs once in f64, which stands for the truth. It then runs in its own types, with each
op perturbed at random by about the error that an honest implementation of it may have. A result is
wrong where it is much further from the truth than any of those runs.

That test needs the noise to stay small. Once it is as large as the values, as in a chaotic loop,
the runs are only a few samples of what may happen. The ops where it gets so large are `unstable`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import tee
from typing import Any

import numpy as np

from refc.conformance.faults.noise import (
    MARGIN,
    NoisyInterpreter,
    holds_floats,
    may_be_fused_unrounded,
    widened,
)
from refc.conformance.faults.program import Program, Values, inputs_of, takes_steps
from refc.dialects.core.attributes import DenseAttr, NumberAttr
from refc.dialects.core.op import Op, Value, walk
from refc.dialects.core.types import ELEMENTS, F64, ElementType, element_of
from refc.elements import Array
from refc.errors import Error
from refc.host import feeds
from refc.host.comparison import equal, is_inexact
from refc.lowering.input.utils.retyping import retype, retyped

_RUNS = 20  # The noisy runs stop sooner once they explain every element.
_UNSTABLE_SHARE = 1 / 4  # Noise of this share of a value's size is no longer small.

_Run = Callable[[NoisyInterpreter], list[Array]]


def _wider(element: ElementType) -> ElementType:
    return {"f": F64, "c": ELEMENTS["complex<f64>"]}.get(element.kind, element)


def _distance(x: Array, truth: Array) -> Array:
    """Returns |x - truth|, which is infinite if they differ and are not both finite floats."""
    gap = np.abs(widened(x) - truth) if is_inexact(truth.dtype) else np.inf
    return np.where(equal(widened(x), truth), 0, np.where(np.isnan(gap), np.inf, gap))


class Rounding:
    """Finds the elements of an engine's results that rounding does not explain."""

    def __init__(self, program: Program) -> None:
        self._program, wide = program, program.module.clone()
        retype(wide, _wider)
        self.unstable: set[Op] = set()  # These two grow with each question.
        self.left_open: set[Op] = set()
        self._whole_runs: Iterator[list[Array]] | None = None
        self._wide = dict(zip(walk(program.module), walk(wide), strict=True))
        self._narrow = {twin: op for op, twin in self._wide.items()}
        for op in self._narrow:
            match op.properties.get("value"):
                case DenseAttr() as old if _wider(old.type.element) is not old.type.element:
                    type = retyped(old.type, _wider)
                    op.properties["value"] = DenseAttr.packed(widened(old.elements), type)
                case NumberAttr() as old if old.element.is_float:
                    op.properties["value"] = NumberAttr.of(old.value, F64)

    def wrong_results(self, actual: Sequence[Array]) -> list[Array]:
        """Returns a mask of the wrong elements for each result of the whole program."""
        program = self._program
        main = self._wide[program.main].blocks[0]

        def run(env: NoisyInterpreter) -> list[Array]:
            with feeds.for_one_call():
                return env.run(main, list(map(widened, program.arguments)))

        shapes = [np.shape(x) for x in program.expected]
        # Each question goes through the same runs, and only makes those that none has needed yet.
        self._whole_runs, runs = tee(self._whole_runs or self._runs(run, shapes, program.values))
        return self._wrong(program.results, actual, runs, program.values)

    def wrong_in(self, op: Op, values: Values, expected: Sequence[Array]) -> list[Array]:
        """Returns such a mask for each result of `op`. `values` holds its operands and results."""
        twin = self._wide[op]

        def run(env: NoisyInterpreter) -> list[Array]:
            given = {}
            for narrow, wide in zip(inputs_of(op), inputs_of(twin), strict=True):
                given[wide] = widened(values[narrow])
                # If the engine fuses the two ops, this one may have seen the value unrounded.
                if may_be_fused_unrounded(narrow):
                    given[wide] = env.perturbed(given[wide], element_of(narrow), 1)
            found = env.run_ops([twin], given)
            return [found[result] for result in twin.results]

        reference: Values = dict(zip(op.results, expected, strict=True))
        runs = self._runs(run, [np.shape(x) for x in expected], reference)
        return self._wrong(op.results, [values[x] for x in op.results], runs, reference)

    def _wrong(
        self,
        results: Sequence[Value],
        actual: Sequence[Array],
        runs: Iterator[list[Array]],
        reference: Values,
    ) -> list[Array]:
        expected = [reference[x] for x in results]
        with np.errstate(all="ignore"):
            truths = next(runs, None) or list(map(widened, expected))
            errors = list(map(_distance, actual, truths))
            wrong = [~equal(*pair) for pair in zip(actual, expected, strict=True)]
            sample: Sequence[Array] | None = expected
            while sample is not None:
                for n, distance in enumerate(map(_distance, sample, truths)):
                    wrong[n] &= errors[n] > MARGIN * distance
                # More runs of a chaotic loop would take long, and settle nothing.
                chaotic = self._program.downstream_of(set(filter(takes_steps, self.unstable)))
                pairs = zip(results, wrong, strict=True)
                is_open = any(mask.any() and x not in chaotic for x, mask in pairs)
                sample = next(runs, None) if is_open else None
        return list(map(np.asarray, wrong))

    def _watch(self, reference: Values, op: Op, results: list[Any]) -> None:
        pairs = zip(op.results, results, strict=True)
        if op not in self.unstable and any(
            holds_floats(value) and _is_unrecognizable(x, reference[value]) for value, x in pairs
        ):
            self.unstable.add(op)

    def _runs(
        self, run: _Run, shapes: Sequence[tuple[int, ...]], reference: Values
    ) -> Iterator[list[Array]]:
        """Yields the results without noise, and then those of each noisy run.

        A run that fails, or whose results have other shapes, is left out.
        """
        watch = partial(self._watch, reference)
        for seed in (None, *range(_RUNS)):
            with suppress(Error):
                results = run(env := NoisyInterpreter(self._program, self._narrow, seed, watch))
                self.left_open |= env.left_open
                if list(map(np.shape, results)) == shapes:
                    yield list(map(np.asarray, results))


def _is_unrecognizable(x: Array, expected: Array) -> bool:
    """Returns whether an element has moved by much of its own size and of a typical element's."""
    if np.shape(x) != np.shape(expected):
        return True
    wide = widened(expected)
    gap, size = np.abs(x - wide), np.abs(wide)
    has_moved = np.isfinite(gap) & (gap > _UNSTABLE_SHARE * size)
    if not has_moved.any():
        return False
    sizes = size[np.isfinite(size) & (size > 0)]
    typical = np.median(sizes) if sizes.size else 0
    return bool((has_moved & (gap > _UNSTABLE_SHARE * (size + typical))).any())
