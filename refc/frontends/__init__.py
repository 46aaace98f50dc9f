"""Functions of other frameworks, compiled by refc. Each framework is an extra."""

import inspect
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from refc.errors import ArgumentError

# By the package of a base class, so that no framework is imported just to be ruled out.
_FRONT_ENDS = {"torch": "torch.modules", "tensorflow": "tensorflow", "keras": "tensorflow"}


def jit(function: Any = None, **options: Any) -> Callable[..., Any]:
    """Compiles a JAX function, a `torch.nn.Module` or a `tf.function` when it is called.

    Every front end takes `target` and `extra_args`. Given only options, this is a decorator.
    """
    if function is None:
        return partial(jit, **options)
    packages = {cls.__module__.partition(".")[0] for cls in type(function).__mro__}
    name = next((name for package, name in _FRONT_ENDS.items() if package in packages), "jax")
    front_end: Callable[..., Callable[..., Any]] = import_module(f"{__name__}.{name}").jit
    _, *known = inspect.signature(front_end).parameters
    for option in options:
        if option not in known:
            kind = type(function).__name__
            raise ArgumentError(f"for a {kind}, refc.jit takes {', '.join(known)}, not {option}")
    return front_end(function, **options)
