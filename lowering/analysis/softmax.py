"""This module recognises attention whose middle is exactly a softmax, which can run online.

    result[query, column] = sum over keys of exp(logit - peak) / total * value[key, column]

The peak is a row's greatest logit, and the total is the sum of its exponentials. Changes between
float types are looked through, since an online softmax keeps all of this in f32.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from refc.dialects import flow
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import F32
from refc.dialects.linalg.generic import Structured
from refc.dialects.linalg.nest import accumulators, combiners
from refc.dialects.scalar.expression import (
    FALSE,
    ONE,
    Accumulator,
    Apply,
    Constant,
    Index,
    Loop,
    Scalar,
    constant,
    nodes,
    reads_in,
    rewrite,
    substitute,
)
from refc.dialects.scalar.indices import ravel, unravel
from refc.elements import info_of
from refc.lowering.analysis.attention import Phase, as_attention, factors_of, is_among
from refc.lowering.analysis.grouping import non_unit_indices

# These stand for what the two products sum, and for the parts of the softmax.
_SUM, SCORE, PEAK, _WEIGHT, _TOTAL = accumulators([F32] * 5)


class Softmax(NamedTuple):
    """The two products of attention, and the formula that leads from one to the softmax."""

    scores: Phase
    key: Index  # This loop of `scores` runs over the keys.
    logit: Scalar  # It is written in terms of the loops of `scores`, and of `SCORE`.
    weighted_sum: Phase  # This is the product with the values, taken as divided already.
    divides_last: bool  # The program divides after that product, so a row with no key is NaN.
    gives_zeros: Scalar  # A safe softmax gives weights of 0 where this formula of `PEAK` holds.


class _Mismatch(Exception):
    pass


def _require(holds: object) -> None:
    if not holds:
        raise _Mismatch


def as_softmax(ops: Sequence[Op]) -> Softmax | None:
    if (attention := as_attention(ops)) is None:
        return None
    views: dict[Value, Value] = {op.result: op.source for op in ops if type(op) is flow.Reshape}
    nests = [op for op in ops if isinstance(op, Structured) or type(op) is flow.Reshape]
    try:
        found = _Matcher(attention.phases, attention.lengths, views).softmax()
    except _Mismatch:
        return None
    given = {output.tensor for output in found.weighted_sum.outputs}
    others = (result for op in nests for result in op.results if result not in given)
    return found if all(is_among(use.operation, nests) for x in others for use in x.uses) else None


def _operands(x: Scalar, primitive: str) -> Sequence[Scalar]:
    """Returns the operands of `x` if it applies that primitive, and none otherwise."""
    return x.args if isinstance(x, Apply) and x.primitive == primitive else ()


def _is_lowest(x: Scalar) -> bool:
    return isinstance(x, Constant) and float(x.value) <= float(info_of(x.type.dtype).min)


def _bare(x: Scalar) -> Scalar:
    """Strips conversions between floats of 16 bits or more, and a maximum that has no effect."""
    match _operands(x, "convert"), _operands(x, "max"):
        case [source], _ if source.type.is_float and x.type.is_float and x.type.bits >= 16:
            return _bare(source)
        case _, [first, second] if PEAK in (_bare(first), _bare(second)):
            return PEAK if _is_lowest(first) or _is_lowest(second) else x
    return x


def _is_over_total(x: Scalar, numerator: Scalar) -> bool:
    """Returns whether `x` is `numerator / total`, or `numerator * (1 / total)`."""
    parts = [_bare(part) for part in _operands(x, "mul")]
    if numerator in parts:
        parts.remove(numerator)
        match _operands(parts[0], "div"):
            case [one, total]:
                return one is constant(1, one.type) and _bare(total) is _TOTAL
    return [_bare(part) for part in _operands(x, "div")] == [numerator, _TOTAL]


class _Matcher:
    """Writes each tensor between the products as a formula, in the loops of the first."""

    def __init__(
        self, phases: list[Phase], lengths: dict[Value, Index], views: dict[Value, Value]
    ) -> None:
        self._scores, *self._middle, self._weighted_sum = phases
        self._lengths, self._views = lengths, views
        [self._key] = [x for x in self._scores.nest.parallel_loops if x not in self._scores.rows]
        self._formulas: dict[Value, Scalar] = {}
        self._peak_of: Scalar | None = None
        self._logit: Scalar | None = None
        self._least_peak = -math.inf
        self._gives_zeros: Scalar = FALSE

    def softmax(self) -> Softmax:
        nest = self._scores.nest
        _require(nest.initial == self._weighted_sum.nest.initial == (constant(0, F32),))
        for output in self._scores.outputs:
            [self._formulas[output.tensor]] = substitute([output.element], {_SUM: SCORE})
        for phase in self._middle:
            self._read(phase)
        weighted_sum, divides_last = self._divided()
        _require(self._logit is not None and self._logit.type.bits <= 32)
        assert self._logit is not None
        return Softmax(
            self._scores, self._key, self._logit, weighted_sum, divides_last, self._gives_zeros
        )

    def _inlined(self, phase: Phase, roots: Sequence[Scalar]) -> dict[Scalar, Scalar]:
        """Maps reads of earlier phases to their formulas, and a loop over keys to `_key`."""
        found: dict[Scalar, Scalar] = {}
        for node in reads_in(*roots):
            tensor = node.tensor
            while tensor in self._views:
                tensor = self._views[tensor]
            if tensor in self._formulas:
                found[node] = self._formulas[tensor]
                if self._lengths[node.tensor] is not ONE:
                    key = non_unit_indices(node)[-1]
                    _require(isinstance(key, Loop) and key.size is _size(self._key))
                    _require(key not in phase.rows)
                    found[key] = self._key
        _require(sum(isinstance(node, Loop) for node in found) <= 1)
        return found

    def _in_first_loops(self, phase: Phase, roots: Sequence[Scalar]) -> list[Scalar]:
        own, first = phase.rows[:-1], self._scores.rows[:-1]
        heads: Sequence[Index] = first
        if list(map(_size, own)) != list(map(_size, first)):
            heads = unravel(ravel(first, map(_size, first)), list(map(_size, own)))
        known = self._inlined(phase, roots)
        known |= zip(phase.rows, (*heads, self._scores.rows[-1]), strict=True)
        _require(all(x in known for x in nodes(roots, known.__contains__) if isinstance(x, Loop)))
        return rewrite(substitute(roots, known), self._as_weight)

    def _as_weight(self, node: Scalar) -> Scalar:
        for power in _operands(node, "exp"):
            parts = _operands(_bare(power), "sub")
            if parts and _bare(parts[0]) is self._peak_of and _bare(parts[1]) is PEAK:
                _require(self._logit is None or self._logit is parts[0])
                self._logit = parts[0]
                return _WEIGHT.to(node.type)
        return node

    def _read(self, phase: Phase) -> None:
        nest, held = phase.nest, {}
        if not nest.is_map:
            _require(len(parts := combiners(nest.values) or []) == 1)
            _require(set(nest.parallel_loops) == set(phase.rows))
            keys = [x for x in self._inlined(phase, nest.values) if isinstance(x, Loop)]
            _require(nest.ordered_loops == keys)
            [(primitive, term)], [start] = parts, nest.initial
            term = _bare(self._in_first_loops(phase, [term])[0])
            if primitive == "max" and self._peak_of is None:
                _require(_is_lowest(start) and _accumulators_in(term) == {SCORE})
                assert isinstance(start, Constant)
                self._peak_of, self._least_peak, whole = term, float(start.value), PEAK
            else:
                _require(primitive == "add" and term is _WEIGHT)
                _require(isinstance(start, Constant) and start.value == 0)
                whole = _TOTAL
            held = {nest.accumulators[0]: whole.to(start.type)}
        elements = substitute([output.element for output in phase.outputs], held)
        for output, x in zip(phase.outputs, self._in_first_loops(phase, elements), strict=True):
            self._formulas[output.tensor] = x

    def _unguarded(self, weight: Scalar) -> Scalar:
        """Strips the guard by which a safe softmax gives zeros in place of NaN."""
        match _operands(weight, "select"):
            case [test, zero, plain] if zero is constant(0, zero.type):
                _require(_is_over_total(plain := _bare(plain), _WEIGHT))
                if [_bare(x) for x in _operands(test, "ne")] == [plain, plain]:
                    self._gives_zeros = ~(abs(PEAK) < math.inf)
                else:
                    _require(test is PEAK.eq(-math.inf) and self._least_peak == -math.inf)
                    self._gives_zeros = test
                return plain
        return weight

    def _divided(self) -> tuple[Phase, bool]:
        """Returns the last phase without the softmax, and whether its epilogue did the dividing."""
        phase = self._weighted_sum
        left, _ = factors_of(phase.nest.factors() or (), phase.rows[-1])
        _require(phase.nest.ordered_loops[0] in self._inlined(phase, [left]))
        left = self._unguarded(_bare(self._in_first_loops(phase, [left])[0]))
        divides_last = left is _WEIGHT
        _require(divides_last or _is_over_total(left, _WEIGHT))
        elements = [output.element for output in phase.outputs]
        known = self._inlined(phase, elements)
        _require(not any(isinstance(node, Loop) for node in known))
        # Here `SCORE` only marks the places where the epilogue has divided by the total.
        quotient = SCORE if divides_last else _SUM

        def divide(node: Scalar) -> Scalar:
            is_quotient = divides_last and _is_over_total(node, _SUM)
            return quotient.to(node.type) if is_quotient else node

        outputs = []
        for output, x in zip(
            phase.outputs, rewrite(substitute(elements, known), divide), strict=True
        ):
            if _accumulators_in(x) <= {quotient}:
                outputs.append(output._replace(element=substitute([x], {quotient: _SUM})[0]))
        return phase._replace(outputs=outputs), divides_last


def _size(loop: Index) -> Index:
    assert isinstance(loop, Loop)
    return loop.size


def _accumulators_in(x: Scalar) -> set[Scalar]:
    return {node for node in nodes([x]) if isinstance(node, Accumulator)}
