"""Lowers If."""

from collections.abc import Callable, Sequence

from refc.dialects.core.types import I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Shape, Size
from refc.frontends.onnx.folding import constant_of, folded, sizes_of
from refc.frontends.onnx.regions import shapes_outside, trial
from refc.frontends.onnx.registry import rule
from refc.frontends.onnx.sequences import Held, as_kind_of, as_tensor

Branch = Callable[[], Sequence[Held]]


@rule("If")
def if_(condition: Array, *, then_branch: Branch, else_branch: Branch) -> Sequence[Held]:
    """A condition that the shapes decide picks its branch now, and the other is never read."""
    holds = folded(condition.reshape(()))
    if (known := constant_of(holds)) is not None:
        return then_branch() if known else else_branch()
    kinds, true_shapes = _tried(then_branch, holds)
    _, false_shapes = _tried(else_branch, ~holds)
    shapes = [_chosen(holds, *pair) for pair in zip(true_shapes, false_shapes, strict=True)]

    def run(branch: Branch) -> list[Array]:
        return [as_tensor(x).reshape(shape) for x, shape in zip(branch(), shapes, strict=True)]

    results = xp.cond(holds, lambda: run(then_branch), lambda: run(else_branch))
    return list(map(as_kind_of, kinds, map(Array.with_shape, results, shapes)))


def _tried(branch: Branch, runs: Array) -> tuple[Sequence[Held], list[Shape]]:
    with trial():
        tensors = list(map(as_tensor, results := branch()))
    return results, shapes_outside(tensors, lambda: list(map(as_tensor, branch())), runs)


def _chosen(holds: Array, if_true: Shape, if_false: Shape) -> Shape:
    if len(if_true) != len(if_false):
        ranks = f"{len(if_true)} and {len(if_false)}"
        raise xp.Unsupported(f"needs branches that give one rank, but they give {ranks}")

    def size(x: Size, y: Size) -> Size:
        return x if x == y else sizes_of(xp.where(holds, xp.asarray(x, I64), y))[0]

    return tuple(map(size, if_true, if_false))
