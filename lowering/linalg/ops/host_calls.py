"""This module lowers the ops that the host serves."""

from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from refc.dialects.core.op import Value
from refc.dialects.core.types import BOOL, ElementType, element_of, type_of
from refc.dialects.scalar.expression import constant
from refc.dialects.scalar.indices import Indices
from refc.dialects.stablehlo.custom_call import ExternalCall, ShapeAssertion
from refc.dialects.testing import check, harness
from refc.dialects.upstream import cf
from refc.dialects.upstream.func import MissingBody
from refc.host import feeds
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.host import traced
from refc.lowering.linalg.ops.constants import emit_constant


@lowers(check.Check)
def check_(op: check.Check, b: Builder) -> Sequence[Value]:
    """The host compares, so that the code under test never judges itself."""
    ins = [
        b.tabulate((), partial(traced, x)) if isinstance(x.type, ElementType) else x
        for x in op.operands
    ]
    if isinstance(op, check.AgainstConstant):
        ins.append(emit_constant(op.value, b))
    return b.host_call(op.target, ins, config=op.config)


@lowers(harness.Probe)
def probe(op: harness.Probe, b: Builder) -> Value:
    """The host keeps a copy of the operand."""
    b.host_call(feeds.PROBE, [op.operand], config={"probe_id": op.probe_id})
    return op.operand


@lowers(harness.Print)
def print_(op: harness.Print, b: Builder) -> Sequence[Value]:
    """The host prints the operand."""
    return b.host_call(feeds.PRINT, [op.operand])


@lowers(ShapeAssertion)
def shape_assertion(op: ShapeAssertion, b: Builder) -> Sequence[Value]:
    """The replay checks the condition, and calls Python only if it fails."""
    holds, *values = op.inputs
    b.check(b.on_host(holds, type=BOOL), op.error_message, list(map(b.on_host, values)))
    return []


@lowers(ExternalCall)
def external_call(op: ExternalCall, b: Builder) -> Sequence[Value]:
    """The host calls the target, which fills results whose sizes are known before."""
    op.check_can_run()
    outs = [(_result_shape(op, b, x.index), element_of(x)) for x in op.results]
    return b.host_call(op.call_target_name, op.arguments, outs, op.config)


def _result_shape(op: ExternalCall, b: Builder, position: int) -> Indices:
    declared = type_of(op.results[position])
    if declared.is_static:
        return list(map(constant, declared.static_shape))
    if op.indices_of_shape_operands:
        return b.sizes_in(op.inputs[op.indices_of_shape_operands[position]])
    if position in op.aliased:
        return b.shape(op.aliased[position])
    raise op.error(
        f"@{op.call_target_name} needs indices_of_shape_operands or an alias to size its {declared}"
    )


@lowers(cf.Assert)
def assert_(op: cf.Assert, b: Builder) -> Sequence[Value]:
    """The host checks the condition as it replays the commands."""
    b.check(traced(op.condition), op.msg)
    return []


@lowers(MissingBody)
def missing_body(op: MissingBody, b: Builder) -> NoReturn:
    """This is an error, since the program calls a function that it only declares."""
    raise op.refusal()
