"""Generates loops and branches, whose bodies are random steps again."""

from collections.abc import Sequence
from functools import partial

from refc.conformance.fuzzing import ops, steps
from refc.conformance.fuzzing.writer import Tensor, Writer


def _some_tensors(w: Writer) -> list[Tensor]:
    """Picks one to three tensors, which need not differ."""
    return [x for _ in range(w.between(1, 3)) if (x := w.pick())]


def _successors(w: Writer, carried: Sequence[Tensor]) -> list[Tensor]:
    """Writes some steps, and returns a tensor with the type of each carried one.

    That may be the tensor itself, another carried one, one from outside, or a new one.
    """
    for _ in range(w.between(0, 3)):
        w.choose(CONTROL if w.chance(0.1) else steps.STEPS)(w)

    def successor(old: Tensor) -> Tensor:
        if w.chance(0.5):
            (steps.update if old.rank and old.is_static and w.chance(0.5) else steps.binary)(w, old)
        return w.pick(lambda x: x.type == old.type) or old

    return list(map(successor, carried))


def loop(w: Writer) -> None:
    # A count that doubles is not a counter, so the compiler knows no bound for such a loop.
    trips, doubles = w.between(0, 4), w.chance(0.25)
    stop = 2**trips if doubles else trips
    limit = w.constant(stop, "i32") if w.chance(0.6) else w.argument((), "i32", stop)

    def body(count: Tensor, *carried: Tensor) -> list[Tensor]:
        successors = _successors(w, carried)
        return [w.map("add", count, count if doubles else w.constant(1, "i32")), *successors]

    starts = [w.constant(int(doubles), "i32"), *_some_tensors(w)]
    types = [(x.shape, x.element) for x in starts]
    condition = w.region(types, lambda count, *_: [ops.compare(w, "LT", count, limit)])
    w.hidden(w.ops("while", starts, types, condition, w.region(types, body))[0])


def branch(w: Writer) -> None:
    chosen = _some_tensors(w)
    if w.chance(0.5):
        name, count, selector = "if", 2, w.argument((), "i1", w.chance(0.5))
    else:
        name, count, selector = "case", w.between(1, 3), w.argument((), "i32", w.between(-1, 3))
    branches = [w.region([], partial(_successors, w, chosen)) for _ in range(count)]
    w.ops(name, [selector], [(x.shape, x.element) for x in chosen], *branches)


CONTROL: list[steps.Step] = [loop, loop, branch]
