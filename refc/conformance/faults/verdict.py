"""Compares an engine's results with the reference's: the same, rounded differently, or wrong."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from refc.conformance.engines import Run
from refc.conformance.faults.program import Program
from refc.conformance.faults.rounding import Rounding, ulp, widened
from refc.elements import Array, describe
from refc.errors import Error
from refc.host.comparison import equal, is_inexact


class Verdict(NamedTuple):
    # A fault is a wrong result, and a failure gives no results at all.
    kind: Literal["same", "rounding", "fault", "failure"]
    message: str = ""
    results: Sequence[Array] = ()

    @property
    def is_bad(self) -> bool:
        return self.kind in ("fault", "failure")


def judge(program: Program, engine: Run) -> Verdict:
    """Runs the program on the engine and judges it. Raises an error if the reference fails."""
    expected = program.expected
    try:
        results = results_on(engine, program)
    except Error as error:
        return Verdict("failure", error.message)
    if are_same(results, expected):
        return Verdict("same", "", results)
    return verdict_on(results, expected, Rounding(program).wrong_results(results))


def results_on(engine: Run, program: Program) -> Sequence[Array]:
    """Returns the engine's results, or raises an error if their shapes or types are wrong."""
    # The engine gets copies, since it may overwrite donated arguments.
    results = engine(program.text, [x.copy() for x in program.arguments])
    found = [describe(x.shape, x.dtype) for x in results]
    wanted = [describe(x.shape, x.dtype) for x in program.expected]
    if found != wanted:
        raise Error(f"gives ({', '.join(found)[:200]}), not ({', '.join(wanted)[:200]})")
    return results


def are_same(these: Sequence[Array], those: Sequence[Array]) -> bool:
    return all(equal(x, y).all() for x, y in zip(these, those, strict=True))


def verdict_on(
    results: Sequence[Array], expected: Sequence[Array], wrong: Sequence[Array]
) -> Verdict:
    """Describes results that differ. `wrong` masks the elements that rounding does not explain."""
    is_fault = any(mask.any() for mask in wrong)
    masks = wrong if is_fault else [~equal(*pair) for pair in zip(results, expected, strict=True)]
    n = next(n for n, mask in enumerate(masks) if mask.any())
    count = f"in {masks[n].sum()} of {masks[n].size} elements"
    worst = _worst(results[n], expected[n], masks[n])
    message = f"result {n} {'is wrong' if is_fault else 'differs'} {count}: {worst}"
    return Verdict("fault" if is_fault else "rounding", message, results)


def _worst(actual: Array, expected: Array, mask: Array) -> str:
    ulps = np.full(actual.shape, np.inf)
    if is_inexact(actual.dtype):
        with np.errstate(all="ignore"):
            truth = widened(expected)
            ulps = np.abs(widened(actual) - truth) / ulp(truth, actual.dtype)
    index = np.unravel_index(np.argmax(np.where(mask, ulps, -1)), actual.shape)
    error = f" ({ulps[index]:.3g} ULP)" if np.isfinite(ulps[index]) else ""
    return f"at {list(map(int, index))} it is {actual[index]!s}, not {expected[index]!s}{error}"
