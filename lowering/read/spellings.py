"""Brings a module that was just read, as text or as bytecode, into today's spelling.

This runs before the verifier, so each step leaves alone whatever it does not recognise.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    ModuleOp,
    StringAttr,
    TupleType,
)
from xdsl.ir import Attribute, Block, Data, Operation, SpacedOpaqueSyntaxAttribute, TypeAttribute
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.exceptions import ParseError

from refc.dialects.core import syntax
from refc.dialects.core.attributes import DenseAttr, IntsAttr, NumberAttr
from refc.dialects.core.declaration import SEGMENT_SIZES
from refc.dialects.core.kinds import INT, INTS, Kind
from refc.dialects.core.op import Op, Value, describe_location, walk
from refc.dialects.core.types import I32
from refc.dialects.stablehlo.attributes import CONV
from refc.dialects.stablehlo.common import Return
from refc.dialects.stablehlo.tuples import GetTupleElement, Tuple
from refc.dialects.upstream import func
from refc.dialects.upstream.func import Func, MissingBody
from refc.errors import CompileError
from refc.lowering.read.arithmetic import expand_arithmetic
from refc.lowering.read.donations import keep_donations
from refc.lowering.read.parser.builtin import BuiltinParser
from refc.lowering.read.tosa import respell_tosa

_RNG_ALGORITHMS = {0: "DEFAULT", 1: "THREE_FRY", 2: "PHILOX"}
_ONCE_GAVE_TUPLES = {
    f"stablehlo.{name}"
    for name in (
        *("batch_norm_training", "batch_norm_grad", "rng_bit_generator"),
        *("reduce", "reduce_window", "sort"),
    )
}


def normalise(module: ModuleOp, is_mhlo: bool) -> None:
    _merge_nested_modules(module)
    for op in walk(module):
        respell_tosa(op)
        syntax.claim_properties(op)
        _respell_segment_sizes(op)
        for field in op.property_fields:
            if (attribute := op.properties.get(field.key)) is not None:
                op.properties[field.key] = _respelled(attribute, field.kind, field.key)
        if isinstance(op, Func):
            _mark_missing_body(op)
            keep_donations(op)
            _drop_signature_hints(op)
            _respell_returns(op)
        if is_mhlo and op.name in ("stablehlo.if", "stablehlo.case"):
            _capture_branch_arguments(op)
        if is_mhlo and op.name in _ONCE_GAVE_TUPLES:
            _unpack_tuples(op)
        expand_arithmetic(op)


def _merge_nested_modules(module: ModuleOp) -> None:
    blocks = [block for region in module.regions for block in region.blocks]
    is_plain = len(module.regions) == len(blocks) == 1 and not blocks[0].args
    if not is_plain or module.operands or module.results:
        cause = "a module has one block, and no operands or results"
        raise CompileError(cause, describe_location(module.location))
    if not isinstance(module.properties.get("sym_name", StringAttr("")), StringAttr):
        raise CompileError("a module's name is a string", describe_location(module.location))
    for op in list(module.ops):
        if isinstance(op, ModuleOp):
            _merge_nested_modules(op)
            Rewriter.inline_block(op.body.block, InsertPoint.before(op))
            module.attributes = op.attributes | module.attributes
            name = module.attributes.pop("sym_name", op.properties.get("sym_name"))
            if isinstance(name, StringAttr):
                module.properties.setdefault("sym_name", name)
            Rewriter.erase_op(op)


def _mark_missing_body(function: Func) -> None:
    signature = function.properties.get("function_type")
    is_declaration = len(function.regions) == 1 and not function.regions[0].blocks
    if is_declaration and isinstance(signature, FunctionType):
        function.regions[0].add_block(MissingBody.block(signature, function.location))


def _respell_returns(function: Func) -> None:
    """VHLO has one return for all regions, and JAX ends some functions with StableHLO's."""
    for block in function.blocks:
        if isinstance(ending := block.last_op, Return) and not (ending.results or ending.regions):
            returning = func.Return.build(values=ending.operands)
            returning.location = ending.location
            Rewriter.replace_op(ending, returning)


def _drop_signature_hints(function: Func) -> None:
    """Such as `jax.result_info`."""
    for holder in (function.properties, function.attributes):
        holder.pop("arg_attrs", None)
        holder.pop("res_attrs", None)


