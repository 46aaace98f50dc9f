"""Defines a case: one use of an op on one dtype, in one corner, with its expected results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from refc.elements import Array, describe, kind_of
from refc.host.comparison import equal

CORNERS = (
    "ordinary", "empty", "zeros", "nan", "infinity", "extremes", "subnormal", "out-of-bounds",
    "precision", "large",
)  # fmt: skip


class Tolerance(NamedTuple):
    """A float may be off by `atol + rtol * abs(expected)`. A NaN matches any NaN."""

    rtol: float = 0
    atol: float = 0
    signed_zeros: bool = False  # If this is set, -0 differs from +0.

    def agreement(self, actual: Array, expected: Array) -> Array:
        agrees = equal(actual, expected)
        if kind_of(expected.dtype) not in "fc":
            return agrees
        with np.errstate(all="ignore"):
            x, y = actual.astype(np.complex128), expected.astype(np.complex128)
            agrees = agrees | (np.isfinite(y) & (abs(x - y) <= self.atol + self.rtol * abs(y)))
        has_other_sign = (x == 0) & (y == 0) & (np.signbit(x.real) != np.signbit(y.real))
        return np.asarray(agrees & ~(has_other_sign & self.signed_zeros))


EQUAL, IDENTICAL = Tolerance(), Tolerance(signed_zeros=True)


@dataclass(frozen=True, eq=False)
class Case:
    op: str
    dtype: str
    corner: str
    variant: str  # This tells apart the cases of an op that have the same dtype and corner.
    arguments: Sequence[Array]
    expected: Sequence[Array]
    tolerance: Tolerance
    # The code computes `%y0`, `%y1`, ... from `%x0`, `%x1`, ..., whose types it spells `$y0`, `$x0`
    # and so on.
    code: str = ""
    functions: str = ""  # These are the functions that the code refers to.
    # If this is set, its vectors can be concatenated with those of the other corners.
    is_elementwise: bool = False
    program: str = ""  # An exported case has a whole program in place of the code.

    @property
    def name(self) -> str:
        return "/".join(filter(None, (self.op, self.dtype, self.corner, self.variant)))

    def objection(self, results: Sequence[Array]) -> str | None:
        """Says what is wrong with these results, or returns None if they are right."""
        if len(results) != len(self.expected):
            return f"wrong count of results: {len(results)}, not {len(self.expected)}"
        for position, (actual, expected) in enumerate(zip(results, self.expected, strict=True)):
            what = f"wrong result {position}" if len(results) > 1 else "wrong result"
            if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
                found, wanted = (describe(x.shape, x.dtype) for x in (actual, expected))
                return f"{what}: it is {found}, not {wanted}"
            wrong = np.argwhere(~self.tolerance.agreement(actual, expected))
            if len(wrong):
                first = tuple(map(int, wrong[0]))
                return (
                    f"{what} in {len(wrong)} of {actual.size} elements: "
                    f"{self._where(first)} it is {actual[first]!s}, not {expected[first]!s}"
                )
        return None

    def _where(self, index: tuple[int, ...]) -> str:
        if self.is_elementwise:
            return f"for ({', '.join(str(x[index]) for x in self.arguments)})"
        return f"at {list(index)}"
