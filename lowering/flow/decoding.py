"""This module recognises a factor of a product that is decoded from narrow constants.

Front ends spell blocks, transposes and nibbles in many ways. So the maps behind the factor are
inlined, and each read of a constant is then judged by the addresses that it gives, not by its form.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from refc.dialects import flow, linalg
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import F32, element_of, type_of
from refc.dialects.iree import hal, parameters
from refc.dialects.iree.parameters import WeightAttr, is_parameter
from refc.dialects.scalar.expression import (
    Apply,
    Constant,
    Index,
    Linear,
    Read,
    Scalar,
    linear,
    loops_in,
    nodes,
    reads_in,
    rewrite,
    terms_of,
)
from refc.dialects.scalar.indices import ravel
from refc.dialects.scalar.primitives import compute
from refc.dialects.upstream import arith
from refc.dialects.upstream.tensor import sizes_of
from refc.elements import Array
from refc.host.layouts import View
from refc.lowering.linalg.builder.inlining import element_at, rejoined, through_static_reshapes

WORD_BITS = 32
FEW_ROWS = 4  # With more rows, a GEMM decodes each block of weights once for all of them.
_FEWEST_ELEMENTS = 32  # A smaller matrix is decoded in no time.
_MOST_NODES = 120  # A longer formula would cost more than reading the decoded matrix.
_MOST_FIELDS_IN_A_BYTE = 4  # A program may itself have put so many steps in each element.
_CHEAP_ON_FLOATS = ("add", "sub", "mul", "neg", "select", "convert", "bitcast")


class Stored(NamedTuple):
    """A read of a constant, which is `view[step // block, column]`."""

    constant: Value
    value: DenseAttr | WeightAttr
    view: View
    block: int

    @property
    def is_whole(self) -> bool:
        """Returns whether the view is all of the constant, in either order."""
        (steps, columns), strides, _ = self.view
        is_dense = strides in ((1, steps), (columns, 1))
        return is_dense and steps * columns == type_of(self.constant).count

    @property
    def per_word(self) -> int:
        """So many elements share a word. A scale is read too seldom for that to pay."""
        element = element_of(self.constant)
        fills_words = (
            element.bits in (2, 4, 8, 16) and self.view.sizes[0] * element.bits % WORD_BITS == 0
        )
        is_known = element.bits >= 8 or (element.is_integer and not is_parameter(self.value))
        is_packed = fills_words and is_known and self.block <= _MOST_FIELDS_IN_A_BYTE
        return WORD_BITS // element.bits if is_packed else 1


class DecodedFactor(NamedTuple):
    factor: Scalar  # The product reads this now.
    formula: Scalar  # This gives the same from constants.
    reads: dict[Read, Stored]  # These parts of the formula depend on both loops.
    step: Index
    column: Index


def decoded_factor(op: linalg.Generic) -> DecodedFactor | None:
    """Returns the factor of a matrix product, if it is a short formula of narrow constants."""
    nest = op.nest
    if not nest.factors() or len(nest.ordered_loops) != 1 or nest.values[0].type is not F32:
        return None
    [step] = nest.ordered_loops
    for factor in nest.factors() or ():
        columns = [loop for loop in nest.parallel_loops if loops_in(loop) <= loops_in(factor)]
        sizes = [nest.sizes[n].known or 0 for n in sorted(loops_in(step, *columns))]
        if len(columns) != 1 or sizes[0] * sizes[1] < _FEWEST_ELEMENTS:
            continue
        if (formula := _inlined(factor, op)) is None:
            continue
        both = [x for x in reads_in(formula) if len(loops_in(x)) == 2 and not reads_in(*x.args)]
        reads = {x: stored for x in both if (stored := _stored(x, step, columns[0], *sizes))}
        if len(reads) == len(both) and any(stored.per_word > 1 for stored in reads.values()):
            return DecodedFactor(factor, formula, reads, step, columns[0])
    return None


def is_encoded(factor: Scalar) -> bool:
    """Returns whether a factor reads only constants, and takes a field out of a word of one."""
    shifts = (x for x in nodes([factor]) if isinstance(x, Apply) and x.primitive == "shift_left")
    tensors = (x.tensor for x in reads_in(factor))
    sources = (x.owner.source if isinstance(x.owner, flow.Bitcast) else x for x in tensors)
    return any(isinstance(x.args[0], Read) for x in shifts) and all(map(_value_of, sources))


def _value_of(tensor: Value) -> DenseAttr | WeightAttr | None:
    if isinstance(tensor.owner, arith.Constant | parameters.Constant):
        return parameters.WEIGHT.decode(tensor.owner.properties["value"])
    return None


def _inlined(formula: Scalar, user: Op) -> Scalar | None:
    """Puts in the maps that a formula reads, until it reads only constants."""

    def opened(node: Scalar) -> Scalar:
        if not isinstance(node, Read):
            return rejoined(node)
        node = through_static_reshapes(node)
        if isinstance(op := node.tensor.owner, linalg.Generic) and op.is_map:
            return element_at(op.nest, op.results.index(node.tensor), node.args)
        return node

    while len(parts := nodes([formula])) <= _MOST_NODES:
        floats = (x for x in parts if isinstance(x, Apply) and x.type.is_float)
        if not all(x.primitive in _CHEAP_ON_FLOATS for x in floats):
            return None
        if (deeper := rewrite([formula], opened)[0]) is formula:
            owners = [cast(Op, x.tensor.owner) for x in reads_in(formula) if _value_of(x.tensor)]
            is_here = all(hal.device_of(x) in (None, hal.device_of(user)) for x in owners)
            return formula if is_here and len(owners) == len(reads_in(formula)) else None
        formula = deeper
    return None


def _stored(node: Read, step: Index, column: Index, columns: int, steps: int) -> Stored | None:
    """Returns the view that a read takes, if its address is a sum of one part for each loop."""
    terms, offset = terms_of(ravel(node.args, sizes_of(node.tensor)))
    parts = [
        {x: n for x, n in terms.items() if loops_in(x) == loops_in(loop)} for loop in (step, column)
    ]
    by_step = _values(linear(parts[0].items()), step, steps)
    by_column = _values(linear(parts[1].items()), column, columns)
    if sum(map(len, parts)) < len(terms) or by_step is None or by_column is None:
        return None
    block = int(np.argmax(by_step != by_step[0])) or steps
    strides = int(by_step[block % steps] - by_step[0]), int(by_column[1 % columns] - by_column[0])
    view = View((-(-steps // block), columns), strides, offset + int(by_step[0] + by_column[0]))
    is_regular = np.array_equal(by_step - by_step[0], np.arange(steps) // block * strides[0])
    is_regular &= np.array_equal(by_column - by_column[0], np.arange(columns) * strides[1])
    value = _value_of(node.tensor)
    fits = is_regular and view.fits(type_of(node.tensor).count or 0)
    return Stored(node.tensor, value, view, block) if value and fits else None


def _values(index: Index, loop: Index, count: int) -> Array | None:
    """Evaluates an index at each point of a loop. It returns None if the index needs more."""
    found: dict[Scalar, Any] = {loop: np.arange(count)}
    for node in nodes([index], found.__contains__):
        args = [found[x] for x in node.args]
        if isinstance(node, Linear):
            found[node] = node.offset + sum(n * x for n, x in zip(node.factors, args, strict=True))
        elif isinstance(node, Apply):
            found[node] = compute(node.primitive, args, node.type)
        elif isinstance(node, Constant):
            found[node] = node.value
        else:
            return None
    return np.broadcast_to(found[index], count)
