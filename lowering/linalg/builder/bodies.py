"""This module lowers the checks that the scalar body of an op makes in each iteration."""

from collections.abc import Sequence

from refc.dialects.core.types import I32, INDEX
from refc.dialects.scalar.expression import (
    ZERO,
    Index,
    all_of,
    constant,
    loops_in,
    minimum,
    select,
    substitute,
)
from refc.dialects.upstream.tensor import sizes_of
from refc.dialects.upstream.tensor.bodies import Check, Iteration, Scope
from refc.lowering.linalg.builder import Builder
from refc.lowering.linalg.builder.host import traced

SCOPE = Scope(sizes_of, traced)  # Arithmetic on scalars outside a body moves into its kernel.


def enforce(b: Builder, iteration: Iteration) -> None:
    """Emits the checks. All that depend on a loop share one reduction, to the first that fails."""
    checks, is_empty = iteration.open_checks(), ~all_of(size > 0 for size in iteration.sizes)
    varying = [check for check in checks if loops_in(check.holds)]
    failed = _first_failure(b, iteration, varying) if varying else ZERO
    for check in checks:
        holds = failed.ne(varying.index(check)) if check in varying else check.holds
        b.check(is_empty | holds, check.message)


def _first_failure(b: Builder, iteration: Iteration, checks: Sequence[Check]) -> Index:
    failed = none = constant(len(checks), I32)
    for position, check in reversed(list(enumerate(checks))):
        failed = select(check.holds, failed, position)
    sizes, renamed = iteration.reordered(sorted(loops_in(failed)))
    [failed] = substitute([failed], renamed)
    [found] = b.fold([], sizes, [none], lambda held, i, k: [minimum(held[0], failed)])
    return b.leaf(b.for_host(b.extract(found).to(INDEX)))
