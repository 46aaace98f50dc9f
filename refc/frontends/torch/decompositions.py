"""Lists the ops that PyTorch rewrites as simpler ones while it traces.

Its decompositions carry its type promotion, its f32 arithmetic for narrow floats and its edge
cases. So an op has a rule only if PyTorch has no decomposition, or if that one is slow or differs
from eager mode.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, guard_int

from refc.artifact_cache import cached_answer
from refc.frontends.torch.overloads import overloads

_NEEDS_DATA = (
    DataDependentOutputException,
    DynamicOutputShapeException,
    GuardOnDataDependentSymNode,
)
_SAME_NAME = """abs acos add asin atan ceil clamp_max clamp_min clone cos cosh div erf erfc exp
    expm1 floor frac lerp lgamma log log10 log1p log2 max mul neg pow reciprocal round rsqrt sigmoid
    sign sin sinh sqrt sub tan tanh trunc"""


def _with_factor(op: Callable[..., Any], x: Any, a: Any, b: Any, value: Any = 1) -> Any:
    return op(x, a, b, value=value)


# Optimizers are made of `_foreach_` ops. This says what each does to one tensor of its lists.
_ON_EACH: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    "addcdiv": partial(_with_factor, torch.addcdiv),
    "addcmul": partial(_with_factor, torch.addcmul),
    "copy": torch.ops.aten.copy,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
    "zero": torch.zeros_like,
}


def _for_each(one: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    # Such a tensor packs a number for each element of the lists.
    if any(isinstance(x, torch.Tensor) and x.ndim for x in args):
        return NotImplemented
    count = next(len(x) for x in args if isinstance(x, list | tuple))
    columns = (x if isinstance(x, list | tuple) else [x] * count for x in args)
    return [one(*row, **kwargs) for row in zip(*columns, strict=True)]


def _with_fixed_steps(
    x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, *rest: Any
) -> Any:
    """Guards a convolution's strides, dilations and groups, since its kernel is built for them."""
    for step in (*stride, *dilation, rest[-1]):
        guard_int(step)
    return NotImplemented


def _with_dim_from_the_front(
    x: Any, inverse: bool = False, counts: bool = False, dim: Any = None
) -> Any:
    """Makes `dim` positive, since PyTorch's example of the result has the wrong rank otherwise."""
    if dim is None or dim >= 0:
        return NotImplemented
    return torch.ops.aten.unique_consecutive(x, inverse, counts, dim + x.ndim)


def _ops_with_rules() -> list[str]:
    from refc.frontends.torch.aten import RULES  # A warm start needs no compiler.

    return [str(op) for op in RULES if isinstance(op, torch._ops.OpOverload)]


@cache
def _table() -> dict[Any, Callable[..., Any]]:
    ruled = set(cached_answer(f"rules for torch {torch.__version__}", _ops_with_rules))
    theirs = {
        op: partial(_if_possible, decompose)
        for op, decompose in decomposition_table.items()
        if isinstance(op, torch._ops.OpOverload) and op.namespace == "aten" and str(op) not in ruled
    }
    for name, one in _ON_EACH.items():
        theirs |= dict.fromkeys(overloads(f"_foreach_{name}"), partial(_for_each, one))
    return theirs | {
        torch.ops.aten.convolution.default: _with_fixed_steps,
        torch.ops.aten.unique_consecutive.default: _with_dim_from_the_front,
    }


def decompositions() -> dict[Any, Callable[..., Any]]:
    return dict(_table())


def _if_possible(decompose: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Decomposes the op if it can. Otherwise it stays in the graph, where `why_not` names it."""
    try:
        return decompose(*args, **kwargs)
    except (NotImplementedError, *_NEEDS_DATA):
        return NotImplemented
