"""This module parses stream ops as refc 0.1.0 printed them, in artifacts and exported suites.

They had StableHLO's syntax then, with their operands in one list:

    %y = stream.resource.subview %x, %offset, %size : (...) -> !stream.resource<transient>
"""

import re
from typing import Any, ClassVar

from xdsl.ir import Attribute
from xdsl.parser import Parser

from refc.dialects import stream
from refc.dialects.core.kinds import SYMBOL
from refc.dialects.core.op import Body, Op, Operands, Property

# Every function of that time has such an op, and none has this syntax now.
OLD_STREAM = re.compile(r"stream\.tensor\.(?:export|borrow|import) %[^:\n]*: \(")


class _Giving(Op):
    result_count: ClassVar[int | None] = None
    values = Operands(Attribute)


class _Taking(_Giving):
    result_count = 0


class _Execute(_Giving):
    body = Body()


class _Dispatch(Op):
    result_count = None
    scalars = Operands(Attribute)
    ins = Operands(Attribute)
    outs = Operands(Attribute)
    callee = Property(SYMBOL, "callee")


def parse_old_stream_op(cls: type[Op], parser: Parser) -> Op:
    if cls.name.endswith(".call"):
        return cls.parse(parser)
    cls = stream.AsyncCopy if cls is stream.AsyncTransfer else cls
    if issubclass(cls, stream.Dispatch):
        old: Op = _Dispatch.parse(parser)
    elif issubclass(cls, stream.Execute):
        old = _Execute.parse(parser)
    else:
        is_void = issubclass(cls, stream.Dealloca | stream.WriteBack | stream.Yield)
        old = (_Taking if is_void else _Giving).parse(parser)
    types = [stream.TIMEPOINT] if cls is stream.Dealloca else old.result_types
    try:
        op = cls.build(*types, **_fields(cls, old))
    except (IndexError, KeyError, ValueError):
        parser.raise_error(f"{cls.name} has the wrong number of operands or results")
    op.attributes |= old.attributes
    old.drop_all_references()
    return op


def _fields(cls: type[Op], old: Op) -> dict[str, Any]:
    values = list(old.operands)
    fields: dict[str, Any] = {}
    if isinstance(old, _Dispatch):
        first, resources = len(old.ins), old.ins + old.outs
        fields = {"callee": old.callee, "scalars": old.scalars, "resources": resources}
        if cls is stream.AsyncDispatch:
            return fields | {"tied": range(first, len(resources))}
        return fields | {"accesses": (stream.READ,) * first + (stream.UPDATE,) * len(old.outs)}
    if isinstance(old, _Execute):
        return {"awaits": values, "body": old.regions[0].detach_block(0)}
    if issubclass(cls, stream.WriteBack):
        return {"source": values[0], "tensor": values[1], "encoding": values[1].type}
    for field in cls.operand_fields:
        is_list = isinstance(field, Operands)
        fields[field.name], values = (values, []) if is_list else (values[0], values[1:])
    if issubclass(cls, stream.Import | stream.Export):
        fields["encoding"] = (fields.get("tensor") or old.result).type
    return fields | ({"uninitialized": True} if issubclass(cls, stream.Alloc) else {})
