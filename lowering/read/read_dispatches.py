"""Makes executables and dispatches, as IREE spells them, functions of values and calls of them.

In text, a dispatch's body loads from and stores to bindings. Passes find it easier to follow
values, and `dialects/flow/bindings.py` prints those as bindings again:

    flow.executable @e {
      flow.executable.export @f                       flow.executable @f(%x) {
      builtin.module { func.func @f(%in, %out) {  ->    %y = tanh %x
        %x = load %in; %y = tanh %x                     return %y
        store %y, %out } } }                          }

`flow.dispatch.workgroups` has such a body in place, and becomes a `flow.dispatch.region`.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, SymbolRefAttr
from xdsl.ir import Attribute

from refc.dialects import flow
from refc.dialects.core.kinds import INT, list_kind
from refc.dialects.core.op import Op, Value, ops_of, walk
from refc.dialects.core.types import ElementType, type_of
from refc.dialects.flow.dispatches import ENTRY_POINTS, DispatchWorkgroups, Export
from refc.dialects.iree.signatures import TIED, UNTIED
from refc.dialects.upstream import func
from refc.lowering.read.bindings import Positions, to_values
from refc.lowering.rewriting import Inserter, erase, replace

Path = tuple[str, ...]  # This is the name of an executable, and then that of its export.


class _Call(NamedTuple):
    """This is what a dispatch says in IREE's groups of operands."""

    op: Op
    arguments: Sequence[Value]
    sizes: Sequence[Value]
    tied: Sequence[int]


def read_dispatches(module: ModuleOp) -> None:
    """Makes executables and dispatches take and give values, where IREE's syntax has bindings."""
    ops = walk(module)
    for op in reversed(ops):
        if isinstance(op, DispatchWorkgroups):
            _to_region(op)
    paths = {
        op: _path(op)
        for op in ops
        if isinstance(op, flow.Dispatch) and ENTRY_POINTS in op.properties | op.attributes
    }
    counts = {path: len(_call(op).arguments) for op, path in paths.items()}
    executables = [op for op in ops_of(module.body.block) if isinstance(op, flow.Executable)]
    flat = {op.sym_name for op in executables if "function_type" in op.properties}
    entries = _flatten_executables([x for x in executables if x.sym_name not in flat], counts)
    for op, path in paths.items():
        call = _call(op)
        if path not in entries and path[-1] not in flat:
            raise op.error(f"names @{'::@'.join(path)}, which is not defined")
        # An executable that was spelled as a function takes its operands as they come.
        count = len(call.arguments)
        as_written = Positions([*range(count)], [*range(count, count + len(op.results))])
        _to_dispatch(call, *entries.get(path, (path[-1], as_written)))


def _path(op: Op) -> Path:
    listed = (op.properties | op.attributes)[ENTRY_POINTS]
    # Any further entry points compute the same, for other hardware.
    first = next(iter(listed.data), None) if isinstance(listed, ArrayAttr) else None
    if not isinstance(first, SymbolRefAttr):
        raise op.error("needs a symbol as its entry point")
    return tuple(name.data for name in (first.root_reference, *first.nested_references))


def _call(op: Op) -> _Call:
    counts, operands = op.group_sizes(), list(op.operands)
    op.require(len(counts) == 4 and sum(counts) == len(operands), "its operands are in 4 groups")
    arguments = operands[counts[0] :][: counts[1]]
    listed = (op.properties | op.attributes).get(TIED, ArrayAttr([]))
    tied = list_kind(INT).decode(listed) or [UNTIED] * len(op.results)
    fits = len(tied) == len(op.results) and all(UNTIED <= n < len(arguments) for n in tied)
    op.require(fits, "each result is new, or tied to an operand")
    return _Call(op, arguments, operands[sum(counts[:3]) :], tied)