# Attributes


def _respell_segment_sizes(op: Op) -> None:
    """Once `operand_segment_sizes = dense<[1, 2]> : vector<2xi32>`."""
    for holder in (op.attributes, op.properties):
        if "operand_segment_sizes" in holder:
            sizes = INTS.decode(holder.pop("operand_segment_sizes")) or ()
            op.properties[SEGMENT_SIZES] = IntsAttr.of(sizes, I32)


def _respelled(attribute: Attribute, kind: Kind[Any], key: str) -> Attribute:
    """Arrays were dense tensors, enumerations were strings, and records were dictionaries."""
    if (value := kind.decode(attribute)) is not None:
        is_dense_list = isinstance(attribute, DenseAttr) and isinstance(value, tuple)
        return kind.encode(value) if is_dense_list else attribute
    if key == "rng_algorithm" and (number := INT.decode(attribute)) is not None:
        attribute = StringAttr(_RNG_ALGORITHMS.get(number, ""))
    if kind.read:
        with suppress(ParseError, ValueError):
            text = _as_keyword_value(attribute)
            parser = BuiltinParser(Context(), f"raw {text[1:-1]}" if kind is CONV else text, "")
            value = kind.read(parser)
            parser.parse_characters("")
            return kind.encode(value)
    return attribute


def _as_keyword_value(attribute: Attribute) -> str:
    """As today's pretty syntax would give it after `keyword =`."""
    if isinstance(attribute, DictionaryAttr) and all(map(str.isidentifier, attribute.data)):
        entries = (f"{key} = {_as_keyword_value(value)}" for key, value in attribute.data.items())
        return f"<{', '.join(entries)}>"
    if isinstance(attribute, ArrayAttr):
        return f"[{', '.join(map(_as_keyword_value, attribute.data))}]"
    if isinstance(attribute, StringAttr | SpacedOpaqueSyntaxAttribute):
        word = attribute.data if isinstance(attribute, Data) else None
        if isinstance(word, str) and word.isidentifier():
            return word
    if isinstance(attribute, NumberAttr):
        return str(attribute).partition(" : ")[0]
    if isinstance(attribute, TypeAttribute):
        return str(attribute)
    if (values := INTS.decode(attribute)) is not None:
        return str(list(values))
    raise ValueError("it has no such form")


# The signatures that MHLO took from XLA's HLO, until 2022


def _capture_branch_arguments(op: Op) -> None:
    """Each branch had an operand of its own, which it took as an argument."""
    blocks = op.blocks
    if len(op.operands) == 1 + len(blocks) and all(len(block.args) == 1 for block in blocks):
        for block, operand in zip(blocks, op.operands[1:], strict=True):
            block.args[0].replace_all_uses_with(operand)
            block.erase_arg(block.args[0])
        op.operands = op.operands[:1]


def _unpack_tuples(op: Op) -> None:
    """Several results came as one tuple, from the op and from its body."""
    for block in op.blocks:
        if isinstance(ending := block.last_op, Return) and _tuple_types(ending.operands):
            ending.operands = list(_elements(ending.operands[0], block, ending))
    if (types := _tuple_types(op.results)) and (parent := op.parent):
        flat = op.create(
            operands=op.operands,
            result_types=types,
            properties=op.properties,
            attributes=op.attributes,
            regions=[op.detach_region(region) for region in op.regions],
        )
        packed = Tuple.build(op.result.type, val=flat.results)
        flat.location = packed.location = op.location
        parent.insert_ops_before([flat, packed], op)
        op.result.replace_all_uses_with(packed.result)
        parent.erase_op(op)


def _tuple_types(values: Sequence[Value]) -> Sequence[Attribute]:
    """Those of its elements, if `values` is one tuple."""
    type = values[0].type if len(values) == 1 else None
    return type.types.data if isinstance(type, TupleType) else ()


def _elements(packed: Value, block: Block, user: Operation) -> Iterator[Value]:
    for index, type in enumerate(_tuple_types([packed])):
        element = GetTupleElement.build(type, operand=packed, index=index)
        element.location = user.location
        block.insert_op_before(element, user)
        yield element.result
