"""The `reference` device: interprets the IR, at whatever level it was compiled from."""

from collections.abc import Sequence
from functools import partial

from refc.dialects.core.interpreter import Interpreter, require_within_bounds
from refc.dialects.core.op import walk
from refc.dialects.core.types import TensorType
from refc.dialects.func import Func, entry_points
from refc.dialects.parameters import give_parameters
from refc.dialects.stablehlo.custom_call import ExternalCall
from refc.dialects.stablehlo.tuples import leaf_types, leaves, nested
from refc.dialects.text import parse
from refc.elements import Array
from refc.host import streams
from refc.runtime.artifact import Artifact
from refc.runtime.signatures import Runner


def load(artifact: Artifact) -> dict[str, Runner]:
    module = parse(artifact.blob(artifact.targets["reference"]["ir"]).decode())
    give_parameters(module, artifact.parameters.weight)
    for op in walk(module):
        if isinstance(op, ExternalCall):
            op.check_can_run()
    return {function.sym_name: partial(_run, function) for function in entry_points(module)}


def _run(function: Func, arguments: Sequence[Array]) -> list[Array]:
    for position, type in enumerate(leaf_types(function.inputs)):
        assert isinstance(type, TensorType)
        require_within_bounds(arguments[position], type, f"argument {position}", function.where)
    with streams.for_one_call():
        results = Interpreter().run(function.body, nested(function.inputs, iter(arguments)))
    # Copies, since a result may be a view of an argument or of a constant.
    return [result.copy() for result in leaves(results)]
