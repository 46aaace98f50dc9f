"""This module implements `refc.jit`, which traces a JAX function and caches what it compiles."""

import functools
import inspect
from collections.abc import Callable, Collection, Hashable, Sequence
from contextvars import ContextVar
from itertools import compress
from typing import Any

import jax
import numpy as np

from refc.errors import ArgumentError
from refc.frontends.jax.cuda import gpu_of
from refc.frontends.jax.executable import Executable, is_key
from refc.frontends.jax.internals import private

_is_tracing = ContextVar("is_tracing", default=False)


class _Call:
    """The arguments of one call, by their positions and names."""

    def __init__(
        self,
        function: Callable[..., Any],
        static: Collection[int | str],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self._function, self._count = function, len(args)
        given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
        self._places = tuple(given)
        self._static = {at: x for at, x in given.items() if at in static}
        self.traced = {at: x for at, x in given.items() if at not in static}

    def split(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Returns the arguments that are traced, and all else that a trace depends on."""
        statics = [(at, type(x), x) for at, x in self._static.items()]
        return tuple(self.traced.values()), (self._places, *statics)

    def flattened(self) -> Callable[..., Any]:
        """Returns a function of the traced leaves. It does not keep this call's arrays alive."""
        function, count, places, static = self._function, self._count, self._places, self._static
        tree = jax.tree.structure(list(self.traced.values()))

        def flat(*leaves: Any) -> Any:
            traced = iter(jax.tree.unflatten(tree, leaves))
            values = [static[at] if at in static else next(traced) for at in places]
            keywords: Any = dict(zip(places[count:], values[count:], strict=True))
            return function(*values[:count], **keywords)

        return flat

    def run_eagerly(self) -> Any:
        leaves = jax.tree.leaves(list(self.traced.values()))
        # NumPy's own arrays have neither JAX's methods nor its checks.
        arrays = (x if isinstance(x, jax.Ref) else jax.numpy.asarray(x) for x in leaves)
        return self.flattened()(*arrays)


def jit(
    function: Callable[..., Any],
    *,
    target: str | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    donate_argnums: int | Sequence[int] = (),
    donate_argnames: str | Sequence[str] = (),
    extra_args: Sequence[str] = (),
) -> Callable[..., Any]:
    """Works like `jax.jit`, but refc compiles and runs. It returns pytrees of NumPy arrays.

    A function is compiled once for each structure, shape and dtype of its arguments, and for each
    configuration of JAX. If an argument is on a CUDA GPU, it runs there and gives JAX's arrays.
    """
    static = _positions_and_names(function, static_argnums, static_argnames)
    donated = _positions_and_names(function, donate_argnums, donate_argnames)
    if static & donated:
        raise ArgumentError("an argument of refc.jit cannot be both static and donated")
    compiled: dict[tuple[Any, ...], Executable] = {}
    # `jax.jit` keys its traces by these settings.
    trace_context = private("config", "trace_context")
    disable_jit = private("config", "disable_jit")
    call_of = functools.partial(_Call, function, static)
    may_use_gpu = target in (None, "cuda")

    def compile_call(call: _Call, leaves: list[Any], gpu: int | None) -> Executable:
        flat = call.flattened()
        owners = [at for at, x in call.traced.items() for _ in jax.tree.leaves(x)]
        donors = {n for n, at in enumerate(owners) if at in donated}
        if isinstance(function, jax.stages.Wrapped):
            donors |= _own_donors(flat, leaves)
        return Executable(_traced(flat, leaves, donors), leaves, target, gpu, extra_args)

    @functools.wraps(function)
    def jitted(*args: Any, **kwargs: Any) -> Any:
        if _is_tracing.get():
            return function(*args, **kwargs)  # A nested call is traced into its caller.
        if disable_jit.value:
            return jax.tree.map(_as_result, call_of(args, kwargs).run_eagerly())
        # The smallest programs run in a microsecond, so the common case does little here.
        traced, statics = call_of(args, kwargs).split() if static or kwargs else (args, ())
        leaves, tree = jax.tree_util.default_registry.flatten(traced)
        gpu = gpu_of(leaves) if may_use_gpu else None
        key = (gpu, tree, statics, trace_context(), *map(_cache_key_of, leaves))
        if (executable := compiled.get(key)) is None:
            executable = compiled[key] = compile_call(call_of(args, kwargs), leaves, gpu)
        results = executable.run(leaves)
        if jax.debug_nans.value or jax.debug_infs.value:
            _check_floats(results, call_of(args, kwargs))
        return results

    return jitted


def _positions_and_names(
    function: Callable[..., Any], numbers: int | Sequence[int], names: str | Sequence[str]
) -> set[int | str]:
    """Returns the positions and the names of the chosen arguments, as a call may use either."""
    chosen: set[int | str] = {numbers} if isinstance(numbers, int) else set(numbers)
    chosen |= {names} if isinstance(names, str) else set(names)
    parameters = list(inspect.signature(function).parameters.values()) if chosen else []
    for number, parameter in enumerate(parameters):
        is_named = {number, number - len(parameters), parameter.name} & chosen
        if is_named and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
            chosen |= {number, parameter.name}
    return chosen


def _cache_key_of(leaf: Any) -> Hashable:
    if type(leaf) is np.ndarray:
        return leaf.shape, leaf.dtype
    if isinstance(leaf, jax.core.Tracer):
        raise ArgumentError("apply jax.grad, jax.vmap and the like inside refc.jit, not around it")
    kind: Hashable = jax.typeof(leaf)
    return kind


def _traced(flat: Callable[..., Any], examples: list[Any], donors: Collection[int] = ()) -> Any:
    before = _is_tracing.set(True)
    try:
        return jax.jit(flat, donate_argnums=sorted(donors)).trace(*examples)
    finally:
        _is_tracing.reset(before)


def _own_donors(flat: Callable[..., Any], examples: list[Any]) -> set[int]:
    """Returns the leaves that a `jax.jit` function donates, which JAX forgets in a nested call."""
    jaxpr = _traced(flat, examples).jaxpr.jaxpr
    donated = {
        variable
        for call in jaxpr.eqns
        for variable in compress(call.invars, call.params.get("donated_invars", ()))
    }
    return {n for n, variable in enumerate(jaxpr.invars) if variable in donated}


def _as_result(x: Any) -> Any:
    """Converts a result that JAX has computed to what a compiled call would give."""
    is_array = isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)
    return np.array(x) if is_array and not is_key(x) and gpu_of([x]) is None else x


def _check_floats(results: Any, call: _Call) -> None:
    """Applies `jax_debug_nans` and `jax_debug_infs`. As in JAX, an eager rerun finds the op."""
    floats = [x for x in jax.tree.leaves(results) if jax.numpy.issubdtype(x.dtype, np.inexact)]
    for kind, setting, test in ("nan", jax.debug_nans, np.isnan), ("inf", jax.debug_infs, np.isinf):
        if setting.value and any(test(np.asarray(x)).any() for x in floats):
            call.run_eagerly()
            cause = "no op gives one when JAX runs the function eagerly"
            raise FloatingPointError(f"invalid value ({kind}) in a result of refc.jit, but {cause}")
