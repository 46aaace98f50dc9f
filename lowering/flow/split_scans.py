"""This pass cuts a long scan into parts, so that several threads can share it (reduce, then scan).

A CPU's threads share out the rows of a scan, so a scan of few rows would leave most of them idle.
Each part is first reduced. It is then scanned alone, and joined to the total of those before it:

    %y = scan %x : tensor<1048576xf32>    ->    %t[p] = sum over i < 65536 of %x[65536 p + i]
                                                %c = scan %t
                                                %s = scan %x {period = 65536}
                                                %y[i] = %c[i // 65536 - 1] + %s[i]

The number of parts does not depend on the machine, and so neither does the rounding.
"""

import math
from collections.abc import Sequence

from refc.dialects import linalg
from refc.dialects.core.constraints import replaced
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import type_of
from refc.dialects.linalg.nest import Nest, accumulators, loops_over
from refc.dialects.scalar.expression import constant, read, select, substitute
from refc.dialects.scalar.indices import loops_at
from refc.dialects.scalar.ranges import within
from refc.dialects.upstream.expressions import lift
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.identities import identity
from refc.lowering.analysis.scans import producers_of, terms_of_scan
from refc.lowering.cleanup import op_pass
from refc.lowering.linalg.builder.nests import emit_body, emit_nest, emit_scan_like
from refc.lowering.rewriting import Inserter, replace

_PARTS = 16
_FEWEST_ELEMENTS = 1 << 19  # A shorter scan stays in one core's cache, and is soon done.
_MOST_ROWS = 3  # More rows than this are enough to share out, with no second pass over them.
_MOST_COLUMNS = 64  # Threads can share out more columns than this.
_ALIGNMENT = 64  # A part is a multiple of this, so that its vectors do not straddle cache lines.


@op_pass
def split_scans(op: Op) -> None:
    """Cuts a long scan of few rows into parts, which start from the totals of those before them."""
    if not isinstance(op, linalg.Scan) or op.period or not (names := op.primitives):
        return
    type, axis = type_of(op.ins[0]), op.dimension
    if (type.count or 0) < _FEWEST_ELEMENTS:
        return
    shape = type.static_shape
    if math.prod(shape[:axis]) <= _MOST_ROWS and math.prod(shape[axis + 1 :]) <= _MOST_COLUMNS:
        _split(op, names, -(-shape[axis] // (_PARTS * _ALIGNMENT)) * _ALIGNMENT)


def _split(op: linalg.Scan, primitives: list[str], period: int) -> None:
    host, sizes, axis = Inserter(op), sizes_of(op.ins[0]), op.dimension
    index, terms = loops_over(sizes), terms_of_scan(op, producers_of(op))
    types, parts = [term.type for term in terms], -(-(sizes[axis].known or 0) // period)
    fills, sides = list(map(identity, primitives, types)), accumulators(types * 2)

    def scan(ins: Sequence[Value], period: int) -> Sequence[Value]:
        return emit_scan_like(host, op, ins, emit_body(sides, lift(op.body, sides)), period=period)

    # No part needs the total of the one that comes last, and only a reversed scan pads another.
    shape = (*replaced(sizes, axis, constant(parts - 1)), constant(period))
    *row, step = loops_over(shape)
    at = (row[axis] + int(op.is_reversed)) * period + step
    moved = substitute(terms, loops_at(index, replaced(row, axis, at)))
    padded = [select(within(at, sizes[axis]), *x) for x in zip(moved, fills, strict=True)]
    steps = tuple(op.combined(accumulators(types), padded))
    carries = scan(emit_nest(host, Nest(shape, len(sizes), steps, tuple(fills))), 0)

    before = index[axis] // period - int(not op.is_reversed)
    has_carry, place = within(before, constant(parts - 1)), replaced(index, axis, before)
    starts = [select(has_carry, read(x, place), y) for x, y in zip(carries, fills, strict=True)]
    totals = op.combined(starts, [read(x, index) for x in scan(op.ins, period)])
    replace(op, emit_nest(host, Nest(sizes, len(sizes), tuple(totals))))
