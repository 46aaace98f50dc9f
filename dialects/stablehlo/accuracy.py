"""This module defines `result_accuracy`, which asks for more than the usual accuracy."""

from dataclasses import dataclass, replace
from typing import Any

from refc.dialects.core.kinds import FLOAT
from refc.dialects.core.op import Property
from refc.dialects.core.types import F64, ElementType
from refc.dialects.scalar.expression import Scalar
from refc.dialects.scalar.formulas.floats import at_least
from refc.dialects.stablehlo.attributes import enumeration, record
from refc.dialects.stablehlo.elementwise import Unary
from refc.elements import Array, info_of

_ULPS_IN_F64 = 4  # No real function that takes the attribute errs by more.


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    atol: float = 0
    rtol: float = 0
    ulps: int = 0
    mode: str


_MODE = replace(
    enumeration("result_accuracy_mode", "DEFAULT", "HIGHEST", "TOLERANCE"),
    read=None,
    spell="#stablehlo.result_accuracy_mode<{}>".format,
)
_TOLERANCE = replace(FLOAT, spell="{:.16e}".format)
ACCURACY = record("result_accuracy", Accuracy, mode=_MODE, atol=_TOLERANCE, rtol=_TOLERANCE)


class Approximate(Unary):
    """Computes a function in f64 if the program asks for any accuracy but the default."""

    result_accuracy = Property(ACCURACY, default=Accuracy(mode="DEFAULT"))

    def check(self) -> None:
        super().check()
        *tolerances, mode = vars(self.result_accuracy).values()
        self.require(all(bound >= 0 for bound in tolerances), "no tolerance is negative")
        self.require(mode == "TOLERANCE" or not any(tolerances), f"{mode} has no tolerances")

    def formula(self, *xs: Scalar) -> Scalar:
        if self.result_accuracy.mode == "DEFAULT":
            return super().formula(*xs)
        self._require_reachable(xs[0].type.part)
        return at_least(F64)(super().formula)(*xs)

    def on_arrays(self, *arrays: Array) -> Any:
        self._require_reachable(self.element_type.part)
        return super().on_arrays(*arrays)

    def _require_reachable(self, part: ElementType) -> None:
        asked = self.result_accuracy
        if asked.mode != "TOLERANCE":
            return
        promised = _ULPS_IN_F64 if part is F64 else 1
        allowed = max(asked.ulps, asked.rtol / float(info_of(part.dtype).eps))
        if not asked.atol and allowed < promised:
            raise self.error(f"cannot promise a result_accuracy below {promised} ULP in {part}")
