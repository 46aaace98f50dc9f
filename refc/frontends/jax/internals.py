"""Looks up JAX's private names, and says so clearly if a release of JAX has moved one."""

import inspect
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import jax

from refc.errors import Error

_KNOWN_RELEASE = "0.10"


def private(module: str, name: str) -> Any:
    """Returns `name` from a module of `jax._src`."""
    try:
        return getattr(import_module(f"jax._src.{module}"), name)
    except (ImportError, AttributeError):
        raise unsupported_jax(f"it has no jax._src.{module}.{name}") from None


def private_function(module: str, name: str, parameters: Sequence[str]) -> Any:
    """Returns a function from a module of `jax._src`, whose first parameters must be these."""
    function = private(module, name)
    if list(inspect.signature(function).parameters)[: len(parameters)] != list(parameters):
        raise unsupported_jax(f"its jax._src.{module}.{name} takes other arguments")
    return function


def replace_private(module: str, name: str, value: Any) -> None:
    setattr(import_module(f"jax._src.{module}"), name, value)


def unsupported_jax(cause: str) -> Error:
    advice = f"`pip install 'jax=={_KNOWN_RELEASE}.*'` installs a release that works"
    return Error(f"refc cannot hook into JAX {jax.__version__}: {cause}; {advice}")
