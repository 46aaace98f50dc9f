"""Reads the kinds of attribute and input that many ops have."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from refc.frontends import arrays as xp
from refc.frontends.arrays import Array
from refc.frontends.onnx.folding import constant_of
from refc.frontends.onnx.indices import positions_in

Key = TypeVar("Key")
Choice = TypeVar("Choice")


def chosen(what: str, name: Key, choices: Mapping[Key, Choice]) -> Choice:
    """Returns the choice that an attribute names, and refuses a name that is not among them."""
    if name not in choices:
        listed = ", ".join(map(repr, choices))
        raise xp.Unsupported(f"has the {what} {name!r}, which is none of {listed}")
    return choices[name]


def scalar(x: Array) -> Array:
    """Exporters write a scalar both with no dimension and with one of size 1."""
    return x.reshape(())


def number_of(x: Array) -> float | None:
    """Returns the one element of `x` if it is the same in every call, and else None."""
    elements = constant_of(x) if x.size == 1 else None
    return None if elements is None else elements.item()


def is_zero(x: Array | None) -> bool:
    """Says whether an optional input is left out, or is zero in every call."""
    return x is None or ((elements := constant_of(x)) is not None and not elements.any())


def on_axis(axis: Array, rank: int, compute: Callable[[int], Array]) -> Array:
    """Computes along an axis that an input gives. If calls may differ, each axis gets a branch."""
    if (known := number_of(axis)) is not None:
        if not -rank <= known < rank:
            raise xp.Unsupported(f"has the axis {known}, and its input has the rank {rank}")
        return compute(int(known) % rank)
    given = positions_in(scalar(axis), rank)

    def from_axis(d: int) -> Array:
        if d == rank - 1:
            return compute(d)
        return xp.cond(given.eq(d), lambda: compute(d), lambda: from_axis(d + 1))[0]

    return from_axis(0)
