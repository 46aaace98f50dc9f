"""Custom calls, made independent of what later passes remove."""

from xdsl.dialects.builtin import ModuleOp, TupleType

from refc.dialects.core.op import walk
from refc.dialects.stablehlo.custom_call import CustomCall, WithComputation


def prepare_custom_calls(module: ModuleOp) -> None:
    """Copies into a custom call the function it computes with, and drops its hints on tuples."""
    for op in walk(module):
        if isinstance(op, WithComputation) and not op.regions:
            assert op.computation.parent
            op.add_region(op.computation.parent.clone())
            del op.properties["called_computations"]
        types = (*op.operand_types, *op.result_types)
        if isinstance(op, CustomCall) and any(isinstance(type, TupleType) for type in types):
            for key in ("operand_layouts", "result_layouts", "output_operand_aliases"):
                op.properties.pop(key, None)
