"""Finds the op or dispatch at which a wrong run strays from a right one.

Two dumps share no ops, but they compute mostly the same values, up to shapes and layouts. So a step
is a suspect if the right run never computes its result. It is cleared if all that it leads to is
right, as are the steps into which a pass has split an op.
"""

from collections.abc import Iterator

from refc.conformance.faults.phases.trace import DISPATCHES, Step, Tensor, Tracer


def first_stray_step(wrong: Tracer, right: Tracer) -> Step | None:
    # Passes choose layouts only until they have formed dispatches.
    for in_any_order in (False,) if right.has_dispatches else (True, False):
        if suspects := _suspects(wrong, right, in_any_order):
            # What only feeds the culprit, such as a padded operand, is a suspect too. But the
            # culprit's result stands in for one that the wrong run lacks, and so has its size.
            lacking = _suspects(right, wrong, in_any_order)
            # Without dispatches, the runs have so much in common that the first one is known.
            lacking = lacking if wrong.has_dispatches else lacking[:1]
            return _first_in_place_of(lacking, suspects) or suspects[0]
    # The wrong result equals some right value, as that of a dropped op does.
    return _first_in_place_of(_suspects(right, wrong, False)[:1], _telling(wrong)[::-1])


def _first_in_place_of(lacking: list[Step], steps: list[Step]) -> Step | None:
    sizes = {x.array.size for step in lacking for x in step.outputs}
    return next((step for step in steps if any(x.array.size in sizes for x in step.outputs)), None)


def _telling(run: Tracer) -> list[Step]:
    if run.has_dispatches:
        return [x for x in run.steps if isinstance(x.op, DISPATCHES)]
    # An op without operands only makes a constant, so its user is named instead.
    return [x for x in run.steps if x.inputs]


def _suspects(run: Tracer, other: Tracer, in_any_order: bool) -> list[Step]:
    suspects, is_cleared = list[Step](), dict[int, bool]()
    for step in reversed(_telling(run)):
        strays = [x for x in step.outputs if not other.computes(x, in_any_order)]
        if not (is_innocent := all(is_cleared.get(x.key, False) for x in strays)):
            suspects.append(step)
        for tensor in step.inputs:
            is_cleared[tensor.key] = is_innocent and is_cleared.get(tensor.key, True)
    return suspects[::-1]


def unaffected(run: Tracer, culprit: Step) -> Iterator[Tensor]:
    """Yields the results of a run that do not depend on the culprit's."""
    affected = set[int]()
    for step in run.steps:
        if step.op is culprit.op or any(x.key in affected for x in step.inputs):
            affected.update(x.key for x in step.outputs)
        else:
            yield from step.outputs
