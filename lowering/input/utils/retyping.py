"""Changes the element types of a whole program."""

from collections.abc import Callable
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, FunctionType, ModuleOp, TupleType
from xdsl.ir import Attribute
from xdsl.rewriter import Rewriter

from refc.dialects.core.op import walk
from refc.dialects.core.types import ElementType, TensorType, tensor_type
from refc.dialects.iree.globals import Global, PointerType
from refc.lowering.traversal import values_defined_by

Change = Callable[[ElementType], ElementType]


def retype(module: ModuleOp, change: Change) -> None:
    """Changes the types of all values, globals and signatures. Constants are left to the caller."""
    for op in walk(module):
        for value in values_defined_by(op):
            if (new := retyped(value.type, change)) != value.type:
                Rewriter.replace_value_with_new_type(value, new)
        key = "type" if isinstance(op, Global) else "function_type"
        if key in op.properties:
            op.properties[key] = retyped(op.properties[key], change)


def retyped(type: Attribute, change: Change) -> Any:
    match type:
        case ElementType():
            return change(type)
        case TensorType():
            return tensor_type(type.shape, change(type.element), type.bounds)
        case PointerType():
            return PointerType(retyped(type.data, change))
        case TupleType():
            return TupleType(retyped(type.types, change))
        case FunctionType():
            return FunctionType(retyped(type.inputs, change), retyped(type.outputs, change))
        case ArrayAttr():
            return ArrayAttr(retyped(part, change) for part in type)
    return type
