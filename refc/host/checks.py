"""The `check.*` targets. A check that does not hold ends the call with an `ExecutionError`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

import numpy as np

from refc.elements import Array, describe
from refc.errors import ExecutionError
from refc.host import comparison, feeds
from refc.host.comparison import Comparison


@dataclass
class Tally:
    """Counts the checks of one test case."""

    allows_rule: bool
    checks: int = 0
    by_rule: int = 0  # This many hold only by the tolerance rule.


_tally = ContextVar[Tally | None]("tally", default=None)


@contextmanager
def tallying(allows_rule: bool) -> Iterator[Tally]:
    token = _tally.set(tally := Tally(allows_rule))
    try:
        yield tally
    finally:
        _tally.reset(token)


def expect(
    what: str, actual: Array, expected: Array, compare: Comparison, is_binding: bool = False
) -> None:
    """The tolerance rule cannot excuse a comparison that `is_binding`."""
    tally = _tally.get() or Tally(allows_rule=False)
    tally.checks += 1
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        found, wanted = (describe(x.shape, x.dtype) for x in (actual, expected))
        raise ExecutionError(f"{what} fails: it is {found}, not {wanted}")
    agrees = compare(actual, expected)
    if agrees.all():
        return
    if tally.allows_rule and not is_binding:
        agrees = agrees | comparison.within_tolerance_rule(actual, expected)
        if agrees.all():
            tally.by_rule += 1
            return
    wrong = np.argwhere(~agrees)
    first = tuple(map(int, wrong[0]))
    raise ExecutionError(
        f"{what} fails in {len(wrong)} of {actual.size} elements: "
        f"at {list(first)} it is {actual[first]!s}, not {expected[first]!s}"
    )


def expect_eq(actual: Array, expected: Array, bitwise: bool = False) -> None:
    compare = comparison.identical if bitwise else comparison.equal
    expect("check.expect_eq", actual, expected, compare)


def expect_almost_eq(actual: Array, expected: Array, atol: float = 1e-3, rtol: float = 0) -> None:
    compare = partial(comparison.near, atol=atol, rtol=rtol)
    expect("check.expect_almost_eq", actual, expected, compare)


def expect_close(actual: Array, expected: Array, ulps: tuple[int, int] | None = None) -> None:
    """A test that states its own bounds is about accuracy, so it is held to them."""
    if not comparison.is_inexact(expected.dtype):
        raise ExecutionError("check.expect_close compares only floats and complex numbers")
    least, most = ulps or (0, 3)
    compare = partial(comparison.within_ulps, least=least, most=most)
    expect("check.expect_close", actual, expected, compare, is_binding=ulps is not None)


def eq(actual: Array, expected: Array) -> Array:
    expect("check.eq", actual, expected, partial(comparison.near, atol=1e-4))
    return np.array(True)


def expect_serialized_eq(expected: Array, probe_id: str, iteration: int) -> None:
    actual = feeds.probed(probe_id, iteration)
    expect("check.expect_serialized_eq", actual, expected, comparison.equal)


def expect_truth(actual: Array, truth: bool) -> None:
    what = f"check.expect_{str(truth).lower()}"
    expect(what, actual.astype(bool), np.full(actual.shape, truth), comparison.equal)


_CHECKS = expect_eq, expect_almost_eq, expect_close, eq, expect_serialized_eq, expect_truth
TARGETS = {f"check.{function.__name__}": function for function in _CHECKS}
