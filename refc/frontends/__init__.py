"""The front ends compile functions of other frameworks with refc. Each framework is an extra.

`jax` and `tensorflow` get StableHLO from the framework itself. `torch` gets a graph of ATen ops,
and lowers it with the array library in `arrays`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from refc.errors import ArgumentError

if TYPE_CHECKING:
    from refc.frontends.jax.enabling import Enabled

# A front end is chosen by the package of a base class, so that no framework is imported just to be
# ruled out.
_FRONT_ENDS = {"torch": "torch.modules", "tensorflow": "tensorflow", "keras": "tensorflow"}


def jit(function: Any = None, **options: Any) -> Callable[..., Any]:
    """Compiles a JAX function, a `torch.nn.Module` or a `tf.function` when it is called.

    Every front end takes `target` and `extra_args`. Given only options, this is a decorator.
    """
    if function is None:
        return partial(jit, **options)
    packages = _packages_of(function)
    name = next((name for package, name in _FRONT_ENDS.items() if package in packages), "jax")
    front_end: Callable[..., Callable[..., Any]] = import_module(f"{__name__}.{name}").jit
    _, *known = inspect.signature(front_end).parameters
    for option in options:
        if option not in known:
            kind = type(function).__name__
            raise ArgumentError(f"for a {kind}, refc.jit takes {', '.join(known)}, not {option}")
    return front_end(function, **options)


def enable_for_jax(*, target: str | None = None, extra_args: Sequence[str] = ()) -> "Enabled":
    """Makes refc compile every `jax.jit` of this process, from now on or in a `with` block.

    The result lists which compiler has taken each program, in `programs`, and can `disable` refc.
    """
    from refc.frontends.jax.enabling import Enabled

    return Enabled(target, extra_args)


def export(
    module: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    target: str = "cpu",
    extra_args: Sequence[str] = (),
) -> bytes:
    """Compiles one call of a `torch.nn.Module` to an artifact that runs without PyTorch.

    Its `main` takes the tensors of `args` and `kwargs` in order, and gives those of the result.
    The weights are inside, unless `extra_args` has `--export-parameters=FILE`.
    """
    if "torch" not in _packages_of(module):
        raise ArgumentError(f"refc.export takes a torch.nn.Module, not a {type(module).__name__}")
    from refc.frontends.torch.export import export_module

    return export_module(module, args, kwargs or {}, dynamic_shapes, target, extra_args)


def _packages_of(value: Any) -> set[str]:
    return {cls.__module__.partition(".")[0] for cls in type(value).__mro__}