def _flatten_executables(
    executables: Sequence[flow.Executable], counts: dict[Path, int]
) -> dict[Path, tuple[str, Positions]]:
    """Makes an executable of each export, and returns its name and the order of its arguments."""
    exports = [(op, x) for op in executables for x in walk(op) if isinstance(x, Export)]
    uses = Counter(export.sym_name for _, export in exports)
    entries: dict[Path, tuple[str, Positions]] = {}
    for old, export in exports:
        path = old.sym_name, export.sym_name
        name = export.sym_name if uses[export.sym_name] == 1 else "_".join(path)
        body = _exported(old, export).regions[0].clone().detach_block(0)
        entries[path] = name, to_values(export, body, counts.get(path), func.Return)
        new = flow.Executable.define(name, body)
        new.properties |= {k: v for k, v in old.properties.items() if k != "sym_name"}
        new.attributes = dict(old.attributes)
        Inserter(old).insert(new)
    for old in executables:
        erase(old)
    return entries


def _exported(executable: Op, export: Export) -> Op:
    for op in walk(executable):
        if isinstance(op, func.Func) and op.sym_name == export.function_ref:
            op.check_fields()
            return op
    raise export.error(f"names @{export.function_ref}, which its executable does not define")


def _in_order_of_bindings(call: _Call, positions: Positions) -> list[int]:
    """Returns the result of the dispatch that each written binding gives."""
    unclaimed, count, results = list(positions.gives), len(call.arguments), {}
    for result, tied in enumerate(call.tied):
        # A tie is by name, and one value may be several operands.
        same = [n for n in unclaimed if n < count and call.arguments[n] is call.arguments[tied]]
        choices = same if tied != UNTIED and same else [n for n in unclaimed if n >= count]
        call.op.require(choices, "its body writes a binding for each result")
        unclaimed.remove(choices[0])
        results[choices[0]] = result
    call.op.require(not unclaimed, "it has a result for each binding that its body writes")
    return [results[n] for n in positions.gives]


def _results(call: _Call, order: Sequence[int]) -> tuple[list[Attribute], list[Value]]:
    """Returns the types and the dynamic sizes of the results, in this order."""
    results, rest = call.op.results, iter(call.sizes)
    counts = [type_of(result).shape.count(None) for result in results]
    call.op.require(sum(counts) == len(call.sizes), "it has an index for each dynamic dimension")
    sizes = [[next(rest) for _ in range(count)] for count in counts]
    return [results[n].type for n in order], [size for n in order for size in sizes[n]]


def _take_place(call: _Call, new: Op, order: list[int]) -> None:
    new.attributes = {k: v for k, v in call.op.attributes.items() if k not in (TIED, ENTRY_POINTS)}
    Inserter(call.op).insert(new)
    replace(call.op, [new.results[order.index(n)] for n in range(len(order))])


def _to_dispatch(call: _Call, callee: str, positions: Positions) -> None:
    call.op.require(len(positions.takes) == len(call.arguments), "operands match the executable")
    order = _in_order_of_bindings(call, positions)
    arguments = [call.arguments[n] for n in positions.takes]
    scalars = [x for x in arguments if isinstance(x.type, ElementType)]
    ins, outs = arguments[len(scalars) :], list[Value]()
    # A tie only saves a copy. It is kept where it has the form that refc's own dispatches have.
    if (
        UNTIED not in call.tied
        and [call.arguments[call.tied[n]] for n in order] == ins[-len(order) :]
    ):
        ins, outs = ins[: -len(order)], ins[-len(order) :]
    types, sizes = _results(call, order)
    new = flow.Dispatch.build(
        *types, callee=callee, scalars=scalars, ins=ins, outs=outs, sizes=sizes
    )
    _take_place(call, new, order)


def _to_region(op: DispatchWorkgroups) -> None:
    op.check_fields()
    call, body = _call(op), op.regions[0].detach_block(0)
    positions = to_values(op, body, len(call.arguments), flow.Return)
    arguments = [call.arguments[n] for n in positions.takes]
    op.require(body.arg_types == tuple(x.type for x in arguments), "its body takes its operands")
    for inner, outer in zip(body.args, arguments, strict=True):
        inner.replace_all_uses_with(outer)
        body.erase_arg(inner)
    order = _in_order_of_bindings(call, positions)
    types, sizes = _results(call, order)
    _take_place(call, flow.DispatchRegion.build(*types, sizes=sizes, body=body), order)
