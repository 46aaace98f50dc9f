"""Brings every spelling of TOSA into the form of TOSA 1.0.

Three spellings are in use: that from before 1.0, the attribute form of 1.0, and the keyword form.
They differ mostly in what is an attribute and what an operand. The ops define only the newest form:

    %y = tosa.reshape %x {new_shape = array<i64: 6>}   ->   %s = tosa.const_shape dense<6>
                                                            %y = tosa.reshape %x, %s
"""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute

from refc.dialects.core import syntax
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.constraints import literal
from refc.dialects.core.kinds import FLAG, FLOAT, INT, INTS, SYMBOL, is_index_list, list_kind
from refc.dialects.core.op import Op, Value, walk
from refc.dialects.core.quantized import stored
from refc.dialects.core.types import (
    BOOL,
    I32,
    INDEX,
    ElementType,
    TensorType,
    integer_type,
    tensor_type,
)
from refc.dialects.tosa.base import ShapeType, Tosa
from refc.dialects.tosa.control import CondIf, WhileLoop, Yield
from refc.dialects.tosa.elementwise import Clamp, Mul
from refc.dialects.tosa.image import Resize
from refc.dialects.tosa.movement import Const, ConstShape, Pad, Reshape, Transpose
from refc.dialects.tosa.scaling import Rescale
from refc.dialects.tosa.variables import Variable, VariableRead, VariableWrite
from refc.lowering.rewriting import Inserter

_ENUMERATIONS = ("nan_mode", "rounding_mode", "mode")
_LAST_WORD = re.compile(r"(\w+)\W*$")
_ZERO_POINT = re.compile(r"(\w+_zp) = (-?\d{1,10})\b")
_SHAPES = ("shape", "start", "size", "multiples", "scale", "offset", "border")
_FORMER_NAMES = {"shape": "new_shape", "input1_zp": "input_zp", "pad_const": "input_zp"}
_DYNAMIC = -(2**63)  # Some versions wrote this for a size of -1.


def upgrade_tosa(module: builtin.ModuleOp) -> None:
    """Brings every spelling of TOSA into the form of TOSA 1.0."""
    for op in walk(module):
        _upgrade(op)


def _upgrade(op: Op) -> None:
    if isinstance(op, CondIf):
        _capture_arguments(op)
        _make_condition_scalar(op)
    elif isinstance(op, Yield) and isinstance(loop := op.parent_op(), WhileLoop):
        if op.parent_region() is loop.regions[0]:
            _make_condition_scalar(op)
    elif isinstance(op, Variable | VariableRead | VariableWrite):
        with _as_attributes(op) as given:
            _upgrade_variable(op, given)
    elif isinstance(op, Tosa):
        with _as_attributes(op) as given:
            _upgrade_attributes(op, given)
            if op.operands and (element := _element_in(op.operands[0].type)):
                _upgrade_by_op(op, given, element)
                _make_operands(op, given, element)


@contextmanager
def _as_attributes(op: Op) -> Iterator[dict[str, Attribute]]:
    """Yields the op's properties and attributes as one dictionary to change, then parts them."""
    op.attributes, op.properties = op.properties | op.attributes, {}
    yield op.attributes
    syntax.claim_properties(op)


def _upgrade_variable(op: Op, given: dict[str, Attribute]) -> None:
    """The generic syntax gives a name, a shape and an element type where a global has its own."""
    if isinstance(name := given.pop("name", None), builtin.StringAttr):
        is_declaration = isinstance(op, Variable)
        given |= {"sym_name": name} if is_declaration else {"global": SYMBOL.encode(name.data)}
    if "var_shape" in given and isinstance(element := given.get("type"), ElementType):
        if (sizes := _integers(given.pop("var_shape"))) is None:
            raise op.error("needs 'var_shape' to be a list of sizes")
        given["type"] = tensor_type((None if size < 0 else size for size in sizes), element)


def _element_in(type: Attribute) -> ElementType | None:
    element = type.element if isinstance(type, TensorType) else None
    given = type.element_type if isinstance(type, builtin.UnrankedTensorType) else element
    return stored(given) if isinstance(given, ElementType) else None


