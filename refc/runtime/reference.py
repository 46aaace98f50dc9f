"""The `reference` device: interprets the IR, at whatever level it was compiled from."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from refc.abi.signatures import Signature
from refc.dialects.core.interpreter import Interpreter, require_within_bounds
from refc.dialects.core.op import Op, walk
from refc.dialects.core.types import TensorType
from refc.dialects.stablehlo.custom_call import ExternalCall
from refc.dialects.stablehlo.tuples import leaf_types, leaves, nested
from refc.dialects.upstream.func import Func, entry_points, initializers
from refc.elements import Array
from refc.errors import ArtifactError
from refc.lowering.parameters import give_parameters
from refc.lowering.text import parse
from refc.runtime.artifact import Artifact
from refc.runtime.runner import Runner


def load(artifact: Artifact, plans: object) -> dict[str, Runner]:
    """Takes the arguments of every driver, though `reference` has no plans."""
    manifest = artifact.targets["reference"]
    blobs = list(map(artifact.blob, manifest["blobs"]))
    module = parse(artifact.blob(manifest["ir"]).decode(errors="replace"), blobs=blobs)
    give_parameters(module, artifact.parameters.weight)
    for op in walk(module):
        if isinstance(op, ExternalCall):
            op.check_can_run()
    functions = {function.sym_name: function for function in entry_points(module)}
    for name, signature in artifact.signatures(manifest).items():
        if name not in functions or not _has_signature(functions[name], signature):
            raise ArtifactError(f"this artifact is malformed: its IR lacks its @{name[:200]}")
    start = Interpreter()
    for initializer in initializers(module):  # Only a module that `holds_handles` still has any.
        start.run(initializer.body)
    return {name: partial(_run, function, start.globals) for name, function in functions.items()}


def _has_signature(function: Func, signature: Signature) -> bool:
    inputs, outputs = (
        [(t.shape, t.element.dtype) for t in leaf_types(types) if isinstance(t, TensorType)]
        for types in (function.inputs, function.outputs)
    )
    return (inputs, outputs) == (signature.inputs, signature.outputs)


def _run(function: Func, globals: dict[Op, Any], arguments: Sequence[Array]) -> list[Array]:
    for position, type in enumerate(leaf_types(function.inputs)):
        assert isinstance(type, TensorType)
        require_within_bounds(arguments[position], type, f"argument {position}", function.where)
    env = Interpreter()
    env.globals = globals
    results = env.run(function.body, nested(function.inputs, iter(arguments)))
    # The results are copied, since one may be a view of an argument or of a constant.
    return [result.copy() for result in leaves(results)]
