"""This module turns a mask that is added to the scores into one that selects among them.

Exporters hide a key by adding the lowest float, or -inf. A moderate score is lost in that sum, so
it need not be computed, which a select makes plain:

    score * scale + bias    ->    select(is_moderate and bias < -1e38, bias, score * scale + bias)
"""

from typing import NamedTuple

from refc.dialects.core.types import F32
from refc.dialects.scalar.expression import Apply, Constant, Scalar, nodes, select
from refc.lowering.analysis.softmax import SCORE

_HIDING_BIAS = -1e38
_MODERATE = 1e30  # This is well under half of the last place of such a bias.


class AddedMask(NamedTuple):
    logit: Scalar
    scale: float
    bias: Scalar

    def as_select(self, largest_score: Scalar) -> Scalar:
        is_moderate = largest_score * max(abs(self.scale), 1) < _MODERATE
        return select(is_moderate & (self.bias < _HIDING_BIAS), self.bias, self.logit)


def added_mask(logit: Scalar) -> AddedMask | None:
    if isinstance(logit, Apply) and logit.primitive == "add" and logit.type is F32:
        for term, bias in (logit.args, logit.args[::-1]):
            if (scale := _scale_of(term)) is not None and SCORE not in nodes([bias]):
                return AddedMask(logit, scale, bias)
    return None


def _scale_of(term: Scalar) -> float | None:
    """Returns the constant by which `term` multiplies the score, if that is all that it does."""
    match term:
        case Apply(primitive="mul", args=(x, Constant() as c) | (Constant() as c, x)) if x is SCORE:
            return float(c.value)
        case Apply(primitive="div", args=(x, Constant() as c)) if x is SCORE and c.value != 0:
            return 1 / float(c.value)
    return 1 if term is SCORE else None
