"""This pass has a loop read what it needs of a large tensor before it updates that tensor.

An update is in place only if nothing reads the old version during or after it. Otherwise each step
copies the whole tensor, and the loop takes quadratic time. So the pass moves each such reader ahead
of the update. A reader that cannot move, since it is the update or needs its result, gets what it
needs of the tensor from a small map that can:

    %y = scatter %x[%i, :] =         ->      %row = map f(%x[%i - 1, :])
           f(%x[%i - 1, :])                  %y = scatter %x[%i, :] = %row[:]
"""

import math
from collections import defaultdict
from typing import cast

from xdsl.ir import Block

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value, captures, ops_of, walk
from refc.dialects.core.types import TensorType, type_of
from refc.dialects.linalg.nest import Nest, loops_over
from refc.dialects.scalar.expression import (
    Accumulator,
    Captured,
    Read,
    Scalar,
    loops_in,
    nodes,
    read,
    reads_in,
    substitute,
)
from refc.dialects.scalar.indices import loops_at
from refc.dialects.upstream import arith
from refc.lowering.analysis.estimates import estimated_count
from refc.lowering.analysis.last_uses import earlier_version, is_defined_in, users_of, viewed
from refc.lowering.analysis.unrolling import is_tiny
from refc.lowering.cleanup import function_pass, remove_dead_code
from refc.lowering.flow.form_dispatches import copy_in_helpers, wrap
from refc.lowering.linalg.builder.nests import emit_nest
from refc.lowering.rewriting import Inserter, move_before, replace
from refc.lowering.traversal import has_effects, ops_in_loops

_OF_NESTS = tuple(flow.DispatchKind.NEST | flow.DispatchKind.ROWS)


@function_pass
def read_before_updates(body: Block) -> None:
    """Moves the reads of a tensor in a loop ahead of its update, which then needs no copy."""
    for op in ops_in_loops(body):
        for result in op.results if op.regions else ():
            old = earlier_version(result)
            if old and isinstance(old.type, TensorType) and not is_tiny(old.type.shape):
                _clear_the_way(op, old)


def _clear_the_way(update: Op, old: Value) -> None:
    block = update.parent
    assert block is not None
    users = {block.find_ancestor_op_in_block(user) for user in users_of(old)}
    ops = ops_of(block)
    readers = [op for op in ops[ops.index(update) :] if op in users]
    later = ops[ops.index(update) : ops.index(readers[-1]) + 1]  # The update itself is a reader.

    # These values exist only once the update has run, or an op with effects that follows it.
    late, is_past_check = set[Value](update.results), False
    for op in later:
        if is_past_check and _may_need_check(op):
            late.update(op.results)
            readers = [reader for reader in readers if reader is not op]
        elif has_effects(op) or not late.isdisjoint(_inputs(op)):
            late.update(op.results)
        is_past_check |= any(isinstance(inner, flow.Assert) for inner in walk(op))

    needed = set[Value]()
    for op in readers:
        is_stuck = op is update or not op.results or op.results[0] in late
        needed.update(_take_reads_out(op, update, old, late) if is_stuck else op.results)
    moved = []
    ops = ops_of(block)
    for op in reversed(ops[ops.index(update) + 1 :] if needed else []):
        if not needed.isdisjoint(op.results):
            moved.append(op)
            needed.update(_inputs(op))
    move_before(reversed(moved), update)


def _inputs(op: Op) -> list[Value]:
    return [*op.operands, *captures(op)]


def _may_need_check(op: Op) -> bool:
    """Returns whether `op` could go out of bounds if it ran before a check of dynamic sizes."""
    if isinstance(op, flow.DispatchRegion):
        nests = [x.nest for x in ops_of(op.body) if isinstance(x, linalg.Structured)]
        is_static = all(size.known is not None for nest in nests for size in nest.sizes)
        return not (op.kind in _OF_NESTS and is_static)
    return not isinstance(op, arith.Arithmetic | arith.Constant | flow.Reshape)


def _take_reads_out(reader: Op, update: Op, old: Value, late: set[Value]) -> list[Value]:
    """Has a dispatch read small tensors in place of `old`, if it can. Returns those tensors."""
    if not isinstance(reader, flow.DispatchRegion) or reader.kind not in _OF_NESTS:
        return []
    nests = [op for op in ops_of(reader.body) if isinstance(op, linalg.Structured)]
    parts = {op: _parts_that_read(op.nest, old, reader is update) for op in nests}
    elements = sum(
        estimated_count(op.nest.sizes[n] for n in loops_in(x)) for op in nests for x in parts[op]
    )
    saves_work = elements <= (type_of(old).count or math.inf)
    sources = nodes(x for op in nests for x in (*parts[op], *op.nest.sizes))
    if not saves_work or any(_is_late(node, reader, late) for node in sources):
        return []
    taken = [x for op in nests if parts[op] for x in _compute_ahead(op, parts[op], reader)]
    remove_dead_code(reader.body)
    copy_in_helpers(reader.body)
    return taken


def _parts_that_read(nest: Nest, old: Value, is_update: bool) -> list[Scalar]:
    """Returns the reads of `old`, or for its update the largest formulas that can come first."""
    reads = [x for x in reads_in(*nest.roots) if viewed(x.tensor) is viewed(old)]
    if not is_update or not set(reads).isdisjoint(nodes(nest.target)):
        return list(reads)
    reading, waiting, parts = set[Scalar](reads), set[Scalar](), list(nest.values)
    for node in nodes(nest.values):
        if not reading.isdisjoint(node.args):
            reading.add(node)
        if isinstance(node, Accumulator) or not waiting.isdisjoint(node.args):
            waiting.add(node)
            parts += node.args
    return [x for x in dict.fromkeys(parts) if x in reading and x not in waiting]


def _is_late(node: Scalar, reader: Op, late: set[Value]) -> bool:
    if isinstance(node, Read | Captured):
        value = node.tensor if isinstance(node, Read) else node.value
        return value in late or is_defined_in(value, reader)
    return isinstance(node, Accumulator)


def _compute_ahead(op: linalg.Structured, parts: list[Scalar], reader: Op) -> list[Value]:
    """Computes `parts` in maps before `reader`, and has the nest of `op` read those instead."""
    nest, by_loops = op.nest, defaultdict[tuple[int, ...], list[Scalar]](list)
    for node in parts:
        by_loops[tuple(sorted(loops_in(node)))].append(node)
    maps, replacements = list[Op](), dict[Scalar, Scalar]()
    for positions, group in by_loops.items():
        loops, sizes = ([x[n] for n in positions] for x in (nest.loops, nest.sizes))
        values = substitute(group, loops_at(loops, loops_over(sizes)))
        results = emit_nest(Inserter(reader), Nest(tuple(sizes), len(sizes), tuple(values)))
        replacements.update(zip(group, (read(x, loops) for x in results), strict=True))
        maps.append(cast(Op, results[0].owner))
    replace(op, emit_nest(Inserter(op), nest.with_roots(substitute(nest.roots, replacements))))
    assert reader.parent is not None
    return [x for op in maps for x in wrap([op], reader.parent, flow.DispatchKind.MAP).results]
