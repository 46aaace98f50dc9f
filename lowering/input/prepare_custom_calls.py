"""Makes custom calls independent of what `inline` and `flatten-tuples` remove.

Some custom calls name a function, such as a comparator, that `inline` would drop as unused. They
get a copy of it as a region. Layouts and aliases count a tuple as one operand, and a token has no
dimensions until it becomes a tensor, so a call on either loses those hints.

    custom_call @ApproxTopK(...) {called_computations = [@gt]}
        ->    custom_call @ApproxTopK(...) { the body of @gt }
"""

from xdsl.dialects.builtin import ModuleOp, TupleType

from refc.dialects.core.op import walk
from refc.dialects.stablehlo.custom_call import CustomCall, WithComputation
from refc.dialects.stablehlo.tuples import TokenType


def prepare_custom_calls(module: ModuleOp) -> None:
    """Copies into a custom call the function it computes with, and drops hints that go stale."""
    for op in walk(module):
        if isinstance(op, WithComputation) and not op.regions:
            assert op.computation.parent
            op.add_region(op.computation.parent.clone())
            del op.properties["called_computations"]
        types = (*op.operand_types, *op.result_types)
        if isinstance(op, CustomCall) and any(isinstance(t, TupleType | TokenType) for t in types):
            for key in ("operand_layouts", "result_layouts", "output_operand_aliases"):
                op.properties.pop(key, None)
