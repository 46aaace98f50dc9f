"""Results in the storage of donated arguments."""

from collections.abc import Sequence
from itertools import takewhile

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import stream
from refc.dialects.core.op import Op, Value, last_op, ops_of, walk, yielded
from refc.dialects.iree import hal
from refc.dialects.stream.donation import Reuse
from refc.dialects.upstream.func import Func, donated, functions
from refc.lowering.analysis.early_ops import early_ops
from refc.lowering.analysis.ranks import ranks_of
from refc.lowering.analysis.storage import with_loops
from refc.lowering.rewriting import Inserter, replace
from refc.lowering.stream.utils.building import pinned


def reuse_donated(module: ModuleOp) -> None:
    """Gives a result the storage of a donated argument that is dead by then, or that it copies."""
    for function in functions(module):
        # Ranks may all be given the same array.
        if donated(function) and ranks_of(module, function).get("ranks", 1) == 1:
            _reuse(function)


def _reuse(function: Func) -> None:
    ops = ops_of(function.body)
    top = list(takewhile(set(early_ops(function)).__contains__, ops))
    pairs = _pairs(function, known={result for op in top for result in op.results})
    reuses = {
        alloc: pinned(
            Reuse.build(stream.EXTERNAL, size=alloc.size, tensor=argument), hal.device_of(alloc)
        )
        for alloc, argument in pairs.items()
    }
    for reuse in reuses.values():
        Inserter(ops[len(top)]).insert(reuse)
    for alloc, reuse in reuses.items():
        replace(alloc, reuse.results)


def _pairs(function: Func, known: set[Value]) -> dict[stream.Alloc, Value]:
    """The argument that each allocation can take, if its sizes are among the `known`."""
    steps = {op: step for step, op in enumerate(walk(function.body))}
    results = {
        position: (export.result.type, alloc, _Span([alloc], steps))
        for position, value in enumerate(yielded(function.body))
        if isinstance(export := value.owner, stream.Export)
        and type(alloc := export.source.owner) is stream.Alloc
        and known.issuperset([alloc.size, *export.sizes])
    }
    choices = []
    for argument, wanted in donated(function).items():
        imports = [op for use in argument.uses if isinstance(op := use.operation, stream.Import)]
        old, devices = _Span(imports, steps), set(map(hal.device_of, imports))
        for position in results if wanted is None else results.keys() & {wanted}:
            type_, alloc, new = results[position]
            is_copy = old.last == new.first and isinstance(new.first_user, stream.CmdCopy)
            is_alike = type_ == argument.type and devices <= {hal.device_of(alloc)}
            if is_alike and (is_copy or old.last < new.first):
                choices.append(((not is_copy, new.first - old.last), alloc, argument))
    pairs, taken = dict[stream.Alloc, Value](), set[Value]()
    for _, alloc, argument in sorted(choices, key=lambda choice: choice[0]):  # copies spared first
        if alloc not in pairs and argument not in taken:
            pairs[alloc] = argument
            taken.add(argument)
    return pairs


class _Span:
    """The first and the last step that use some storage. A use in a loop spans the whole loop."""

    def __init__(self, sources: Sequence[Op], steps: dict[Op, int]) -> None:
        users = [with_loops(use.operation) for op in sources for use in op.result.uses]
        ends = (last_op(user.blocks[-1]) if user.regions else user for user in users)
        self.first_user = min(users, key=steps.__getitem__, default=None)
        self.first = steps[self.first_user] if self.first_user else 0
        self.last = max(map(steps.__getitem__, ends), default=-1)
