"""Compares an engine's results with the reference's: the same, rounded differently, or wrong."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np

from refc.conformance.engines import Run
from refc.conformance.faults.noise import ulp, widened
from refc.conformance.faults.program import Program
from refc.conformance.faults.rounding import Rounding
from refc.dialects.core.op import Op
from refc.elements import Array, describe
from refc.errors import Error
from refc.host.comparison import equal, is_inexact

# A fault is a wrong result, and a failure gives no results at all. If the program is
# ill-conditioned, its results cannot tell a fault from rounding.
Kind = Literal["same", "rounding", "ill-conditioned", "fault", "failure"]


class Verdict(NamedTuple):
    kind: Kind
    message: str = ""
    results: Sequence[Array] = ()
    unstable: Collection[Op] = ()  # Rounding alone changes these ops' results beyond recognition.
    left_open: Collection[Op] = ()  # StableHLO does not define these ops for their operands.

    @property
    def is_bad(self) -> bool:
        return self.kind in ("fault", "failure")


def symptom_of(verdict: Verdict) -> str:
    """Returns what must stay the same in a verdict, so that one bug is not traded for another."""
    if verdict.kind != "failure":
        return verdict.kind
    return " ".join(re.sub(r"\S*[\d/]\S*", "", verdict.message).split())[:100]


def judge(program: Program, engine: Run) -> Verdict:
    """Runs the program on the engine and judges it. Raises an error if the reference fails."""
    expected = program.expected
    try:
        results = results_on(engine, program)
    except Error as error:
        return Verdict("failure", error.message)
    return judge_results(results, expected, program, lambda: Rounding(program))


def judge_results(
    results: Sequence[Array],
    expected: Sequence[Array],
    program: Program,
    get_rounding: Callable[[], Rounding],
) -> Verdict:
    """Judges results of the right shapes. One `Rounding` may serve many, and runs only once."""
    if are_same(results, expected):
        return Verdict("same", "", results)
    rounding = get_rounding()
    wrong = rounding.wrong_results(results)
    doubtful = program.downstream_of(rounding.unstable)
    verdict = verdict_on(results, expected, wrong, [x in doubtful for x in program.results])
    return verdict._replace(unstable=rounding.unstable, left_open=rounding.left_open)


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
    results: Sequence[Array],
    expected: Sequence[Array],
    wrong: Sequence[Array],
    doubtful: Sequence[bool] = (),
) -> Verdict:
    """Describes results that differ.

    `wrong` masks the elements that rounding does not explain, and `doubtful` marks the results in
    which that proves nothing.
    """
    suspects = [n for n, mask in enumerate(wrong) if mask.any()]
    faults = [n for n in suspects if not (doubtful and doubtful[n])]
    masks = wrong if faults else [~equal(*pair) for pair in zip(results, expected, strict=True)]
    n = (faults or suspects or [n for n, mask in enumerate(masks) if mask.any()])[0]
    count = f"in {masks[n].sum()} of {masks[n].size} elements"
    worst = _worst(results[n], expected[n], masks[n])
    message = f"result {n} {'is wrong' if faults else 'differs'} {count}: {worst}"
    kind: Kind = "fault" if faults else "ill-conditioned" if suspects else "rounding"
    return Verdict(kind, message, results)


def _worst(actual: Array, expected: Array, mask: Array) -> str:
    ulps = np.full(actual.shape, np.inf)
    if is_inexact(actual.dtype):
        with np.errstate(all="ignore"):
            truth = widened(expected)
            ulps = np.abs(widened(actual) - truth) / ulp(truth, actual.dtype)
    index = np.unravel_index(np.argmax(np.where(mask, ulps, -1)), actual.shape)
    error = f" ({ulps[index]:.3g} ULP)" if np.isfinite(ulps[index]) else ""
    return f"at {list(map(int, index))} it is {actual[index]!s}, not {expected[index]!s}{error}"
