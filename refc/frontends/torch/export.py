"""This module implements `refc.export`, which turns a call into an artifact that needs no PyTorch.

The traced graph takes the module's tensors as inputs. Here it gets a `main` around it, which checks
the sizes of its arguments, and has the weights as constants and the written buffers as globals.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from torch import Tensor, nn
from xdsl.dialects.builtin import ModuleOp, StringAttr

from refc.compiler import compile_module, flags_from
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Value
from refc.dialects.core.verifier import verify
from refc.dialects.iree import globals as variables
from refc.dialects.upstream.func import Func, Return, entry_points
from refc.errors import ArgumentError, CompileError
from refc.frontends.arrays import Array, Program
from refc.frontends.arrays.program import add_op
from refc.frontends.torch.aten import lower
from refc.frontends.torch.aten.dtypes import element_type
from refc.frontends.torch.guards import check_sizes, symbols_that_may_be_one
from refc.frontends.torch.tensors import as_array
from refc.frontends.torch.traces import LOCK, Trace
from refc.frontends.torch.trees import Arguments, build
from refc.frontends.torch.watch import Watch


def export_module(
    module: nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
    target: str,
    extra_args: Sequence[str],
) -> bytes:
    if not isinstance(module, nn.Module):
        raise ArgumentError(f"refc.export takes a torch.nn.Module, not a {type(module).__name__}")
    if not isinstance(args, tuple | list):
        raise ArgumentError(f"args is a tuple of arguments, not a {type(args).__name__}")
    flags, given = flags_from(extra_args), Arguments(args, kwargs)
    dimensions = given.dynamic_dimensions(module.forward, dynamic_shapes)
    arguments = Arguments(*build(given.form, list(map(_stretched, given.leaves, dimensions))))
    with LOCK:
        trace = Trace(module, module, arguments, dimensions)
        _require_repeatable(trace)
        program = lower(trace.graph, takes_seed=False).module
        may_be_one = symbols_that_may_be_one(module, trace, arguments)
        _add_main(program, trace, _names_of(module), may_be_one)
    return compile_module(program, [target, *(flags.target or [])], flags)


def _stretched(leaf: Any, dimensions: Mapping[int, Any]) -> Any:
    """Expands each dynamic size of 1 to 2, since PyTorch would take a 1 for a constant."""
    for d, dim in dimensions.items():
        is_static = dim is None or getattr(getattr(dim, "type", None), "name", "") == "STATIC"
        if leaf.shape[d] == 1 and not is_static:
            leaf = leaf.expand(*leaf.shape[:d], 2, *leaf.shape[d + 1 :])
    return leaf


def _require_repeatable(trace: Trace) -> None:
    """Refuses a call that changes any state but tensors, since an artifact keeps only those."""
    for key in trace.unsettled_in(Watch(trace.roots, trace.reads)).values():
        cause = f"a call changes {key!r}, on which the next call depends"
        raise CompileError(f"{cause}; call the module once first, or use torch.compile")


def _names_of(module: nn.Module) -> dict[int, str]:
    """Maps the `id` of each tensor to its key in a checkpoint, or else to its attribute's path."""
    plain = (
        (f"{path}.{name}".removeprefix("."), value)
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, Tensor)
    )
    named = [*chain(module.named_parameters(), module.named_buffers(), plain)]
    return {id(tensor): name for name, tensor in reversed(named)}


def _add_main(module: ModuleOp, trace: Trace, names: Mapping[int, str], may_be_one: Any) -> None:
    [body] = entry_points(module)
    body.properties |= {"sym_name": StringAttr("forward"), "sym_visibility": StringAttr("private")}
    types, first = dict(zip(trace.inputs, body.inputs, strict=True)), len(trace.held)
    kept = {n: names.get(id(trace.held[n]), f"state.{n}") for n in trace.kept}
    program, values = Program(), dict[int, Value]()
    program.location = body.location

    def contents(n: int) -> DenseAttr:
        element = element_type((tensor := trace.held[n]).dtype)
        dense = DenseAttr.of(as_array(tensor.cpu(), element.dtype), element)
        return dense.named(names.get(id(tensor), ""))

    needed = {*trace.inputs, *trace.result, *kept, *trace.replaced.values()}
    held = {n: contents(n) for n in sorted(needed) if n < first}
    with program.writing():
        values |= {n: program.add_argument(types[n]) for n in trace.inputs if n >= first}
        check_sizes(trace, [Array.of(x) for x in values.values()], may_be_one)
        for n, dense in held.items():
            if n in kept:
                values[n] = add_op("util.global.load", dense.type, symbol=kept[n]).result
            else:
                values[n] = add_op("constant", dense.type, value=dense).result
        inputs = [values[n] for n in trace.inputs]
        outputs = add_op("func.call", *body.outputs, callee="forward", arguments=inputs).results
        values |= dict(zip(trace.outputs, outputs, strict=True))
        for n, name in kept.items():
            if (new := values[trace.replaced.get(n, n)]).type != held[n].type:
                cause = f"the module keeps {name!r}, whose size is dynamic"
                raise CompileError(f"{cause}; use refc.jit")
            add_op("util.global.store", value=new, symbol=name)
        results = [values[n] for n in trace.result]
        program.end_block(Return.build(values=results))
    for n, name in kept.items():
        fields: dict[str, Any] = {"sym_name": name, "held": held[n].type, "initial_value": held[n]}
        module.body.block.add_op(variables.Global.build(is_mutable=True, **fields))
    module.body.block.add_op(main := Func.define("main", program.block))
    main.location = body.location
    verify(module)
