"""Gives every function a body that ends with `func.return`, and a signature without attributes.

Exporters put many attributes on arguments and results. Only donation matters from here on, so it
moves to one attribute of the function. A mere declaration gets a body that fails if it is reached.

    func.func @main(%x {jax.buffer_donor = true})       func.func @main(%x)
        -> (T {jax.result_info = ""}) {            ->       attributes {refc.donated = [[0]]} {
      stablehlo.return %x                                 func.return %x
    }                                                   }
"""

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, FunctionType, ModuleOp
from xdsl.ir import Block

from refc.dialects.core.kinds import FLAG, INT
from refc.dialects.core.op import walk
from refc.dialects.stablehlo.common import Return
from refc.dialects.stablehlo.tuples import leaf_types
from refc.dialects.upstream import func
from refc.lowering.rewriting import Inserter, erase


def normalize_functions(module: ModuleOp) -> None:
    """Gives every function a body and a `func.return`, and records what it is donated."""
    for op in walk(module):
        if isinstance(op, func.Func):
            _add_missing_body(op)
            record_donations(op)
            for holder in (op.attributes, op.properties):
                holder.pop("arg_attrs", None)
                holder.pop("res_attrs", None)
            _replace_returns(op)


def _add_missing_body(function: func.Func) -> None:
    signature = function.properties.get("function_type")
    is_declaration = len(function.regions) == 1 and not function.blocks
    if is_declaration and isinstance(signature, FunctionType):
        missing = func.MissingBody.build(*signature.outputs)
        end = func.Return.build(values=missing.results)
        missing.location = end.location = function.location
        function.regions[0].add_block(Block([missing, end], arg_types=signature.inputs))


def record_donations(function: func.Func) -> None:
    """Reads JAX's attributes on the arguments. Positions count the tensors of tuples one by one."""
    listed = (function.properties | function.attributes).get("arg_attrs")
    if not isinstance(listed, ArrayAttr) or not function.blocks:
        return
    donations, position = list[tuple[int, ...]](), 0
    for argument, attributes in zip(function.blocks[0].args, listed.data, strict=False):
        given = attributes.data if isinstance(attributes, DictionaryAttr) else {}
        end = position + len(leaf_types([argument.type]))
        alias = given.get("tf.aliasing_output")
        if alias and (result := INT.decode(alias)) is not None:
            donations.append((position, result))
        elif (flag := given.get("jax.buffer_donor")) and FLAG.decode(flag):
            donations += [(leaf,) for leaf in range(position, end)]
        position = end
    if donations:
        function.attributes[func.DONATED] = func.DONATIONS.encode(tuple(donations))


def _replace_returns(function: func.Func) -> None:
    """VHLO has one return op for all regions, and JAX ends some functions with StableHLO's."""
    for block in function.blocks:
        if isinstance(end := block.last_op, Return) and not (end.results or end.regions):
            Inserter(end).insert(func.Return.build(values=end.operands))
            erase(end)
