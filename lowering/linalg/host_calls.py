"""Lowerings of the ops that the host serves."""

from collections.abc import Sequence
from functools import partial

from refc.dialects import arith, check, flow
from refc.dialects.core.op import Value
from refc.dialects.core.types import ElementType
from refc.dialects.scalar.expression import captured
from refc.lowering.linalg.builder import Builder, lowers


@lowers(check.Check)
def check_(op: check.Check, b: Builder) -> Sequence[Value]:
    """A call of the host, so that the code under test never judges itself."""
    ins = [
        b.tabulate((), partial(captured, x)) if isinstance(x.type, ElementType) else x
        for x in op.operands
    ]
    if isinstance(op, check.AgainstConstant):
        ins.append(b.insert(arith.Constant.of(op.value)).result)
    return b.insert(flow.HostCall.build(ins=ins, target=op.target, config=op.config)).results
