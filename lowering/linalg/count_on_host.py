"""This pass keeps a loop's counters on the host, which then never waits to decide a step.

A front end's loop carries its counter as a tensor, and to read that the host must wait for all the
work so far. But where the next value follows from the last by integer arithmetic, the host can
compute it too:

    while (%i = %zero, %x)                      %last = extract %n
      extract %i < extract %n                   while (%x, %k = 0)
    do                                   ->       %k < %last
      yield map(%i + 1), f(%x)                  do
                                                  yield f(%x), %k + 1

The tensor stays beside the scalar if a kernel reads it. So every step launches the same work, and
a GPU can repeat one recording.
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from refc.dialects.core.op import Op, Value, last_op, yielded
from refc.dialects.core.types import TensorType, element_of
from refc.dialects.scalar.expression import Captured, Read, Scalar, nodes, read, rewrite
from refc.dialects.upstream import scf, tensor
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.func import Func, functions
from refc.lowering.cleanup import remove_dead_code
from refc.lowering.linalg.builder.host import HostValues, is_in_range, suits_host, traced
from refc.lowering.rewriting import Inserter, erase, rebuild, replace
from refc.lowering.traversal import host_ops


def count_on_host(module: ModuleOp) -> None:
    """Lets the host compute a loop's counters itself, and read its bounds once."""
    for function in functions(module):
        # The innermost loop goes first, since its bounds and first values may read outer counters.
        if loops := [op for op in reversed(host_ops(function.body)) if isinstance(op, scf.While)]:
            counted = list(map(_count, loops))
            _hoist_reads(function)
            remove_dead_code(function.body)
            for loop in counted:
                _drop_unread(loop)


def _count(loop: scf.While) -> scf.While:
    """Returns the loop with a scalar for each counter that the host reads."""
    steps = _steps_of(loop)
    wanted = [n for n in steps if any(_reads_of(block.args[n]) for block in loop.blocks)]
    for n in wanted:  # The list grows as the loop runs.
        wanted += [other for other in _counters_in(steps[n], loop) if other not in wanted]
    if not wanted:
        return loop
    ahead, end = Inserter(loop), last_op(loop.after)
    inits = [ahead.emit(_first_value(loop.inits[n])) for n in wanted]
    end.operands = [*end.operands, *map(Inserter(end).emit, map(steps.__getitem__, wanted))]
    for block in loop.blocks:
        for n, init in zip(wanted, inits, strict=True):
            _read_instead(block.args[n], block.insert_arg(init.type, len(block.args)))
    test = last_op(loop.before)
    test.operands = [test.operands[0], *loop.before.args]
    new = rebuild(loop, [*loop.inits, *inits], loop.before.arg_types)
    assert isinstance(new, scf.While)
    replace(loop, new.results[: -len(wanted)])
    for n, last in zip(wanted, new.results[-len(wanted) :], strict=True):
        _read_instead(new.results[n], last)
    return new


def _steps_of(loop: scf.While) -> dict[int, Scalar]:
    """Returns each counter's next value, by its position, in terms of counters and invariants."""
    host, steps = HostValues(), dict[int, Scalar]()

    def within(node: Scalar) -> Scalar:
        return traced(node.value, loop.is_ancestor) if isinstance(node, Captured) else node

    for n, value in enumerate(yielded(loop.after)):
        if isinstance(value.type, TensorType) and not value.type.shape:
            [step] = rewrite([host.resolve(read(value, ()))], within)
            if suits_host(step := host.resolve(step)):
                steps[n] = step
    while others := [n for n, step in steps.items() if not _is_known(step, loop, steps)]:
        del steps[others[0]]
    return steps


def _is_known(step: Scalar, loop: scf.While, counters: dict[int, Scalar]) -> bool:
    for node in nodes([step]):
        if isinstance(node, Read):
            is_counter = node.tensor in [loop.after.args[n] for n in counters]
            if not (is_counter or (is_in_range(node) and not _is_inside(node.tensor, loop))):
                return False
        elif isinstance(node, Captured) and _is_inside(node.value, loop):
            return False
    return True


