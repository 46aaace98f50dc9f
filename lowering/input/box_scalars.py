"""Turns each scalar in a public signature into a tensor of rank 0.

The runtime passes only tensors, but linalg and arith programs may take and return bare scalars.
Calls of such a function from inside the module are adjusted to match.

    func @main(%n: i32) -> i32 {        func @main(%t: tensor<i32>) -> tensor<i32> {
                                  ->      %n = tensor.extract %t[]
      return %n }                         %r = tensor.from_elements %n
                                          return %r }
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import Rewriter

from refc.dialects.core.op import last_op, walk
from refc.dialects.core.types import ElementType
from refc.dialects.upstream.func import Call, entry_points
from refc.lowering.boxing import Boxer, box_arguments, boxed_type


def box_scalars(module: ModuleOp) -> None:
    """Makes each scalar in a public signature a tensor without dimensions."""
    for function in entry_points(module):
        if any(isinstance(type, ElementType) for type in (*function.inputs, *function.outputs)):
            for op in walk(module):
                if isinstance(op, Call) and op.function is function:
                    _box_call(op)
            box_arguments(function.body)
            end = last_op(function.body)
            end.operands = list(map(Boxer(end).box, end.operands))
            function.update_signature()


def _box_call(call: Call) -> None:
    boxer = Boxer(call)
    arguments = list(map(boxer.box, call.arguments))
    new = Call.build(*map(boxed_type, call.result_types), arguments=arguments, callee=call.callee)
    Rewriter.replace_op(call, [], boxer.insert_boxed_form(new))
