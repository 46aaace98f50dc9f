"""This module implements `refc.jit` for JAX functions."""

import functools
import inspect
from collections.abc import Callable, Collection, Hashable, Sequence
from contextvars import ContextVar
from itertools import compress
from typing import Any

import numpy as np

from refc.compiler import compile_module, flags_from, read_program
from refc.dialects.core.kinds import FLAG
from refc.dialects.core.op import walk
from refc.dialects.stablehlo import Scatter
from refc.errors import ArgumentError, Error
from refc.options import device_named, target_for
from refc.runtime.gpu import dlpack
from refc.runtime.gpu.arrays import DeviceArray
from refc.runtime.gpu.device import PooledDevice
from refc.runtime.gpu.drivers import cuda_device_of, open_device
from refc.runtime.loading import load
from refc.runtime.module import Function

try:
    import jax
    from jax._src.config import trace_context  # `jax.jit` keys its traces by these settings.
except ImportError as error:
    _MISSING: ImportError | None = error
else:
    _MISSING = None

_is_tracing = ContextVar("is_tracing", default=False)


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
    if _MISSING:
        raise Error(f"refc.jit needs JAX, which `pip install jax` installs ({_MISSING})")

    static = _positions_and_names(function, static_argnums, static_argnames)
    donated = _positions_and_names(function, donate_argnums, donate_argnames)
    if static & donated:
        raise ArgumentError("an argument of refc.jit cannot be both static and donated")
    compiled: dict[tuple[Any, ...], Callable[[list[Any]], Any]] = {}

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _is_tracing.get():
            return function(*args, **kwargs)  # A nested call is traced into its caller.
        given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
        fixed = {at: x for at, x in given.items() if at in static}
        leaves, tree = jax.tree.flatten([x for at, x in given.items() if at not in fixed])

        def flat(*leaves: Any) -> Any:
            traced = iter(jax.tree.unflatten(tree, leaves))
            values = [fixed[at] if at in fixed else next(traced) for at in given]
            keywords = dict(zip(kwargs, values[len(args) :], strict=True))
            return function(*values[: len(args)], **keywords)

        statics = tuple((at, type(x), x) for at, x in fixed.items())
        gpu = _gpu_of(leaves) if target in (None, "cuda") else None
        key = (gpu, tree, *given, statics, *map(_cache_key_of, leaves), trace_context())
        if key not in compiled:
            owners = [at for at in given if at not in fixed for _ in jax.tree.leaves(given[at])]
            donors = {n for n, at in enumerate(owners) if at in donated}
            if isinstance(function, jax.stages.Wrapped):
                donors |= _own_donors(flat, leaves)
            compiled[key] = _compile(flat, leaves, donors, target, gpu, extra_args)
        return compiled[key](leaves)

    return call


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
    if isinstance(leaf, jax.Ref):
        raise ArgumentError("refc.jit takes no jax.Ref; pass its value, and return the new one")
    kind: Hashable = jax.typeof(leaf)
    return kind


@functools.cache
def _cuda_ordinals() -> dict[Any, int]:
    try:
        return {device: device.local_hardware_id for device in jax.local_devices(backend="cuda")}
    except RuntimeError:  # This JAX has no CUDA backend.
        return {}


def _gpu_of(leaves: list[Any]) -> int | None:
    """Returns the ordinal of the GPU that holds the first array that is on one."""
    ordinals = _cuda_ordinals()
    for leaf in leaves if ordinals else ():
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer):
            first, *others = leaf.devices()
            if first in ordinals and not others:
                return ordinals[first]
    return None


def _is_key(x: Any) -> bool:
    return bool(jax.numpy.issubdtype(x.dtype, jax.dtypes.prng_key))


def _traced(flat: Callable[..., Any], examples: list[Any], donors: Collection[int] = ()) -> Any:
    before = _is_tracing.set(True)
    try:
        return jax.jit(flat, keep_unused=True, donate_argnums=sorted(donors)).trace(*examples)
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


def _artifact(text: str, target: str, extra_args: Sequence[str]) -> bytes:
    """Compiles JAX's StableHLO, whose scatters drop whole windows out of bounds, as XLA's do."""
    module, flags = read_program(text, "<string>"), flags_from(extra_args)
    for op in walk(module):
        if isinstance(op, Scatter):
            op.properties["refc.drops_windows"] = FLAG.encode(True)
    return compile_module(module, [target, *(flags.target or [])], flags)


def _compile(
    flat: Callable[..., Any],
    examples: list[Any],
    donors: Collection[int],
    target: str | None,
    gpu: int | None,
    extra_args: Sequence[str],
) -> Callable[[list[Any]], Any]:
    traced = _traced(flat, examples, donors)
    # With debug information, an error names the line of Python that it comes from.
    text = traced.lower(lowering_platforms=("cpu",)).as_text(debug_info=True)
    device = None if gpu is None else cuda_device_of(gpu)
    main = load(_artifact(text, target_for(target, device), extra_args), device).main
    keys_in = [_is_key(jax.typeof(leaf)) for leaf in examples]
    outputs, tree = jax.tree.flatten(traced.out_info)
    keys_out = {n: output.dtype for n, output in enumerate(outputs) if _is_key(output)}
    float0_results = [n for n, output in enumerate(outputs) if output.dtype == jax.dtypes.float0]

    def run(leaves: list[Any]) -> Any:
        pairs = zip(leaves, keys_in, strict=True)
        arrays = [jax.random.key_data(leaf) if is_key else leaf for leaf, is_key in pairs]
        results = _on_gpu(main, device, arrays) if device else _from_host(main, arrays)
        for n, dtype in keys_out.items():
            results[n] = jax.random.wrap_key_data(results[n], dtype=dtype)
        # An integer's gradient has the dtype float0, which StableHLO holds as booleans.
        for n in float0_results:
            results[n] = np.zeros(results[n].shape, jax.dtypes.float0)
        return jax.tree.unflatten(tree, results)

    return run


def _from_host(main: Function, leaves: list[Any]) -> list[Any]:
    # The dtypes are those JAX gives: without `jax_enable_x64`, it narrows 64 bits to 32.
    pairs = zip(leaves, main.inputs, strict=True)
    return list(main.results(*[np.asarray(leaf, spec.dtype) for leaf, spec in pairs]))


def _on_gpu(main: Function, name: str, leaves: list[Any]) -> list[Any]:
    """Runs on the GPU. Only what DLPack cannot describe, such as int4, passes through the host."""
    device = open_device(*device_named(name))
    assert isinstance(device, PooledDevice)
    arguments = [
        leaf
        if dlpack.can_describe(dtype) and device.can_borrow(leaf) and leaf.dtype == dtype
        else np.asarray(leaf, dtype)
        for leaf, (_, dtype) in zip(leaves, main.inputs, strict=True)
    ]
    # JAX wraps the results while the GPU is still working.
    with device.borrowed(arguments) as arrays:
        return [
            jax.dlpack.from_dlpack(x)
            if isinstance(x, DeviceArray) and dlpack.can_describe(x.dtype)
            else jax.device_put(np.asarray(x))
            for x in main.results(*arrays)
        ]
