"""This module writes a complex contraction as two real ones, which the fast schedules can run.

    re += a * b - c * d      ->      re += (half == 0 ? a : c) * (half == 0 ? b : -d)

The new loop `half` runs twice, so each step is a single product again.
"""

from refc.dialects.linalg.nest import Nest, accumulators, combiners, loops_over
from refc.dialects.scalar.expression import Apply, Scalar, constant, select, substitute
from refc.dialects.scalar.indices import loops_at


def as_real_contractions(nest: Nest) -> list[Nest] | None:
    """Returns two contractions if both accumulators add `a * b + c * d` or `a * b - c * d`."""
    parts = combiners(nest.values) if len(nest.initial) == 2 else None
    if not parts or any(primitive != "add" for primitive, _ in parts):
        return None
    pairs = zip(parts, nest.initial, strict=True)
    nests = [_contraction(nest, term, start) for (_, term), start in pairs]
    return [found for found in nests if found] if all(nests) else None


def _contraction(nest: Nest, term: Scalar, start: Scalar) -> Nest | None:
    """Returns a contraction with one more reduction loop, over the term's two products."""
    match term:
        case Apply(
            primitive="add" | "sub" as sign,
            args=(Apply(primitive="mul", args=(a, b)), Apply(primitive="mul", args=(c, d))),
        ):
            sizes = (*nest.sizes[: nest.parallel], constant(2), *nest.sizes[nest.parallel :])
            loops = list(loops_over(sizes))
            is_first = loops.pop(nest.parallel).eq(0)
            moved = loops_at(nest.loops, loops)
            a, b, c, d = substitute([a, b, c, -d if sign == "sub" else d], moved)
            step = accumulators([term.type])[0] + select(is_first, a, c) * select(is_first, b, d)
            contraction = Nest(sizes, nest.parallel, (step,), (start,))
            return contraction if contraction.factors() else None
    return None
