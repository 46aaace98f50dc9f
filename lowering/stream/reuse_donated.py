"""Lets a result take the storage of an argument that its caller has donated.

That saves an allocation, and often a copy of a whole buffer, such as a cache of which one row
changes. The argument must be dead before the result is first written, or be copied into it. The
copy stays, since a driver may refuse the donation; if it accepts, the copy does nothing.

    %old = import %cache                %new = resource.reuse %size, %cache
    %new = resource.alloc %size   ->    %old = import %cache
    cmd.copy %old, %new                 cmd.copy %old, %new
    cmd.dispatch outs(%new)             cmd.dispatch outs(%new)
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import stream
from refc.dialects.core.op import Value, ops_of, yielded
from refc.dialects.iree import hal
from refc.dialects.upstream.func import Func, donated, functions
from refc.lowering.analysis.early_ops import early_ops, first_late_op
from refc.lowering.analysis.live_ranges import LiveRanges
from refc.lowering.analysis.ranks import ranks_of
from refc.lowering.rewriting import Inserter, replace


def reuse_donated(module: ModuleOp) -> None:
    """Gives a result the storage of a donated argument that is dead by then, or that it copies."""
    for function in functions(module):
        # Ranks may all be given the same array.
        if donated(function) and ranks_of(module, function).get("ranks", 1) == 1:
            _reuse(function)


def _reuse(function: Func) -> None:
    ops, anchor = ops_of(function.body), first_late_op(function, early_ops(function))
    top = ops[: ops.index(anchor)]
    pairs = _pairs(function, known={result for op in top for result in op.results})
    reuses = {}
    for alloc, argument in pairs.items():
        new = stream.Reuse.build(
            stream.EXTERNAL, size=alloc.size, tensor=argument, uninitialized=True
        )
        reuses[alloc] = Inserter(anchor).insert(hal.pin(new, hal.device_of(alloc)))
    for alloc, reuse in reuses.items():
        replace(alloc, reuse.results)


def _pairs(function: Func, known: set[Value]) -> dict[stream.Alloc, Value]:
    """Pairs the allocations of results whose sizes are `known` with the arguments they take."""
    ranges = LiveRanges(function.body)
    results = {
        position: (export.result.type, alloc, ranges[alloc.result])
        for position, value in enumerate(yielded(function.body))
        if isinstance(export := value.owner, stream.Export)
        and type(alloc := export.source.owner) is stream.Alloc
        and known.issuperset([alloc.size, *export.sizes])
    }
    choices = []
    for argument, wanted in donated(function).items():
        imports = [op for use in argument.uses if isinstance(op := use.operation, stream.Import)]
        old, devices = ranges[argument], set(map(hal.device_of, imports))
        for position in results if wanted is None else results.keys() & {wanted}:
            type_, alloc, new = results[position]
            is_copy = old.last == new.first and isinstance(ranges.ops[new.first], stream.CmdCopy)
            is_alike = type_ == argument.type and devices <= {hal.device_of(alloc)}
            if is_alike and (is_copy or old.last < new.first):
                choices.append(((not is_copy, new.first - old.last), alloc, argument))
    # Pairs that save a copy come first, and then those whose live ranges are closest.
    pairs, taken = dict[stream.Alloc, Value](), set[Value]()
    for _, alloc, argument in sorted(choices, key=lambda choice: choice[0]):
        if alloc not in pairs and argument not in taken:
            pairs[alloc] = argument
            taken.add(argument)
    return pairs
