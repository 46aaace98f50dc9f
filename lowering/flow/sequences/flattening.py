"""This module flattens a loop whose inner loops have no bound, so that each of its steps has one.

A kernel can return only between two steps of its outermost loop. So a step of the flat loop takes
a few steps of an inner one, and if they are not enough, the next step resumes there:

    while (%x) {                   while (%x, %y, %resume = 0) {
      %y = f(%x)                     if %resume == 0: %y = f(%x)
      %z = while (%y) {...}   ->     %y, %n = while (%y) {...}, for at most 32 steps
      yield g(%z)                    if %n < 32: %x = g(%y)
    }                                yield %x, %y, %n == 32 }

Each value that must outlast such a pause has a *slot* among the values that the loop carries.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from xdsl.ir import Block

from refc.dialects.core.op import Op, Value, captures, last_op, ops_of, yielded
from refc.dialects.core.types import I32, INDEX, ElementType, TensorType
from refc.dialects.scalar.expression import Scalar, captured, constant, select
from refc.dialects.upstream import scf, tensor
from refc.dialects.upstream.arith import expression_of
from refc.lowering.analysis.last_uses import LastUses, earlier_version
from refc.lowering.flow.sequences.strip_mining import limit_steps
from refc.lowering.rewriting import Inserter, copy_body

_STEPS_AT_ONCE = 32  # Most searches and rejection samplers end within so many steps.


def flattened(loop: scf.While, inner_loops: Sequence[scf.While]) -> scf.While | None:
    """Inserts a flat copy before `loop`, whose first results are the same. Both loops stay.

    It returns None if a tensor of a dynamic size would need a slot.
    """
    ops = ops_of(loop.after)
    cuts = [-1, *map(ops.index, inner_loops), len(ops) - 1]
    segments = [ops[start + 1 : stop] for start, stop in pairwise(cuts)]
    slots = _assign_slots(loop, segments, inner_loops)
    types = [type for _, type in sorted({n: x.type for x, n in slots.items()}.items())]
    if any(isinstance(type, TensorType) and not type.is_static for type in types):
        return None

    ahead, count = Inserter(loop), len(loop.inits)
    inits = [*loop.inits, *(_any_value(ahead, type) for type in (*types[count:], I32))]
    before, after = (Block(arg_types=[*types, I32]) for _ in range(2))
    before.add_op(test := scf.Condition.build(values=[]))
    after.add_op(scf.Yield.build(values=[]))
    flat = ahead.insert(scf.While.build(*types, I32, inits=inits, before=before, after=after))
    goes_on = expression_of(copy_body(loop.before, before.args[:count], test)[0])
    test.operands = [Inserter(test).emit(goes_on | captured(before.args[-1]).ne(0)), *before.args]

    step, resume = _Step(after, slots), captured(after.args[-1])
    runs, paused_in = resume.eq(0), constant(0, I32)
    for number, (segment, inner) in enumerate(zip(segments, inner_loops, strict=False), 1):
        step.add_segment(segment, runs, dict(zip(inner.results, inner.inits, strict=True)))
        runs |= resume.eq(number)
        pauses = step.add_loop(inner, runs)
        runs, paused_in = runs & ~pauses, select(pauses, number, paused_in)
    following = dict[Value, Value](zip(loop.after.args, yielded(loop.after), strict=True))
    step.add_segment(segments[-1], runs, following)
    last_op(after).operands = [*step.held, step.b.emit(paused_in)]
    return flat


def _any_value(b: Inserter, type: object) -> Value:
    if isinstance(type, ElementType):
        return b.emit(constant(0, type))
    assert isinstance(type, TensorType)
    return b.insert(tensor.Empty.build(type, sizes=[])).result


def _assign_slots(
    loop: scf.While, segments: Sequence[Sequence[Op]], inner_loops: Sequence[scf.While]
) -> dict[Value, int]:
    """Numbers the slots. An update in place stays in the slot of what it updates."""
    found: dict[Value, int] = {argument: argument.index for argument in loop.after.args}
    uses, replaced = LastUses(), set[Value]()

    def add(value: Value) -> None:
        version = value
        while (old := earlier_version(version)) is not None and old not in replaced:
            if not (isinstance(op := version.owner, Op) and uses.can_overwrite(old, op)):
                break
            replaced.add(version := old)
            if old in found:
                break
        is_update = version in found and version.type == value.type
        found[value] = found[version] if is_update else max(found.values(), default=-1) + 1

    for number, segment in enumerate(segments[:-1]):
        inner, end = inner_loops[number], last_op(loop.after)
        later = [*(op for ops in segments[number + 1 :] for op in ops), *inner_loops[number + 1 :]]
        needed = {*captures(inner), *end.operands}
        needed.update(value for op in later for value in (*op.operands, *captures(op)))
        for value in (*(x for op in segment for x in op.results if x in needed), *inner.results):
            add(value)
    return found


class _Step:
    """Writes the body of the flat loop. `held` is what each slot holds at the end of it so far."""

    def __init__(self, body: Block, slots: Mapping[Value, int]) -> None:
        self.b, self._slots = Inserter(last_op(body)), slots
        self.held = list[Value](body.args[:-1])

    def _from_slots(self) -> dict[Value, Value]:
        return {value: self.held[slot] for value, slot in self._slots.items()}

    def add_segment(self, ops: Sequence[Op], runs: Scalar, moves: Mapping[Value, Value]) -> None:
        """Copies `ops` into a branch, which ends by giving each key of `moves` its value."""
        copies = self._from_slots()
        branch = Block([op.clone(copies) for op in ops])
        kept = {x: x for op in ops for x in op.results if x in self._slots}
        written = {self._slots[x]: copies.get(y, y) for x, y in (kept | dict(moves)).items()}
        branch.add_op(scf.Yield.build(values=list(written.values())))
        switch = scf.IndexSwitch.build(
            *(value.type for value in written.values()),
            selector=self.b.emit(runs.to(INDEX)),
            cases=[1],
            default=Block([scf.Yield.build(values=[self.held[slot] for slot in written])]),
            more=[branch],
        )
        for slot, result in zip(written, self.b.insert(switch).results, strict=True):
            self.held[slot] = result

    def add_loop(self, inner: scf.While, runs: Scalar) -> Scalar:
        """Copies a few steps of `inner`, and returns whether it may have more to take."""
        copy, slots = inner.clone(self._from_slots()), [self._slots[x] for x in inner.results]
        copy.operands = [self.held[slot] for slot in slots]
        runs = captured(self.b.emit(runs))
        *results, taken = limit_steps(self.b.insert(copy), _STEPS_AT_ONCE, runs).results
        for slot, result in zip(slots, results, strict=True):
            self.held[slot] = result
        return captured(taken).eq(_STEPS_AT_ONCE)