def _upgrade_attributes(op: Tosa, given: dict[str, Attribute]) -> None:
    for key in _ENUMERATIONS:  # An enumeration may be written as `#tosa.nan_mode<IGNORE>`.
        attribute = given.get(key)
        if isinstance(attribute, builtin.UnregisteredAttr) and (
            word := _LAST_WORD.search(str(attribute))
        ):
            given[key] = builtin.StringAttr(word[1])
    for key, number in _ZERO_POINT.findall(str(given.pop("quantization_info", ""))):
        given[key] = INT.encode(int(number))
    if isinstance(op, Const) and "values" in given:
        given["value"] = given.pop("values")


def _upgrade_by_op(op: Tosa, given: dict[str, Attribute], element: ElementType) -> None:
    if isinstance(op, Clamp):
        for end in ("min", "max"):
            on_floats, on_integers = given.pop(f"{end}_fp", None), given.pop(f"{end}_int", None)
            if (bound := on_floats if element.is_float else on_integers) is not None:
                given.setdefault(f"{end}_val", bound)
    elif isinstance(op, Rescale) and "double_round" in given:
        # Without `scale32` the flag had no effect.
        flags = given.pop("double_round"), given.get("scale32", FLAG.encode(False))
        mode = "DOUBLE_ROUND" if all(map(FLAG.decode, flags)) else "SINGLE_ROUND"
        given.setdefault("rounding_mode", builtin.StringAttr(mode))
    elif isinstance(op, Transpose) and len(op.operands) == 2:
        if (perms := literal(op.operands[1])) is None:
            raise op.error("needs its permutation to be a constant")
        given["perms"], op.operands = perms, op.operands[:1]
    elif isinstance(op, Pad) and len(op.operands) > 1:
        _flatten_padding(op)
    elif isinstance(op, Resize) and "output_size" in given:
        _upgrade_strides(op, given, element)
    elif op.name == "tosa.transpose_conv2d" and "dilation" in given:
        op.require(_integers(given.pop("dilation")) == (1, 1), "its dilation is 1")


def _integers(attribute: Attribute) -> tuple[int, ...] | None:
    return (list_kind(INT) if isinstance(attribute, builtin.ArrayAttr) else INTS).decode(attribute)


def _upgrade_strides(op: Resize, given: dict[str, Attribute], element: ElementType) -> None:
    """Until late 2022, `resize` had an output size, and strides in floats or in fixed point."""
    keys = "output_size", "stride", "offset", "shift", "stride_fp", "offset_fp"
    old = {key: given.pop(key, builtin.ArrayAttr([])) for key in keys}
    type, counts = op.operands[0].type, _integers(old["output_size"]) or ()
    image = [size for size in type.shape[1:3] if size] if isinstance(type, TensorType) else []
    if element.is_float:
        steps, starts = (_fractions(op, old[key]) for key in ("stride_fp", "offset_fp"))
        pairs = zip(steps, starts, strict=False)
        units = [math.lcm(step.denominator, start.denominator) for step, start in pairs]
    else:
        shift = INT.decode(old["shift"]) or 0
        op.require(0 < shift <= 11, "'shift' is from 1 to 11")
        units = [2**shift] * 2
        steps, starts = (
            [Fraction(n, 2**shift) for n in _integers(old[key]) or ()]
            for key in ("stride", "offset")
        )
    columns = image, counts, units, steps, starts
    op.require({*map(len, columns)} == {2}, "it has 2 static sizes, strides and offsets")
    scale, offset, border = list[int](), list[int](), list[int]()
    for size, count, unit, step, start in zip(*columns, strict=True):
        scale += [unit, int(step * unit)]
        offset.append(int(start * unit))
        border.append(int((start + step * (count - 1) - (size - 1)) * unit))
    op.operands = [*op.operands, *(_shape(op, tuple(sizes)) for sizes in (scale, offset, border))]


