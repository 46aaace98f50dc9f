"""Lowers branches, loops and assertions."""

from collections.abc import Sequence
from typing import Any

from torch import fx

from refc.dialects.core.types import BOOL, I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Operand
from refc.frontends.torch.aten.registry import RULES, Call, rule


def _tensors(values: Sequence[Any]) -> Sequence[Array]:
    if not all(isinstance(x, Array) for x in values):
        raise xp.Unsupported("is not supported when it carries or gives more than tensors")
    return values


@rule("higher_order.cond")
def cond(
    call: Call, holds: Operand, if_true: fx.GraphModule, if_false: fx.GraphModule, operands: Any
) -> list[Array | None]:
    """Lowers a branch. A gradient that neither side has is None."""
    kept = [n for n, example in enumerate(call.examples) if example is not None]

    def branch(graph: fx.GraphModule) -> Sequence[Array]:
        results = call.scope.inline(graph, operands)
        return _tensors([results[n] for n in kept])

    condition = xp.asarray(holds, BOOL).reshape(())
    chosen = xp.cond(condition, lambda: branch(if_true), lambda: branch(if_false))
    return list(map(dict(zip(kept, chosen, strict=True)).get, range(len(call.examples))))


@rule("higher_order.while_loop")
def while_loop(
    call: Call, cond_fn: fx.GraphModule, step: fx.GraphModule, carried: Any, others: Any
) -> list[Array]:
    graphs = [x for x in (*cond_fn.modules(), *step.modules()) if isinstance(x, fx.GraphModule)]
    if any(is_random(node.target) for x in graphs for node in x.graph.nodes):
        raise xp.Unsupported("is not supported when it draws random numbers")

    def test(*values: Array) -> Array:
        [holds] = call.scope.inline(cond_fn, [*values, *others])
        return xp.asarray(holds, BOOL).reshape(())

    def advance(*values: Array) -> Sequence[Array]:
        return _tensors(call.scope.inline(step, [*values, *others]))

    return xp.while_loop(test, advance, _tensors(carried))


def is_random(op: Any) -> bool:
    return any(tag.name == "nondeterministic_seeded" for tag in getattr(op, "tags", ()))


@rule("higher_order.with_effects")
def with_effects(call: Call, token: Array, op: Any, *args: Any, **kwargs: Any) -> list[Any]:
    """Lowers the wrapped op. The token only keeps it in the graph."""
    if op not in RULES or any(x is not None for x in call.examples[1:]):
        raise xp.Unsupported(f"runs {op}, which has no rule")
    RULES[op].apply(call, op, args, kwargs)
    return [token, *call.examples[1:]]


@rule("_assert_async.default", "_assert_async.msg")
def assert_async(holds: Array, message: str = "an assertion failed") -> None:
    xp.check(holds.to(BOOL).reshape(()), message)


@rule("_assert_scalar.default")
def assert_scalar(holds: Operand, message: str) -> None:
    if holds is not True:
        xp.check(xp.asarray(holds, BOOL), message, at_once=True)


@rule("sym_constrain_range.default", "sym_constrain_range_for_size.default")
def constrain_range(size: Operand, min: int | None = None, max: int | None = None) -> None:
    value = xp.asarray(size, I64)
    least, greatest = I64.limits[0] if min is None else min, I64.limits[1] if max is None else max
    message = "the number {0} is not between {1} and {2}"
    xp.check((value >= least) & (value <= greatest), message, value, least, greatest, at_once=True)


@rule("_assert_tensor_metadata.default")
def assert_tensor_metadata(*_: Any) -> None:
    """Adds nothing, since the trace has checked the metadata."""
