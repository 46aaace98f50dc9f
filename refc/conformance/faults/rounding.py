"""Estimates how far rounding alone can move a result, by Monte Carlo arithmetic.

The program runs once in f64, which stands for the truth. It then runs in its own types, with each
op perturbed at random by about the error that an honest implementation of it may have. A result is
wrong where it is much further from the truth than any of those runs.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from refc.conformance.faults.program import Program, StepLimited, Values, inputs_of
from refc.conformance.programs import is_inexact_op
from refc.dialects.core.attributes import DenseAttr, NumberAttr
from refc.dialects.core.op import Op, Value, walk
from refc.dialects.core.types import ELEMENTS, F32, F64, ElementType, TensorType, element_of
from refc.dialects.upstream.func import Caller
from refc.elements import Array, info_of
from refc.errors import Error
from refc.host import feeds
from refc.host.comparison import equal, is_inexact
from refc.lowering.input.utils.retyping import retype, retyped
from refc.lowering.traversal import CONTROL_FLOW

_RUNS = 20  # The noisy runs stop sooner once they explain every element.
_MARGIN = 8  # An element is wrong if its error is this many times that of the worst noisy run.
# These are the errors allowed to a basic operation, and to a function such as `exp`.
_ROUNDED_ULPS, _APPROXIMATED_ULPS = 1.5, 4

_ROUNDED = ("add", "subtract", "multiply", "divide", "sqrt", "addf", "subf", "mulf", "divf")
_SUMS = ("dot", "conv", "einsum", "matmul", "fft", "cholesky", "triangular", "batch_norm")
# An op with one of these in its name means something else in f64, so it runs in its own types.
_NEEDS_ITS_TYPES = ("bitcast", "next_after", "rng", "custom_call", "host_call", "check.", "quant")


_Run = Callable[["_NoisyInterpreter"], list[Array]]


def ulp(x: Array, dtype: np.dtype[Any]) -> Array:
    """Returns the spacing of the floats of `dtype` at the magnitude of `x`."""
    limits = info_of(dtype)
    exponents = np.frexp(np.maximum(np.abs(x), float(limits.smallest_normal)))[1]
    return np.asarray(np.ldexp(float(limits.eps), exponents - 1))


def _wider(element: ElementType) -> ElementType:
    return {"f": F64, "c": ELEMENTS["complex<f64>"]}.get(element.kind, element)


def widened(x: Any) -> Any:
    if not (isinstance(x, np.ndarray | np.generic) and is_inexact(x.dtype)):
        return x
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def _holds_floats(value: Value) -> bool:
    return isinstance(value.type, TensorType | ElementType) and element_of(value).kind in "fc"


def _is_rounded(op: Op) -> bool:
    return op.name.partition(".")[2] in _ROUNDED and _holds_floats(op.results[0])


def _is_sum(op: Op) -> bool:
    """Returns whether the op may round many times on the way to one element."""
    if op.regions:
        return any(_is_rounded(inner) or is_inexact_op(inner) for inner in walk(op)[1:])
    return any(word in op.name for word in _SUMS)


def _distance(x: Array, truth: Array) -> Array:
    """Returns |x - truth|, which is infinite if they differ and are not both finite floats."""
    gap = np.abs(widened(x) - truth) if is_inexact(truth.dtype) else np.inf
    return np.where(equal(widened(x), truth), 0, np.where(np.isnan(gap), np.inf, gap))


class Rounding:
    """Finds the elements of an engine's results that rounding does not explain."""

    def __init__(self, program: Program) -> None:
        self._program, wide = program, program.module.clone()
        retype(wide, _wider)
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

        def run(env: _NoisyInterpreter) -> list[Array]:
            with feeds.for_one_call():
                return env.run(main, list(map(widened, program.arguments)))

        return self._wrong(actual, program.expected, run)

    def wrong_in(self, op: Op, values: Values, expected: Sequence[Array]) -> list[Array]:
        """Returns such a mask for each result of `op`. `values` holds its operands and results."""
        twin = self._wide[op]

        def run(env: _NoisyInterpreter) -> list[Array]:
            given = {}
            for narrow, wide in zip(inputs_of(op), inputs_of(twin), strict=True):
                given[wide] = widened(values[narrow])
                # If the engine fuses the two ops, this one may have seen the value unrounded.
                if _may_be_fused_unrounded(narrow):
                    given[wide] = env.perturbed(given[wide], element_of(narrow), 1)
            found = env.run_ops([twin], given)
            return [found[result] for result in twin.results]

        return self._wrong([values[result] for result in op.results], expected, run)

    def _wrong(self, actual: Sequence[Array], expected: Sequence[Array], run: _Run) -> list[Array]:
        with np.errstate(all="ignore"):
            runs = self._runs(run, [np.shape(x) for x in expected])
            truths = next(runs, None) or list(map(widened, expected))
            errors = list(map(_distance, actual, truths))
            wrong = [~equal(*pair) for pair in zip(actual, expected, strict=True)]
            sample: Sequence[Array] | None = expected
            while sample is not None:
                for n, distance in enumerate(map(_distance, sample, truths)):
                    wrong[n] &= errors[n] > _MARGIN * distance
                sample = next(runs, None) if any(mask.any() for mask in wrong) else None
        return list(map(np.asarray, wrong))

    def _runs(self, run: _Run, shapes: Sequence[tuple[int, ...]]) -> Iterator[list[Array]]:
        """Yields the results without noise, and then those of each noisy run.

        A run that fails, or whose results have other shapes, is left out.
        """
        for seed in (None, *range(_RUNS)):
            with suppress(Error):
                results = run(_NoisyInterpreter(self._narrow, seed, self._program.ample_steps))
                if list(map(np.shape, results)) == shapes:
                    yield list(map(np.asarray, results))