def _fractions(op: Op, attribute: Attribute) -> list[Fraction]:
    """Returns the ratios of sizes that these floats were rounded from."""
    numbers = list_kind(FLOAT).decode(attribute) or ()
    op.require(all(map(math.isfinite, numbers)), "its strides and offsets are finite")
    ratios = [Fraction(x).limit_denominator(2**11) for x in numbers]
    pairs = zip(numbers, ratios, strict=True)
    are_near = all(abs(x - y) <= 1e-6 * max(1, abs(x)) for x, y in pairs)
    op.require(are_near, "its strides and offsets are ratios of sizes of at most 2048")
    return ratios


def _flatten_padding(op: Pad) -> None:
    """The padding was once a tensor with a row for each dimension."""
    padding = op.operands[1]
    if not (isinstance(type := padding.type, TensorType) and type.shape[1:] == (2,) and type.count):
        return
    if (held := literal(padding)) and is_index_list(held):
        op.operands[1] = _shape(op, tuple(map(int, held.array.flat)))
    else:
        op.operands[1] = _reshaped(op, padding, (type.count,), type.element)


def _make_operands(op: Tosa, given: dict[str, Attribute], element: ElementType) -> None:
    """The last operands of many ops were attributes, and those that are 0 could be left out."""
    for field in op.operand_fields[len(op.operands) :]:
        name = field.name
        attribute = given.pop(name, None) or given.pop(_FORMER_NAMES.get(name, name), None)
        is_number = name.endswith("_zp") or name == "pad_const"
        if is_number or (isinstance(op, Mul) and name == "shift"):
            if (number := INT.decode(attribute) if attribute else 0) is None:
                raise op.error(f"needs '{name}' to be an integer")
            is_own_type = name == "pad_const" or (is_number and element.is_float)
            other = I32 if is_number else integer_type(8)
            value = _constant(op, name, (number,), element if is_own_type else other)
        elif attribute is None or (numbers := _integers(attribute)) is None:
            raise op.error(f"needs '{name}'")
        elif name in _SHAPES:
            value = _shape(op, tuple(-1 if size == _DYNAMIC else size for size in numbers))
        else:
            value = _constant(op, name, numbers, integer_type(8) if name == "shift" else I32)
        op.operands = [*op.operands, value]


def _constant(user: Op, name: str, numbers: tuple[int, ...], type: ElementType) -> Value:
    if type.is_integer and not all(type.limits[0] <= n <= type.limits[1] for n in numbers):
        raise user.error(f"needs '{name}' to fit in {type}")
    value = DenseAttr.of(np.array(numbers, np.int64), type)
    return Inserter(user).insert(Const.build(value.type, value=value)).result


def _shape(user: Op, sizes: tuple[int, ...]) -> Value:
    if not all(INDEX.limits[0] <= size <= INDEX.limits[1] for size in sizes):
        raise user.error("has a size that does not fit in i64")
    value = DenseAttr.of(np.array(sizes, np.int64), INDEX)
    return Inserter(user).insert(ConstShape.build(ShapeType.of(len(sizes)), value=value)).result


def _reshaped(user: Op, value: Value, sizes: tuple[int, ...], element: ElementType) -> Value:
    op = Reshape.build(tensor_type(sizes, element), input1=value, shape=_shape(user, sizes))
    return Inserter(user).insert(op).result


def _make_condition_scalar(op: Op) -> None:
    """A condition may be any tensor of one element."""
    type = op.operands[0].type if op.operands else None
    if isinstance(type, TensorType) and type.rank and type.count == 1 and type.element is BOOL:
        op.operands[0] = _reshaped(op, op.operands[0], (), BOOL)


def _capture_arguments(op: CondIf) -> None:
    """Both branches take the operands after the condition as their arguments."""
    given = op.operands[1:]
    for block in op.blocks:
        if block.args:
            fits = block.arg_types == tuple(value.type for value in given)
            op.require(fits, "each branch takes the operands after the condition")
        for argument, value in zip(block.args, given, strict=False):
            argument.replace_all_uses_with(value)
            block.erase_arg(argument)
    op.operands = op.operands[:1]
