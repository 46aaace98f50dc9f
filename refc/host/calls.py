"""The targets of custom calls, and the one place where they are called."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple, cast

import numpy as np

from refc.abi.signatures import TensorSpec
from refc.elements import Array, describe
from refc.errors import ArgumentError, Error, ExecutionError


class DestinationPassing(NamedTuple):
    """A built-in target that takes a list of its results, all zeros, and then its operands."""

    fill: Callable[..., None]


Target = Callable[..., Any] | DestinationPassing

# This maps the prefix of a built-in target to the module whose `TARGETS` hold it.
_BUILT_IN = {
    "check.": "checks",
    "lapack_": "lapack",
    "ranks.": "collectives",
    "stablehlo.": "feeds",
    "refc.": "feeds",
}
_registered: dict[str, Target] = {}


def register_custom_call(name: str, function: Callable[..., Any]) -> None:
    """Makes `function` the meaning of `stablehlo.custom_call @name`, on every target.

    It takes the operands as NumPy arrays, and the entries of `backend_config` as keywords. It
    returns an array, a sequence for several results, or None for none.
    """
    if not isinstance(name, str) or not callable(function):
        raise ArgumentError("register_custom_call takes a name and a function")
    _registered[name] = function


def is_registered(name: str) -> bool:
    return name in _registered


def registered_names() -> list[str]:
    return sorted(_registered)


def find_target(name: str) -> Target | None:
    if name in _registered:
        return _registered[name]
    for prefix, module in _BUILT_IN.items():
        if name.startswith(prefix):
            targets: Mapping[str, Target] = import_module(f"refc.host.{module}").TARGETS
            return targets.get(name)
    return None


def unknown_target(name: str) -> str:
    if name.startswith("xla_") and "_python_" in name:
        return (
            f"has the unknown target @{name}: a JAX callback or debug.print, whose function is not "
            "in the program; compile it with refc.jit or refc.enable_for_jax"
        )
    return f"has the unknown target @{name}; refc.register_custom_call can define it"


def describe_all(tensors: Sequence[Array | TensorSpec]) -> str:
    return ", ".join(describe(x.shape, x.dtype) for x in tensors)


def call(
    name: str,
    operands: Sequence[Array],
    config: Mapping[str, Any],
    wanted: Sequence[TensorSpec],
    location: str | None,
) -> list[Array]:
    """Calls a target. It gets copies of the operands, so it may keep or change them."""

    def failure(cause: str) -> ExecutionError:
        return ExecutionError(f"stablehlo.custom_call {cause}", location)

    if (function := find_target(name)) is None:
        raise failure(unknown_target(name))
    with explaining_errors(name, location):
        results = _results_of(function, [np.array(x) for x in operands], config, wanted)
    if len(results) != len(wanted) or not all(map(TensorSpec.admits, wanted, results)):
        found, declared = describe_all(results), describe_all(wanted)
        raise failure(f"@{name} returned ({found}), but must return ({declared})")
    return results


@contextmanager
def explaining_errors(name: str, location: str | None) -> Iterator[None]:
    """Turns whatever a target raises into an `ExecutionError` that says where it was called."""
    try:
        yield
    except Error as error:
        raise ExecutionError(error.message, error.location or location) from error
    except Exception as error:
        cause = f"@{name} raised {type(error).__name__}: {error}"
        raise ExecutionError(f"stablehlo.custom_call {cause}", location) from error


def _results_of(
    target: Target, operands: list[Array], config: Mapping[str, Any], wanted: Sequence[TensorSpec]
) -> list[Array]:
    if isinstance(target, DestinationPassing):
        results = [np.zeros(cast(tuple[int, ...], shape), dtype) for shape, dtype in wanted]
        target.fill(results, *operands, **config)
        return results
    returned = target(*operands, **config)
    if not isinstance(returned, tuple | list):
        returned = [] if returned is None else [returned]
    return [np.array(x) for x in returned]
