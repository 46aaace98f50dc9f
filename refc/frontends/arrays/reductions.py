"""This module defines reductions, and functions such as softmax that are made of a few."""

import math
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from refc.dialects.core.types import I64, ElementType
from refc.frontends.arrays.control import on_scalars
from refc.frontends.arrays.core import Array, Operand, asarray, iota, make, where
from refc.frontends.arrays.functions import exp, isnan, log, maximum, minimum
from refc.frontends.arrays.sizes import count

Axes = Iterable[int] | int | None  # None stands for all axes.


class Combiner(NamedTuple):
    combine: Callable[[Array, Array], Array]
    identity: Callable[[ElementType], Operand]


def lowest(dtype: ElementType) -> float:
    return -math.inf if dtype.is_float else dtype.limits[0]


def highest(dtype: ElementType) -> float:
    return math.inf if dtype.is_float else dtype.limits[1]


SUM, PRODUCT = Combiner(operator.add, lambda _: 0), Combiner(operator.mul, lambda _: 1)
MAX, MIN = Combiner(maximum, lowest), Combiner(minimum, highest)
ANY, ALL = Combiner(operator.or_, lambda _: False), Combiner(operator.and_, lambda _: True)


def axes_of(x: Array, axes: Axes) -> list[int]:
    if axes is None or not x.rank:
        return list(range(x.rank))
    return sorted(d % x.rank for d in ([axes] if isinstance(axes, int) else axes))


def reduce(how: Combiner, x: Array, axes: Axes = None, keep: bool = False) -> Array:
    """Reduces over `axes`. With `keep`, each reduced axis stays in the result, with size 1."""
    if not (axes := axes_of(x, axes)):
        return x
    shape = [size for d, size in enumerate(x.shape) if d not in axes]
    start, body = asarray(how.identity(x.dtype), x.dtype), on_scalars(how.combine, [x, x])
    operands = {"inputs": [x.value], "init_values": [start.value]}
    total = make("reduce", shape, x.dtype, **operands, dimensions=axes, body=body)
    return total.reshape([1 if d in axes else n for d, n in enumerate(x.shape)]) if keep else total


total, product = partial(reduce, SUM), partial(reduce, PRODUCT)
amax, amin = partial(reduce, MAX), partial(reduce, MIN)
any_of, all_of = partial(reduce, ANY), partial(reduce, ALL)


def mean(x: Array, axes: Axes = None, keep: bool = False) -> Array:
    return total(x, axes, keep) / count(x.shape[d] for d in axes_of(x, axes))


def first_true(mask: Array, axis: int, keep: bool = False) -> Array:
    """Returns the index of the first true element, or the size of the axis if there is none."""
    return amin(where(mask, iota(mask.shape, axis, I64), mask.shape[axis]), axis, keep)


def arg_extreme(how: Combiner, x: Array, axis: int, keep: bool = False) -> Array:
    """Returns the argmax for `MAX` and the argmin for `MIN`.

    The first wins a tie, and a NaN wins.
    """
    return first_true(x.eq(reduce(how, x, axis, keep=True)) | isnan(x), axis, keep)


def softmax(x: Array, axis: int) -> Array:
    """Computes softmax in the form that the compiler recognises and fuses into attention."""
    weights = exp(x - amax(x, axis, keep=True))
    return weights / total(weights, axis, keep=True)


def log_softmax(x: Array, axis: int) -> Array:
    shifted = x - amax(x, axis, keep=True)
    return shifted - log(total(exp(shifted), axis, keep=True))
