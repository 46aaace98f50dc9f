"""This package implements `refc.jit` for a `tf.function`, a Keras model or a `tf.Module`."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from refc.artifact_cache import cached_program
from refc.errors import ArgumentError
from refc.frontends.tensorflow.export import export, is_recording, tf
from refc.lowering.text import parse
from refc.options import flags_from
from refc.runtime.loading import load


def jit(
    function: Callable[..., Any], *, target: str = "cpu", extra_args: Sequence[str] = ()
) -> Callable[..., Any]:
    """Compiles once for each structure, shape and dtype of the tensors, and each Python value.

    TensorFlow keeps the variables: each call reads them, and assigns what `function` assigns.
    """
    if not callable(function):
        raise ArgumentError(f"refc.jit takes something to call, not a {type(function).__name__}")
    is_traced = isinstance(function, tf.types.experimental.Callable)
    traced = function if is_traced else tf.function(function)
    signature = getattr(traced, "input_signature", None) or ()
    compiled: dict[Hashable, Callable[[list[Any]], Any]] = {}

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if tf.inside_function():
            return traced(*args, **kwargs)  # A nested call is traced into its caller.
        if is_recording():
            raise ArgumentError("open a tf.GradientTape inside refc.jit, not around it")
        given = (*map(_as_declared, args, signature), *args[len(signature) :]), kwargs
        leaves = [np.asarray(x) if _is_tensor(x) else x for x in tf.nest.flatten(given)]
        structure = repr(tf.nest.pack_sequence_as(given, [None] * len(leaves)))
        key = (structure, *map(_cache_key_of, leaves))
        if key not in compiled:
            specs = tf.nest.pack_sequence_as(given, list(map(_as_spec, leaves)))
            compiled[key] = _compile(traced, specs, target, extra_args)
        return compiled[key]([x for x in leaves if isinstance(x, np.ndarray)])

    return call


def _as_declared(argument: Any, declared: Any) -> Any:
    """Converts Python's numbers and lists to tensors, as an `input_signature` does."""
    if isinstance(declared, tf.TensorSpec):
        return tf.convert_to_tensor(argument, declared.dtype)
    return argument


def _is_tensor(leaf: Any) -> bool:
    is_composite = isinstance(leaf, tf.Variable | tf.RaggedTensor)
    return hasattr(leaf, "__array__") and not is_composite


def _as_spec(leaf: Any) -> Any:
    return tf.TensorSpec(leaf.shape, leaf.dtype) if isinstance(leaf, np.ndarray) else leaf


def _cache_key_of(leaf: Any) -> Hashable:
    if isinstance(leaf, np.ndarray):
        return leaf.shape, leaf.dtype
    if isinstance(leaf, tf.Variable):
        reference: Hashable = leaf.ref()
        return reference
    if tf.is_tensor(leaf) or not isinstance(leaf, Hashable):
        kinds = "dense tensors, variables and hashable values"
        raise ArgumentError(f"refc.jit takes {kinds}, not a {type(leaf).__name__}")
    return type(leaf), leaf


def _compile(
    function: Callable[..., Any], specs: Any, target: str, extra_args: Sequence[str]
) -> Callable[[list[Any]], Any]:
    exported = export(function, specs)
    # The seed comes from TensorFlow, so that `tf.random.set_seed` makes the draws repeat.
    draws = "stablehlo.rng " in exported.text
    seed = int(tf.random.uniform([], 0, 2**62, tf.int64)) if draws else None
    flags = flags_from(extra_args)
    targets = [target, *(flags.target or [])]
    artifact = cached_program(lambda: exported.text, parse, "tensorflow", targets, flags)
    main = load(artifact, seed=seed).main
    variables, assigned, outputs = exported.variables, exported.assigned, exported.outputs
    leaves = tf.nest.flatten(outputs, expand_composites=True)

    def run(arrays: list[Any]) -> Any:
        values = (np.asarray(variable.read_value()) for variable in variables)
        results = map(tf.convert_to_tensor, main.results(*arrays, *values))
        returned = [None if leaf is None else next(results) for leaf in leaves]
        for variable, value in zip(assigned, results, strict=True):
            variable.assign(value, read_value=False)
        return tf.nest.pack_sequence_as(outputs, returned, expand_composites=True)

    return run
