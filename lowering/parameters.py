"""This module rewrites named parameters outside the pipeline: for a front end, and at a load."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from xdsl.dialects.builtin import ArrayAttr, FunctionType, ModuleOp

from refc.dialects.core.op import walk
from refc.dialects.core.types import TensorType
from refc.dialects.iree.parameters import Constant, Parameter, WeightAttr
from refc.dialects.upstream.func import Func
from refc.elements import Array


def bind_arguments(function: Func, keys: Mapping[int, str]) -> None:
    """Replaces the arguments at these positions by the parameters that have these keys."""
    body = function.body
    for position in sorted(keys, reverse=True):
        argument = body.args[position]
        if not (isinstance(argument.type, TensorType) and argument.type.is_static):
            raise function.error(f"cannot take {argument.type} as the parameter {keys[position]!r}")
        constant = Constant.of(WeightAttr.of(Parameter("", keys[position], argument.type)))
        constant.location = function.location
        assert body.first_op
        body.insert_op_before(constant, body.first_op)
        argument.replace_all_uses_with(constant.result)
        body.erase_arg(argument)
    for holder in (function.properties, function.attributes):
        if isinstance(hints := holder.get("arg_attrs"), ArrayAttr):
            holder["arg_attrs"] = ArrayAttr(x for n, x in enumerate(hints) if n not in keys)
    function.properties["function_type"] = FunctionType.from_lists(body.arg_types, function.outputs)


def give_parameters(module: ModuleOp, find: Callable[[bytes], Array]) -> None:
    """Gives each parameter its elements, for the interpreter. `find` reads those of a recipe."""
    for op in walk(module):
        value = op.properties.get("value")
        if isinstance(value, WeightAttr) and isinstance(origin := value.origin, Parameter):
            array = find(origin.recipe(value.layout)).view(value.type.element.dtype)
            op.properties["value"] = WeightAttr.of(replace(origin, type=value.type, given=array))
