"""Looks up JAX's private names, and says so clearly if a release of JAX has moved one."""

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


def unsupported_jax(cause: str) -> Error:
    advice = f"`pip install 'jax=={_KNOWN_RELEASE}.*'` installs a release that works"
    return Error(f"refc cannot hook into JAX {jax.__version__}: {cause}; {advice}")
