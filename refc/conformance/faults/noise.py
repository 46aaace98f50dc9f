"""Interprets a program with the errors that an honest implementation of each op may have.

The errors are random, and of the size that refc's own numerics allow. Another compiler is bound
only by StableHLO's specification. So its sums may drift, its functions may lose half their bits,
and what the specification leaves open may be anything.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from refc.conformance.faults.left_open import open_elements
from refc.conformance.faults.program import Program, StepLimited, inputs_of
from refc.conformance.programs import is_inexact_op
from refc.dialects import stablehlo
from refc.dialects.core.op import Op, Value, walk
from refc.dialects.core.types import F32, F64, ElementType, TensorType, element_of, type_of
from refc.dialects.upstream.func import Caller
from refc.elements import Array, info_of
from refc.host.comparison import is_inexact
from refc.lowering.traversal import CONTROL_FLOW

MARGIN = 8  # An element is wrong if its error is this many times that of the worst noisy run.
# These are the errors allowed to a basic operation, and to a function such as `exp`.
_ROUNDED_ULPS, _APPROXIMATED_ULPS = 1.5, 4
# With `MARGIN`, this share of the root of its length covers a sum that rounds at each step.
_NARROW_WALK = 1 / 4
# With so many channels, a result may err by so many ULP of the largest that is so near to it.
_WINOGRAD_CHANNELS, _WINOGRAD_ULPS, _WINOGRAD_REACH = 8, 8, range(-4, 5)

_ROUNDED = ("add", "subtract", "multiply", "divide", "sqrt", "addf", "subf", "mulf", "divf")
_SOLVERS = ("cholesky", "triangular")
_SUMS = ("dot", "conv", "einsum", "matmul", "fft", "batch_norm", *_SOLVERS)
_FUNCTION = re.compile(
    r"\.a?(exp(?!and)|log(?!ical)|pow|sin|cos|tan|erf|cbrt|rsqrt|sigmoid|.*gamma|zeta)"
)
_PERIODIC = re.compile(r"\.(sine?|cos(ine)?|tan)$")
# An op with one of these in its name means something else in f64, so it runs in its own types.
_NEEDS_ITS_TYPES = ("bitcast", "next_after", "rng", "custom_call", "host_call", "check.", "quant")


def ulp(x: Array, dtype: np.dtype[Any]) -> Array:
    """Returns the spacing of the floats of `dtype` at the magnitude of `x`."""
    limits = info_of(dtype)
    exponents = np.frexp(np.maximum(np.abs(x), float(limits.smallest_normal)))[1]
    return np.asarray(np.ldexp(float(limits.eps), exponents - 1))


def widened(x: Any) -> Any:
    if not (isinstance(x, np.ndarray | np.generic) and is_inexact(x.dtype)):
        return x
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def holds_floats(value: Value) -> bool:
    return isinstance(value.type, TensorType | ElementType) and element_of(value).kind in "fc"


def _is_rounded(op: Op) -> bool:
    return op.name.partition(".")[2] in _ROUNDED and holds_floats(op.results[0])


def _is_sum(op: Op) -> bool:
    """Returns whether the op may round many times on the way to one element."""
    if op.regions:
        return any(_is_rounded(inner) or is_inexact_op(inner) for inner in walk(op)[1:])
    return is_inexact_op(op) and any(word in op.name for word in _SUMS)


def may_be_fused_unrounded(value: Value) -> bool:
    op = value.owner
    if not (isinstance(op, Op) and holds_floats(value)):
        return False
    return _is_rounded(op) or is_inexact_op(op) or element_of(value).bits < 32


class NoisyInterpreter(StepLimited):
    """Runs the program's f64 copy. With a seed, it perturbs each result and rounds it again.

    `narrow` maps each op of the copy to the program's own. `watch` is shown each op of the
    program's `@main` with its results.
    """

    def __init__(
        self,
        program: Program,
        narrow: dict[Op, Op],
        seed: int | None,
        watch: Callable[[Op, list[Any]], None],
    ) -> None:
        super().__init__(program.ample_steps)
        self._program, self._narrow, self._watch = program, narrow, watch
        self._is_nested = False
        self.left_open: set[Op] = set()  # These ops had operands for which any result is right.
        self._seed = seed or 0
        self._random = None if seed is None else np.random.default_rng(seed)
        # Every other run flushes subnormals to zero, as XLA and GPUs do.
        self._flushes = self._seed % 2 == 1

    def step(self, op: Op) -> None:
        narrow, is_leaf = self._narrow[op], not isinstance(op, (*CONTROL_FLOW, Caller))
        if is_leaf and not self._is_nested and _needs_its_types(op):
            self._step_narrow(op, narrow)
        elif is_leaf and not self._is_nested and self._random:
            self._step_perturbed(op, narrow)
        else:
            super().step(op)
        if narrow.parent is self._program.main.body:
            self._watch(narrow, self.all(op.results))

    def _step_narrow(self, op: Op, narrow: Op) -> None:
        given = dict(zip(inputs_of(narrow), self.all(inputs_of(op)), strict=True))
        for x in filter(holds_floats, inputs_of(narrow)):
            given[x] = np.asarray(given[x]).astype(element_of(x).dtype)
        found = StepLimited(math.inf).run_ops([narrow], given)
        for result, twin in zip(narrow.results, op.results, strict=True):
            self[twin] = widened(found[result])

    def _step_perturbed(self, op: Op, narrow: Op) -> None:
        given = {x: self[x] for x in inputs_of(op)}
        ulps = self._ulps_of_sum(op, narrow) if _is_sum(narrow) else self._ulps_of_function(narrow)
        for value, twin in zip(inputs_of(narrow), given, strict=True):
            if holds_floats(value) and (blur := self._ulps_of_operand(value, narrow, ulps)):
                self[twin] = self.perturbed(self[twin], element_of(value), blur)
        results = self._exactly(op)
        drifts = self._drifts(op, given, results) if _is_sum(narrow) else [0] * len(results)
        self._values.update(given)
        for result, twin, x, drift in zip(narrow.results, op.results, results, drifts, strict=True):
            if holds_floats(result):
                element = element_of(result)
                x = self.perturbed(x, element, drift) if np.any(drift) else x
                x = self._blurred(x, narrow) if isinstance(narrow, stablehlo.Convolving) else x
                x = self._rounded(x, element, narrow, ulps)
            self[twin] = x
        if self._program.is_for_peer and np.any(mask := open_elements(op, given, results)):
            self.left_open.add(narrow)
            for twin in op.results:
                self[twin] = np.where(mask, self._anything(self[twin]), self[twin])

    def _anything(self, like: Array) -> Array:
        """Returns values for an open result. A run takes one kind, so that its effects add up."""
        assert self._random
        drawn = self._random.integers(-(2**31), 2**31, like.shape)
        extremes = (np.nan, np.inf, -1e9) if is_inexact(like.dtype) else (-1, 0, 1)
        return np.asarray((*extremes, drawn, drawn)[self._seed % 5]).astype(like.dtype)

    def _ulps_of_function(self, op: Op) -> float:
        if not is_inexact_op(op) or op.regions:
            return 0
        if self._program.is_for_peer and _FUNCTION.search(op.name) and holds_floats(op.results[0]):
            half_the_bits = float(info_of(op.element_type.dtype).eps) ** -0.5
            return max(_APPROXIMATED_ULPS, half_the_bits / MARGIN)
        return _APPROXIMATED_ULPS

    def _ulps_of_operand(self, x: Value, op: Op, ulps: float) -> float:
        # The errors of a sum's terms outweigh its own where they cancel.
        if _is_sum(op):
            return ulps
        # A peer may fuse a product into one sum and round it for another, or reduce an angle by a
        # rounded multiple of pi.
        is_fused = may_be_fused_unrounded(x) and (_is_rounded(op) or op.name.endswith("compare"))
        return 1 if self._program.is_for_peer and (is_fused or _PERIODIC.search(op.name)) else 0

    def _blurred(self, x: Array, op: stablehlo.Convolving) -> Array:
        """Adds the error that Winograd's algorithm spreads over a tile, where it may be used."""
        _, channels, *taps = (type_of(op.rhs).shape[d] or 0 for d in op.dimension_numbers.kernel)
        is_allowed = op.element_type is F32 and "HIGHEST" not in op.precision_config
        if not (self._random and is_allowed and 3 in taps and channels >= _WINOGRAD_CHANNELS):
            return x
        peak = np.where(np.isfinite(x), np.abs(x), 0)
        for axis in op.dimension_numbers.output[2:]:
            peak = np.max([np.roll(peak, n, axis) for n in _WINOGRAD_REACH], axis=0)
        noise = self._random.uniform(-_WINOGRAD_ULPS, _WINOGRAD_ULPS, x.shape)
        return np.asarray(np.where(x != 0, x + noise * ulp(peak, F32.dtype), x))

    def _exactly(self, op: Op) -> list[Any]:
        """Runs the op with no noise inside its regions, and returns its results."""
        self._is_nested = True
        super().step(op)
        self._is_nested = False
        return self.all(op.results)

    def _depth(self, op: Op) -> int:
        """Estimates how many terms the op sums into one element."""
        tensors = [np.asarray(self[x]) for x in inputs_of(op) if holds_floats(x)]
        depths = [size for x in tensors for size in x.shape]
        if op.results and isinstance(type := op.results[0].type, TensorType) and type.count:
            depths += [x.size // type.count for x in tensors]
        return max(depths, default=1)

    def _ulps_of_sum(self, op: Op, narrow: Op) -> float:
        """Estimates the error of a sum, whose roundings add up like a random walk."""
        widths = [element_of(x).bits for x in narrow.results if holds_floats(x)]
        if max(widths, default=F32.bits) >= F32.bits:
            return 1 + math.sqrt(self._depth(op))
        # refc holds a sum of narrow floats in f32, so it rounds only once.
        return 1 + self._program.is_for_peer * math.sqrt(self._depth(op)) * _NARROW_WALK

    def _drifts(self, op: Op, given: dict[Value, Any], results: list[Any]) -> list[Any]:
        """Returns the ULP by which each result may drift if a peer adds its terms one by one.

        Where the terms have one sign, each addition may lose half an ULP in the same direction.
        So a sum of ones in bf16 stops at 256. The share of such terms shows in how near the sum is
        to that of their magnitudes.
        """
        if not self._program.is_for_peer or any(x in op.name for x in _SOLVERS):
            return [0] * len(results)
        terms = {twin: x for twin, x in given.items() if holds_floats(twin)}
        self._values.update({twin: np.abs(x).astype(x.dtype) for twin, x in terms.items()})
        worst = self._depth(op) / 2 / MARGIN
        return [
            worst * np.nan_to_num(np.abs(x) / np.abs(most)).clip(0, 1) if holds_floats(twin) else 0
            for twin, x, most in zip(op.results, results, self._exactly(op), strict=True)
        ]

    def _rounded(self, x: Array, element: ElementType, op: Op, ulps: float) -> Array:
        # An exact result stays exact, unless the op is in f64 and there is no telling. A peer
        # may also divide by multiplying with the reciprocal.
        if _is_rounded(op):
            may_invert = self._program.is_for_peer and "div" in op.name
            is_exact = (x.astype(element.dtype) == x) & (element.part is not F64 and not may_invert)
            x = np.where(is_exact, x, self.perturbed(x, element, max(ulps, _ROUNDED_ULPS)))
        elif ulps:
            x = self.perturbed(x, element, ulps)
        least = float(info_of(element.part.dtype).smallest_normal)
        has_wide_range = least < 1e-30  # Hardware keeps the subnormals of f16 and of f8.
        # The spec defines `logistic` by an `exponential`, which overflows in f16 before that.
        may_underflow = self._program.is_for_peer and ulps and not _is_sum(op)
        if self._flushes and (may_underflow or (has_wide_range and (ulps or _is_rounded(op)))):
            x = np.where(np.abs(x) < least, 0 * x, x)
        return np.asarray(widened(np.asarray(x).astype(element.dtype)))

    def perturbed(self, x: Array, element: ElementType, ulps: float | Array) -> Array:
        """Adds up to `ulps` of random error. Zeros and infinities stay as they are."""
        if not self._random:
            return x
        noise: Array = self._random.uniform(-ulps, ulps, np.shape(x)) * ulp(x, element.dtype)
        if element.is_complex:
            noise = noise * np.exp(1j * self._random.uniform(0, np.pi, np.shape(x)))
        return np.asarray(np.where(np.isfinite(x) & (x != 0), x + noise, x))


def _needs_its_types(op: Op) -> bool:
    return any(word in inner.name for inner in walk(op) for word in _NEEDS_ITS_TYPES)
