"""Finds the first op, pass or dispatch at which an engine diverges from the reference."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from refc.codegen.machine import ANY_CPU
from refc.conformance.engines import Run, own
from refc.conformance.faults.program import (
    Program,
    StepLimited,
    Values,
    inputs_of,
    is_tensor,
    takes_steps,
)
from refc.conformance.faults.rounding import Rounding
from refc.conformance.faults.verdict import (
    Kind,
    Verdict,
    are_same,
    judge,
    results_on,
    symptom_of,
    verdict_on,
)
from refc.conformance.processes import Failure, guarded
from refc.dialects.core.op import Op, Value
from refc.dialects.upstream.func import entry_points
from refc.elements import Array
from refc.errors import Error
from refc.host.comparison import is_inexact
from refc.lowering.pipeline import Pass, passes_for, run_passes
from refc.lowering.target import Target
from refc.lowering.text import to_text


class Divergence(NamedTuple):
    op: Op
    values: Values  # These include the op's operands and results.
    verdict: Verdict
    witness: Program  # This part of the program is likely to show the fault too.
    is_alone: bool = True  # If this is False, the ops before `op` may share the blame.

    def inside(self, engine: Run) -> "Divergence":
        """Narrows a loop or a branch down to an op inside it, if one is at fault.

        Where it is ill-conditioned, only such an op or a few of its trips can confirm a fault.
        """
        if not ((self.verdict.is_bad or self.verdict.unstable) and self.witness.ops):
            return self
        last = self.witness.ops[-1]
        unrolled = self.witness.unrolled(last)
        # The engine may refuse the unrolled program, which says nothing of a wrong result.
        found = unrolled and locate(unrolled, engine, judge(unrolled, engine))
        symptom = symptom_of(self.verdict) if self.verdict.is_bad else "fault"
        if found and symptom_of(found.verdict) == symptom:
            return found
        for short in () if self.verdict.is_bad else self.witness.last_trips(last):
            if (verdict := judge(short, engine)).kind == "fault":
                return Divergence(short.ops[-1], short.values, verdict, short)
        return self


def locate(program: Program, engine: Run, verdict: Verdict) -> Divergence | None:
    """Returns the first op at fault, or else the first op that rounds differently.

    `verdict` is that of the whole program. The engine is made to return the result of every op, and
    each op is judged on the engine's own operands. That keeps ops from fusing, so the fault may go
    away. In that case, prefixes of the program are bisected instead.
    """
    if verdict.kind == "same" or not program.ops:
        return None
    if verdict.kind == "failure":
        return _bisect(program, engine, verdict)
    try:
        values = every_value(program, engine)
    except Error:
        return _in_prefixes(program, engine, verdict)
    first = None
    for found in _divergences(program, values):
        if (found := found.inside(engine)).verdict.is_bad:
            return found
        first = first or found
    # If the results are the same as before, the ops that were just judged are what gave them.
    if first and are_same([values[x] for x in program.results], verdict.results):
        return first
    return _in_prefixes(program, engine, verdict) or (None if verdict.is_bad else first)


def _in_prefixes(program: Program, engine: Run, verdict: Verdict) -> Divergence | None:
    """Looks for a fault that needs several ops. The results of unstable ops become arguments."""
    if verdict.kind == "ill-conditioned":
        stable = [op for op in program.ops if op not in verdict.unstable]
        program = program.part(stable)
        verdict = judge(program, engine) if program.ops and program.results else verdict
    return _bisect(program, engine, verdict) if verdict.kind == "fault" else None


def conclusion(whole: Verdict, found: Divergence | None) -> Kind:
    """Returns what to say of the engine, from the `whole` program's verdict and `locate`'s."""
    if found and found.verdict.is_bad:
        return found.verdict.kind
    if whole.is_bad and not found:
        return whole.kind
    is_unsure = whole.kind == "ill-conditioned" or any(map(takes_steps, whole.unstable))
    return "ill-conditioned" if is_unsure else found.verdict.kind if found else whole.kind


def every_value(program: Program, engine: Run) -> Values:
    ops = [op for op in program.ops if not op.name.endswith((".empty", ".constant"))]
    exposed = [result for op in ops for result in op.results if is_tensor(result)]
    if not exposed:
        return program.values
    results = results_on(engine, program.part(program.ops, exposed))
    return {**program.values, **dict(zip(exposed, results, strict=True))}


def _divergences(program: Program, values: Values) -> Iterator[Divergence]:
    """Yields the first op whose results differ, and then each that is wrong or ill-conditioned."""
    rounding, is_first = Rounding(program), True
    for op in program.ops:
        if not (op.results and all(map(is_tensor, op.results))):
            continue
        reference = StepLimited(program.ample_steps).run_ops([op], values)
        actual, expected = ([side[x] for x in op.results] for side in (values, reference))
        if are_same(actual, expected):
            continue
        wrong = rounding.wrong_in(op, values, expected)
        is_doubtful = takes_steps(op) and op in rounding.unstable
        verdict = verdict_on(actual, expected, wrong, [is_doubtful] * len(actual))
        if is_first or verdict.is_bad or is_doubtful:
            verdict = verdict._replace(unstable=[op] * is_doubtful)
            yield Divergence(op, values, verdict, program.part([op], op.results, values))
        is_first = False


def _bisect(program: Program, engine: Run, whole: Verdict) -> Divergence | None:
    """Finds the shortest prefix with the same symptom as the `whole` program."""
    symptom = symptom_of(whole)

    @cache
    def prefix(last: int) -> tuple[Program, Verdict]:
        part = program.part(program.ops[: last + 1])
        return part, judge(part, engine) if part.ops else Verdict("same")

    last = bisect_left(
        range(len(program.ops)), True, key=lambda n: symptom_of(prefix(n)[1]) == symptom
    )
    if last == len(program.ops):
        return None
    op, (witness, verdict) = program.ops[last], prefix(last)
    alone = program.part([op], [x for x in op.results if is_tensor(x)])
    if symptom_of(by_itself := judge(alone, engine)) == symptom:
        return Divergence(op, program.values, by_itself, alone).inside(engine)
    return Divergence(op, program.values, verdict, witness, is_alone=False)


def first_bad_pass(program: Program) -> tuple[Pass, Verdict] | None:
    """Interprets the program after each CPU pass, and returns the first pass that breaks it."""
    module = program.module.clone()
    passes = passes_for(ANY_CPU, module)
    running, before = run_passes(module, passes), ""

    def interpret(_: str, arguments: Sequence[Array]) -> Sequence[Array]:
        return guarded(own.run, "reference", (), to_text(module), arguments)

    for step in passes:
        try:
            guarded(next, running)
        except Failure as failure:
            return step, Verdict("failure", failure.message)
        # The first line is dropped, since it only names the last pass.
        now = to_text(module).partition("\n")[2]
        if now != before and (verdict := judge(program, interpret)).is_bad:
            return step, verdict
        before = now
    return None


def as_dispatches(program: Program, target: Target) -> Program:
    """Lowers the program to the end of the flow phase, where each op is at most one kernel."""
    module = program.module.clone()
    list(run_passes(module, passes_for(target, module, "flow")))
    if [function.inputs for function in entry_points(module)] != [program.main.inputs]:
        raise program.main.error("computes weights as it loads, so it cannot run by dispatches")
    return replace(program, module=module, most_steps=np.inf)


def first_nan(program: Program, engine: Run) -> tuple[Op | Value, Values] | None:
    """Returns the op or the argument that is the source of a NaN in the results.

    If the results have no NaN, it returns the source of any NaN in the program.
    """
    values = every_value(program, engine)

    def has_nan(value: Value) -> bool:
        return is_tensor(value) and is_inexact((x := values[value]).dtype) and bool((x != x).any())

    carriers = set(filter(has_nan, program.results))
    follows_results, sources = bool(carriers), list[Op]()
    for op in reversed(program.ops):
        if carriers.intersection(op.results) if follows_results else any(map(has_nan, op.results)):
            taken = list(filter(has_nan, inputs_of(op)))
            carriers.update(taken)
            if not taken:
                sources.insert(0, op)
    given = [x for x in program.main.body.args if x in carriers or (not carriers and has_nan(x))]
    if given or not sources:
        return (given[0], values) if given else None
    # An op with operands is preferred, since programs often hold constant NaNs that they never
    # select.
    op = next(filter(inputs_of, sources), sources[0])
    alone = program.part([op], [x for x in op.results if is_tensor(x)], values)
    unrolled = alone.unrolled(alone.ops[-1])
    return (unrolled and first_nan(unrolled, engine)) or (op, values)