def _counters_in(step: Scalar, loop: scf.While) -> list[int]:
    tensors = {node.tensor for node in nodes([step]) if isinstance(node, Read)}
    return [argument.index for argument in loop.after.args if argument in tensors]


def _first_value(init: Value) -> Scalar:
    resolved = HostValues().resolve(read(init, ()))
    return resolved if suits_host(resolved) else read(init, ())


def _is_inside(value: Value, loop: Operation) -> bool:
    return value.owner is not loop and loop.is_ancestor(value.owner)


def _reads_of(value: Value) -> list[tensor.Extract]:
    """Returns the reads of `value` that the host makes, without those of kernels."""
    reads = (use.operation for use in value.uses if isinstance(use.operation, tensor.Extract))
    return [op for op in reads if isinstance(op.parent_op(), Func | scf.While | scf.IndexSwitch)]


def _read_instead(counter: Value, scalar: Value) -> None:
    assert element_of(counter) is scalar.type
    for op in _reads_of(counter):
        replace(op, [scalar])


def _hoist_reads(function: Func) -> None:
    """Moves each read that gives the same in every step ahead of the loops."""
    hoisted: dict[tuple[Operation, Scalar], Value] = {}
    for op in host_ops(function.body):
        if isinstance(op, tensor.Extract):
            element = read(op.tensor, map(expression_of, op.indices))
            loop = _outermost_without(op, op.tensor)
            if loop and isinstance(element, Read) and is_in_range(element):
                if (loop, element) not in hoisted:
                    hoisted[loop, element] = Inserter(loop).emit(element)
                replace(op, [hoisted[loop, element]])


def _outermost_without(op: Operation, value: Value) -> Operation | None:
    """Returns the outermost loop around `op` that does not define `value`."""
    found = None
    while (parent := op.parent_op()) and not _is_inside(value, parent):
        found, op = parent if isinstance(parent, scf.While) else found, parent
    return found


def _drop_unread(loop: scf.While) -> None:
    """Stops carrying the tensors that now lead to nothing but each other's next values."""
    unused = [x.index for x in loop.results if isinstance(x.type, TensorType) and not x.uses]
    leads = {n: _places_led_to(loop, n) for n in unused}
    while needed := [n for n, places in leads.items() if not places <= leads.keys()]:
        del leads[needed[0]]
    if not leads:
        return
    kept = [n for n in range(len(loop.inits)) if n not in leads]
    test, end = map(last_op, loop.blocks)
    test.operands = [test.operands[0], *(loop.before.args[n] for n in kept)]
    end.operands = [end.operands[n] for n in kept]
    for block in loop.blocks:
        remove_dead_code(block)
        for n in sorted(leads, reverse=True):
            block.erase_arg(block.args[n])
    new = rebuild(loop, [loop.inits[n] for n in kept], loop.before.arg_types)
    for n, result in zip(kept, new.results, strict=True):
        loop.results[n].replace_all_uses_with(result)
    erase(loop)
    assert new.parent
    remove_dead_code(new.parent)


def _places_led_to(loop: scf.While, place: int) -> set[int | None]:
    """Returns the carried values that depend on this one, by position. None is any other use."""
    places: set[int | None] = set()
    pending: list[Value] = [block.args[place] for block in loop.blocks]
    seen: set[Op] = set()
    for value in pending:
        for use in value.uses:
            user = _top_op(use.operation, loop)
            if user is last_op(loop.after):
                places.add(use.index)
            elif user is last_op(loop.before):
                places.add(use.index - 1 if use.index else None)
            elif not user.is_pure:
                return {None}
            elif user not in seen:
                seen.add(user)
                pending += user.results
    return places


def _top_op(op: Operation, loop: scf.While) -> Op:
    """Returns the op of the loop's own blocks that `op` is, or is in."""
    while (parent := op.parent_op()) is not loop:
        assert parent
        op = parent
    assert isinstance(op, Op)
    return op
