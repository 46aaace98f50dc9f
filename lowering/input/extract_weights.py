"""Turns a program's weights into named parameters, which are read from a file at load.

The artifact then stays small, and serves any checkpoint of the same model. This runs only when a
flag asks. A parameter is named after its global or its `dense_resource`, if it has one.

    %w = constant dense_resource<fc>   ->   %w = flow.tensor.constant #flow.parameter.named<"fc">
"""

from functools import cache
from itertools import count

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import stablehlo
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Op, walk
from refc.dialects.core.types import INDEX
from refc.dialects.iree import hal, parameters
from refc.dialects.iree.globals import globals_of, set_initial_value
from refc.dialects.iree.parameters import Parameter, WeightAttr
from refc.dialects.iree.util import UnfoldableConstant
from refc.dialects.upstream import arith
from refc.dialects.upstream.func import functions
from refc.elements import Array
from refc.lowering.rewriting import Inserter, replace
from refc.lowering.traversal import host_ops

_LEAST_BYTES = 256  # By default, a smaller constant without a name stays in the program.


def extract_weights(
    module: ModuleOp,
    into: dict[str, Array] | None = None,
    scope: str = "",
    least_bytes: int | None = None,
) -> None:
    """Replaces each weight by a named parameter, whose elements go to a file.

    The elements are added to `into` by key, which is the name of a global or a resource if they
    have one. Without `least_bytes`, floats that have such a name are weights however few they are.
    """
    arrays, taken = {} if into is None else into, {"", *named_keys(module)}

    # Equal weights with different names stay apart, as a checkpoint may differ.
    @cache
    def as_parameter(value: DenseAttr, name: str) -> WeightAttr:
        keys = (f"{name or 'constant'}_{number}" for number in count())
        key = next(x for x in keys if x not in taken) if name in taken else name
        taken.add(key)
        arrays[key] = value.array
        return WeightAttr.of(Parameter(scope, key, value.type))

    def is_weight(value: DenseAttr, name: str) -> bool:
        element = value.type.element
        if element is INDEX or not value.type.rank or (value.is_splat and not name):
            return False
        size = (value.type.count or 0) * element.bytes
        if least_bytes is None:
            return size >= _LEAST_BYTES or bool(name and element.is_float)
        return size >= least_bytes

    for variable in globals_of(module):
        value = variable.initial_value
        if isinstance(value, DenseAttr) and value.type == variable.held:
            is_blank = value.is_splat and variable.is_mutable  # A cache of zeros is one.
            if is_weight(value, variable.sym_name) and not is_blank:
                set_initial_value(variable, as_parameter(value, variable.sym_name))
    for op in (op for function in functions(module) for op in host_ops(function.body)):
        if (value := _elements_of(op)) and is_weight(value, value.resource):
            constant = parameters.Constant.build(op.type, value=as_parameter(value, value.resource))
            replace(op, Inserter(op).insert(hal.pin(constant, hal.device_of(op))).results)


def named_keys(module: ModuleOp) -> set[str]:
    """Returns the keys of the parameters that the module has already."""
    held = (value for op in walk(module) for value in op.properties.values())
    origins = (value.origin for value in held if isinstance(value, WeightAttr))
    return {origin.key for origin in origins if isinstance(origin, Parameter)}


def _elements_of(op: Op) -> DenseAttr | None:
    kinds = arith.Constant | stablehlo.Constant | parameters.Constant
    is_plain = isinstance(op, kinds) and not isinstance(op, UnfoldableConstant)
    value = op.properties.get("value")
    return value if is_plain and isinstance(value, DenseAttr) else None