def _may_be_fused_unrounded(value: Value) -> bool:
    op = value.owner
    if not (isinstance(op, Op) and _holds_floats(value)):
        return False
    return _is_rounded(op) or is_inexact_op(op) or element_of(value).bits < 32


class _NoisyInterpreter(StepLimited):
    """Runs the program's f64 copy. With a seed, it perturbs each result and rounds it again."""

    def __init__(self, narrow: dict[Op, Op], seed: int | None, most_steps: int) -> None:
        super().__init__(most_steps)
        self._narrow, self._is_nested = narrow, False
        self._random = None if seed is None else np.random.default_rng(seed)
        # Every other run flushes subnormals to zero, as XLA and GPUs do.
        self._flushes = (seed or 0) % 2 == 1

    def step(self, op: Op) -> None:
        narrow, is_leaf = self._narrow[op], not isinstance(op, (*CONTROL_FLOW, Caller))
        if is_leaf and not self._is_nested and _needs_its_types(op):
            self._step_narrow(op, narrow)
        elif is_leaf and not self._is_nested and self._random:
            self._step_perturbed(op, narrow)
        else:
            super().step(op)

    def _step_narrow(self, op: Op, narrow: Op) -> None:
        given = dict(zip(inputs_of(narrow), self.all(inputs_of(op)), strict=True))
        for x in filter(_holds_floats, inputs_of(narrow)):
            given[x] = np.asarray(given[x]).astype(element_of(x).dtype)
        found = StepLimited(math.inf).run_ops([narrow], given)
        for result, twin in zip(narrow.results, op.results, strict=True):
            self[twin] = widened(found[result])

    def _step_perturbed(self, op: Op, narrow: Op) -> None:
        ulps: float = _APPROXIMATED_ULPS if is_inexact_op(narrow) and not op.regions else 0
        originals = {}
        # The terms are perturbed too, since their errors outweigh the sum's where they cancel.
        if _is_sum(narrow):
            ulps = self._ulps_of_sum(op, narrow)
            for x, twin in zip(inputs_of(narrow), inputs_of(op), strict=True):
                if _holds_floats(x):
                    originals[twin] = self[twin]
                    self[twin] = self.perturbed(self[twin], element_of(x), ulps)
        self._is_nested = True
        super().step(op)
        self._is_nested = False
        self._values.update(originals)
        for result, twin in zip(narrow.results, op.results, strict=True):
            if _holds_floats(result):
                self[twin] = self._rounded(self[twin], element_of(result), narrow, ulps)

    def _ulps_of_sum(self, op: Op, narrow: Op) -> float:
        """Estimates the error of a sum, whose roundings add up like a random walk.

        A sum of narrow floats is accumulated in f32, so it rounds only once.
        """
        widths = [element_of(x).bits for x in narrow.results if _holds_floats(x)]
        if max(widths, default=F32.bits) < F32.bits:
            return 1
        tensors = [np.asarray(self[x]) for x in inputs_of(op) if _holds_floats(x)]
        depths = [size for x in tensors for size in x.shape]
        if op.results and isinstance(type := op.results[0].type, TensorType) and type.count:
            depths += [x.size // type.count for x in tensors]
        return 1 + math.sqrt(max(depths, default=1))

    def _rounded(self, x: Array, element: ElementType, op: Op, ulps: float) -> Array:
        # An exact result stays exact, unless the op is in f64 and there is no telling.
        if _is_rounded(op):
            is_exact = (x.astype(element.dtype) == x) & (element.part is not F64)
            x = np.where(is_exact, x, self.perturbed(x, element, max(ulps, _ROUNDED_ULPS)))
        elif ulps:
            x = self.perturbed(x, element, ulps)
        least = float(info_of(element.part.dtype).smallest_normal)
        has_wide_range = least < 1e-30  # Hardware keeps the subnormals of f16 and of f8.
        if self._flushes and has_wide_range and (ulps or _is_rounded(op)):
            x = np.where(np.abs(x) < least, 0 * x, x)
        return np.asarray(widened(np.asarray(x).astype(element.dtype)))

    def perturbed(self, x: Array, element: ElementType, ulps: float) -> Array:
        """Adds up to `ulps` of random error. Zeros and infinities stay as they are."""
        if not self._random:
            return x
        noise: Array = self._random.uniform(-ulps, ulps, np.shape(x)) * ulp(x, element.dtype)
        if element.is_complex:
            noise = noise * np.exp(1j * self._random.uniform(0, np.pi, np.shape(x)))
        return np.asarray(np.where(np.isfinite(x) & (x != 0), x + noise, x))


def _needs_its_types(op: Op) -> bool:
    return any(word in inner.name for inner in walk(op) for word in _NEEDS_ITS_TYPES)
