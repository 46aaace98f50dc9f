"""This pass rewrites every op of the input as loop nests, whatever its dialect.

The later phases then deal with maps, reductions, scatters and sorts alone. Each op is replaced by
the function in `ops/` that `@lowers` registers for its class. Dynamic sizes become index values,
and what the verifier could not check about them becomes an assertion:

    %r = stablehlo.negate %x            %n = tensor.dim %x, %c0
       : tensor<?xf32>            ->    %r = linalg.generic ins(%x) outs(tensor.empty(%n))
                                               { arith.negf }
"""

from xdsl.dialects.builtin import ModuleOp, TupleType
from xdsl.ir import BlockArgument

from refc.dialects.core.discovery import import_all
from refc.dialects.core.op import last_op, ops_of, walk
from refc.dialects.core.quantized import quantization_of
from refc.dialects.core.types import INDEX, TensorType, type_of
from refc.dialects.scalar.expression import constant
from refc.dialects.upstream import tensor
from refc.dialects.upstream.func import Func, functions
from refc.lowering.cleanup import remove_dead_code
from refc.lowering.linalg.builder import Builder
from refc.lowering.linalg.builder.nests import emit_tie


def convert_to_linalg(module: ModuleOp) -> None:
    """Rewrites each op of the input as loop nests, and its sizes as index values."""
    import_all("refc.lowering.linalg")  # Importing a lowering registers it.
    for function in functions(module):
        _check_types(function)
        _convert(function)


def _check_types(function: Func) -> None:
    """Refuses the types that earlier passes remove, since `refc opt` may have skipped those."""
    for op in walk(function):
        for type in function.inputs if op is function else op.result_types:
            if isinstance(type, TupleType):
                raise op.error("has a tuple, so flatten-tuples must run first")
            if isinstance(type, TensorType) and quantization_of(type.element):
                raise op.error("has a quantized type, so expand-quantized must run first")
    for type in function.inputs:
        if not isinstance(type, TensorType):
            raise function.error(f"takes {type}, but only ranked tensors can be lowered")


def _convert(function: Func) -> None:
    ops = ops_of(function.body)
    b = Builder(ops[0])
    for argument in function.body.args:
        _tie_argument(argument, b)
    for op in ops:
        b.lower(op)
    returning = last_op(function.body)
    returning.operands = [
        b.reshape(value, b.shape(value), declared)
        for value, declared in zip(returning.operands, function.outputs, strict=True)
    ]
    remove_dead_code(function.body)


def _tie_argument(argument: BlockArgument, b: Builder) -> None:
    dynamic = [d for d, size in enumerate(type_of(argument).shape) if size is None]
    dims = [
        b.insert(tensor.Dim.build(INDEX, source=argument, index=b.emit(constant(d))))
        for d in dynamic
    ]
    tied = emit_tie(b, argument, [dim.result for dim in dims])
    for dim in dims:
        dim.operands[0] = argument
    for d, bound in enumerate(type_of(argument).bounds):
        if bound is not None:
            size = b.shape(tied)[d]
            message = f"argument {argument.index} has a size of {{0}}, past its bound of {bound}"
            b.check(size <= bound, message, [size])
