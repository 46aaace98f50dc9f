"""This pass moves each dispatch region into an executable of its own, outside the function.

An executable sees only its arguments, so it can be compared with others and compiled alone.
The tensors that the region captured become arguments, after the scalars and the dynamic sizes:

    %y = flow.dispatch.region {         flow.executable @map_0(%a) { %b = tanh %a }
      %t = tanh %x                ->
    }                                   %y = flow.dispatch @map_0(%x)
"""

from collections.abc import Iterator
from itertools import count

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value, captures, ops_of, walk, yielded
from refc.dialects.core.types import TensorType
from refc.dialects.iree import hal
from refc.dialects.upstream import func
from refc.dialects.upstream.func import Function, functions
from refc.dialects.upstream.tensor import dynamic_sizes
from refc.lowering.flow.sequences.outs import outs_for
from refc.lowering.rewriting import Inserter, move_to_end, replace
from refc.lowering.traversal import host_ops

# An executable's name starts with its kind, or with the prefix that stands for the kind here.
_PREFIXES: dict[flow.DispatchKind | None, str] = {
    flow.DispatchKind.REDUCTION: "reduce",
    flow.DispatchKind.ROWS: "reduce",
    flow.DispatchKind.CONTRACTION: "contract",
    flow.DispatchKind.ATTENTION: "contract",
    flow.DispatchKind.BANDS: "contract",
    flow.DispatchKind.SIBLINGS: "contract",
}


def outline_dispatches(module: ModuleOp) -> None:
    """Turns each region into an executable, whose arguments are what the region captured."""
    taken = {op.sym_name for op in module.ops if isinstance(op, Function)}
    numbers = count()
    for function in functions(module):
        for op in host_ops(function.body):
            if isinstance(op, flow.DispatchRegion):
                op.require(op.kind is not None, "it has a kind; `classify-dispatches` finds that")
                prefix = _PREFIXES.get(op.kind, str(op.kind))
                names = (f"{prefix}_{number}" for number in numbers)
                _outline(op, next(name for name in names if name not in taken), Inserter(function))


def _outline(region: flow.DispatchRegion, name: str, before_function: Inserter) -> None:
    scatter, outs = None, list[Value]()
    if region.kind is flow.DispatchKind.SEQUENCE:
        outs = outs_for(region)
    else:
        scatter = next((op for op in ops_of(region.body) if isinstance(op, linalg.Scatter)), None)
    if scatter:  # Without its outs, a tensor that it both reads and updates is captured as read.
        outs, scatter.operands = list(scatter.outs), scatter.sizes
    used = [value for value in captures(region) if scatter or value not in outs]
    ins = [value for value in used if isinstance(value.type, TensorType)]
    sizes = [size for value in (*ins, *outs) for size in dynamic_sizes(value)]
    scalars = [value for value in dict.fromkeys((*used, *sizes)) if value not in ins]

    body = Block(arg_types=[value.type for value in (*scalars, *ins, *outs)])
    inside: dict[Value, Value] = dict(zip(scalars, body.args, strict=False))
    tensors = list(_tied(body, (*ins, *outs), inside))
    inside.update(zip(ins if scatter else (*ins, *outs), tensors, strict=False))
    move_to_end(ops_of(region.body)[:-1], body)
    body.add_op(func.Return.build(values=yielded(region.body)))
    for op in walk(body):
        op.operands = [inside.get(value, value) for value in op.operands]
        hal.pin(op, None)  # Any device can run an executable.
        if op.where is None:
            op.location = region.location
    if scatter:
        scatter.operands = [*scatter.operands, *tensors[len(ins) :]]

    executable = flow.Executable.define(name, body, sym_visibility="private", kind=region.kind)
    executable.location = region.location
    before_function.insert(executable)
    dispatch = flow.Dispatch.build(
        *region.result_types, callee=name, scalars=scalars, ins=ins, outs=outs, sizes=region.sizes
    )
    replace(region, Inserter(region).insert(dispatch).results)


def _tied(body: Block, tensors: tuple[Value, ...], scalars: dict[Value, Value]) -> Iterator[Value]:
    """Yields the argument that stands for each tensor, tied to its dynamic sizes."""
    for value, argument in zip(tensors, body.args[len(scalars) :], strict=True):
        if sizes := [scalars[size] for size in dynamic_sizes(value)]:
            tie: Op = flow.TieShape.build(value.type, source=argument, sizes=sizes)
            body.add_op(tie)
            yield tie.result
        else:
            yield argument
