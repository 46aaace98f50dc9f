"""Lowerings of the ops that the host serves."""

from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from refc.dialects import flow
from refc.dialects.core.op import Value
from refc.dialects.core.types import BOOL, ElementType, element_of, type_of
from refc.dialects.scalar.expression import Index, constant
from refc.dialects.stablehlo.custom_call import ExternalCall, ShapeAssertion
from refc.dialects.testing import check, harness
from refc.dialects.upstream import cf
from refc.dialects.upstream.func import MissingBody
from refc.host import feeds
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.host import traced
from refc.lowering.linalg.builder.nests import emit_sizes, type_with
from refc.lowering.linalg.ops.constants import emit_constant


@lowers(check.Check)
def check_(op: check.Check, b: Builder) -> Sequence[Value]:
    """A call of the host, so that the code under test never judges itself."""
    ins = [
        b.tabulate((), partial(traced, x)) if isinstance(x.type, ElementType) else x
        for x in op.operands
    ]
    if isinstance(op, check.AgainstConstant):
        ins.append(emit_constant(op.value, b))
    return b.insert(flow.HostCall.build(ins=ins, target=op.target, config=op.config)).results


@lowers(harness.Probe)
def probe(op: harness.Probe, b: Builder) -> Value:
    """A call of the host, which keeps a copy."""
    config = {"probe_id": op.probe_id}
    b.insert(flow.HostCall.build(ins=[op.operand], target=feeds.PROBE, config=config))
    return op.operand


@lowers(harness.Print)
def print_(op: harness.Print, b: Builder) -> Sequence[Value]:
    """A call of the host."""
    return b.insert(flow.HostCall.build(ins=[op.operand], target=feeds.PRINT)).results


@lowers(ShapeAssertion)
def shape_assertion(op: ShapeAssertion, b: Builder) -> Sequence[Value]:
    """A check in the replay, with no call of Python unless it fails."""
    holds, *values = op.inputs
    b.check(b.on_host(holds, type=BOOL), op.error_message, list(map(b.on_host, values)))
    return []


@lowers(ExternalCall)
def external_call(op: ExternalCall, b: Builder) -> Sequence[Value]:
    """A call of the host, into results whose sizes are known before it."""
    op.check_can_run()
    shapes = [_result_shape(op, b, position) for position in range(len(op.results))]
    call = flow.HostCall.build(
        *map(type_with, shapes, map(element_of, op.results)),
        ins=op.arguments,
        sizes=[size for shape in shapes for size in emit_sizes(b, shape)],
        target=op.call_target_name,
        config=op.config,
    )
    return b.insert(call).results


def _result_shape(op: ExternalCall, b: Builder, position: int) -> Sequence[Index]:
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
    """An error, since the program calls a function that it only declares."""
    raise op.refusal()
