"""Lists the suite's cases, and selects them by op, dtype and corner."""

from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np

from refc.conformance.suite import (  # noqa: F401 (each registers its generators)
    algebra,
    control,
    conversions,
    elementwise,
    indexing,
    large,
    movement,
    precision,
    reductions,
)
from refc.conformance.suite.case import CORNERS, Case
from refc.conformance.suite.values import Draw, is_narrow
from refc.conformance.suite.writing import COVERED, EXTENDED, full_names
from refc.elements import DTYPES
from refc.errors import ArgumentError

_REASONS = {
    "custom_call": "its meaning is implementation-defined",
    "infeed outfeed send recv": "its other end is implementation-defined",
    "async_start async_done collective_reduce": (
        "it shows nothing in one process, and an engine runs no more"
    ),
    "compute_reshape_shape cstr_reshapable cross-replica-sum set_dimension_size unary_einsum": (
        "the spec gives it no meaning"
    ),
    "chlo._asin_acos_kernel": "it is a step inside CHLO's own decompositions",
}
NOT_COVERED = {op: reason for ops, reason in _REASONS.items() for op in full_names(ops)}

# An op runs all its cases on the first two of these dtypes that it takes.
_THOROUGH = ("f32", "i32", "complex<f32>")


class Selection(NamedTuple):
    """Selects by names, which may hold `*` or be joined by commas. No name at all selects all."""

    ops: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    corners: Sequence[str] = ()

    def resolved(self) -> "Selection":
        return Selection(
            _matching("op", self.ops, sorted(COVERED)),
            _matching("dtype", self.dtypes, DTYPES),
            _matching("corner", self.corners, CORNERS),
        )


def selected(cases: Sequence[Case], selection: Selection) -> list[Case]:
    ops, dtypes, corners = selection.resolved()
    return [c for c in cases if c.op in ops and c.dtype in dtypes and c.corner in corners]


def _matching(what: str, patterns: Sequence[str], names: Collection[str]) -> list[str]:
    patterns = [pattern.strip() for listed in patterns for pattern in listed.split(",")]

    def matches(pattern: str, name: str) -> bool:
        if what == "dtype" and pattern in ("narrow", "wide"):
            return is_narrow(name) == (pattern == "narrow")
        return fnmatchcase(name, pattern) or fnmatchcase(name, f"*.{pattern}")

    for pattern in patterns:
        if any(matches(pattern, name) for name in names):
            continue
        for op, reason in NOT_COVERED.items():
            if what == "op" and matches(pattern, op):
                raise ArgumentError(f"the suite has no case of {op}: {reason}")
        short = [name.rpartition(".")[2] for name in names]
        choices = get_close_matches(pattern.rpartition(".")[2], short) if what == "op" else short
        advice = f"; try {', '.join(choices)}" if choices else ""
        raise ArgumentError(f"the suite has no {what} '{pattern}'{advice}")
    return [name for name in names if any(matches(p, name) for p in patterns or ["*"])]


def generate(selection: Selection) -> list[Case]:
    ops, dtypes, corners = selection.resolved()
    with np.errstate(all="ignore"):
        return [
            case
            for op in ops
            for dtype in COVERED[op].dtypes
            if dtype in dtypes
            for case in chain(_cases_of(op, dtype), _further_cases(op, dtype, corners))
            if case.corner in corners
        ]


def _further_cases(op: str, dtype: str, corners: Collection[str]) -> Iterator[Case]:
    for corner, generator in EXTENDED.get((op, dtype), ()):
        if corner in corners:
            yield from generator(Draw(op, dtype, corner))


def _cases_of(op: str, dtype: str) -> Iterator[Case]:
    generator, dtypes = COVERED[op]
    thorough = [name for name in _THOROUGH if name in dtypes][:2] or dtypes
    cases = generator(Draw(op, dtype))
    if dtype != thorough[0]:  # The dtype makes no difference to an empty tensor.
        cases = (case for case in cases if case.corner != "empty")
    yield next(cases)
    yield from cases if dtype in thorough else takewhile(lambda case: case.is_elementwise, cases)
