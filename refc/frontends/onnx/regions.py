"""Finds the shapes that a subgraph will give, before the op that holds it is written.

ONNX lets a branch or a loop give any shapes. The compiler sizes their storage before they start,
so those sizes must be computed outside.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from refc.dialects.core.types import I64
from refc.dialects.scalar.expression import Captured, nodes
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Shape, Size
from refc.frontends.arrays.sizes import index_of
from refc.frontends.onnx.folding import simplified


@contextmanager
def trial() -> Iterator[None]:
    """Throws away the ops that are written within. The types of their results can still be read."""
    with xp.current().nested() as block:
        try:
            yield
        finally:
            for op in reversed(list(block.ops)):
                block.erase_op(op, safe_erase=False)


def _is_lost(size: Size) -> bool:
    """Returns whether the size needs a value that a trial has thrown away."""
    values = (node.value for node in nodes([index_of(size)]) if isinstance(node, Captured))
    return any(value.owner.parent is None for value in values)


def shapes_outside(
    tried: Sequence[Array], body: Callable[[], Sequence[Array]], runs: Array
) -> list[Shape]:
    """Returns the shapes of the results of `body`, given what a trial of it gave.

    Sizes that only the body can compute come from an extra run of it, of which the compiler keeps
    no more than they need. They are 0 unless the scalar `runs` is true.
    """
    shapes = [list(x.shape) for x in tried]
    lost = [(n, d) for n, x in enumerate(tried) for d in range(x.rank) if _is_lost(x.shape[d])]

    def measured() -> list[Array]:
        results = body()
        return [xp.asarray(results[n].shape[d], I64) for n, d in lost]

    if lost:
        sizes = xp.cond(runs, measured, lambda: [xp.asarray(0, I64)] * len(lost))
        for (n, d), size in zip(lost, sizes, strict=True):
            shapes[n][d] = xp.as_size(size)
    return list(map(tuple, shapes))


def conformed(x: Array, shape: Sequence[Size], what: str) -> Array:
    """Returns `x` with sizes written as in `shape`. A call in which they differ fails."""
    if x.rank != len(shape):
        raise xp.Unsupported(f"needs one rank for {what}, but has {len(shape)} and {x.rank}")
    for wanted, actual in zip(map(simplified, shape), map(simplified, x.shape), strict=True):
        if wanted != actual:
            message = f"needs a size of {{0}} for {what}, but has {{1}}"
            if xp.is_static(wanted, actual):
                raise xp.Unsupported(message.format(wanted, actual))
            xp.check(
                xp.asarray(actual, I64).eq(wanted),
                f"this node {message}",
                wanted,
                actual,
                at_once=True,
            )
    return x.reshape(shape)
