"""Exports a TensorFlow function as StableHLO, through TensorFlow's own bridge to XLA."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from refc.errors import CompileError, Error

try:
    import tensorflow as tf
    from tensorflow.python.eager.polymorphic_function.compiler_ir import from_concrete_function
    from tensorflow.python.eager.record import could_possibly_record as is_recording
except ImportError as error:
    raise Error(f"this needs what `pip install tensorflow` installs ({error})") from None

__all__ = ["Exported", "export", "is_recording", "specs_in", "tf"]

# The result that holds a variable's new value is an alias of the argument with its old one.
_ALIAS = re.compile(r"parameter_number = (\d+) : i64\}, output_index = array<i64(?:: (\d+))?>")


class Exported(NamedTuple):
    text: str  # This is a module with a `@main`.
    variables: list[Any]  # The values of these are its last arguments.
    assigned: list[Any]  # The new values of these variables are its last results.
    outputs: Any  # This is the structure of its other results.


def specs_in(structure: Any) -> list[Any]:
    return [leaf for leaf in tf.nest.flatten(structure) if isinstance(leaf, tf.TensorSpec)]


def export(function: Callable[..., Any], signature: Any) -> Exported:
    """Exports for the `signature` `(args, kwargs)`, with a static `TensorSpec` for each tensor."""
    specs = [tf.TensorSpec(spec.shape, spec.dtype) for spec in specs_in(signature)]

    def flat(*tensors: Any) -> Any:
        unused = iter(tensors)
        args, kwargs = tf.nest.map_structure(
            lambda leaf: next(unused) if isinstance(leaf, tf.TensorSpec) else leaf, signature
        )
        return function(*args, **kwargs)

    traced = _trace(flat, specs)
    if traced.graph.deferred_external_captures:
        raise CompileError("this function captures a value that TensorFlow computes in each call")

    def with_constants(*tensors: Any) -> Any:
        """Inlines captured tensors, since XLA must see those that serve as a shape or an axis."""
        captured = [
            x if x.dtype == tf.resource else tf.constant(x.numpy(), x.dtype)
            for x in traced.captured_inputs
        ]
        return traced._call_flat(list(tensors), captured)

    closed = _trace(with_constants, specs)
    variables = _variables_of(closed, {id(v.handle): v for v in traced.variables})
    try:
        text: str = from_concrete_function(closed)(stage="stablehlo", platform_name=None)
    except ValueError as error:
        cause = str(error).removeprefix("Failed getting HLO text: '").partition("\n")[0]
        raise CompileError(f"TensorFlow cannot give this function as StableHLO: {cause}") from None
    aliases = _ALIAS.findall(text[: text.index("func.func")])
    assigned = {int(result or 0): variables[int(n) - len(specs)] for n, result in aliases}
    in_order = [assigned[result] for result in sorted(assigned)]
    return Exported(text, variables, in_order, traced.structured_outputs)


def _trace(function: Callable[..., Any], specs: list[Any]) -> Any:
    return tf.function(function, jit_compile=True, autograph=False).get_concrete_function(*specs)


def _variables_of(concrete: Any, by_handle: dict[int, Any]) -> list[Any]:
    variables = [by_handle.get(id(handle)) for handle in concrete.captured_inputs]
    for variable in variables:
        if variable is None:
            raise CompileError("this function uses a resource that is no variable, such as a table")
        if not variable.shape.is_fully_defined():
            raise CompileError(f"the variable {variable.name} has no static shape")
    return variables
