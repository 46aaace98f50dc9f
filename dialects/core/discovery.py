"""Finds ops, attributes and lowerings, so that a new family of ops is one new file."""

import pkgutil
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import TypeVar

from refc.dialects.core.op import Op

T = TypeVar("T")


@cache
def import_all(package: str) -> None:
    for found in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        import_module(found.name)


def named_subclasses(base: type[T]) -> list[type[T]]:
    """Lists the subclasses of `base`, in all dialects, that have a `name` of their own."""

    def descendants(cls: type[T]) -> Iterator[type[T]]:
        for child in cls.__subclasses__():
            yield child
            yield from descendants(child)

    import_all("refc.dialects")
    return [cls for cls in dict.fromkeys(descendants(base)) if "name" in vars(cls)]


@cache
def all_ops() -> dict[str, type[Op]]:
    """Returns the class of every op, by its name."""
    return {op.name: op for op in named_subclasses(Op)}
