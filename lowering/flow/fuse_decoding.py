"""This pass stores narrow weights as the CPU decodes them best, and decodes them in the product.

A quantized matrix is a formula over stored reads: a conversion, a zero point, a scale for each row
or block, perhaps a table. Computed on its own, it would be written out in f32 in every call. Here
the formula becomes the product's factor. Each constant in it is stored with the product's columns
last, and the narrowest has several steps of the depth in each 32-bit word, so that one load and two
shifts give a vector of them:

    %w[n, k] = f32(%q[n, k]) * %s[n, k / 32]      %y[n] = sum of %x[k] * (
    %y[n] = sum of %x[k] * %w[n, k]         ->      f32(field k % 8 of %words[k / 8, n])
                                                    * %scales[k / 32, n])

Other readers of such a constant, such as the lookup in a tied embedding, read the same words.
"""

import math
from functools import partial
from typing import NamedTuple

from xdsl.ir import Block

from refc.dialects import flow, linalg
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import (
    I32,
    ElementType,
    element_of,
    integer_type,
    tensor_type,
)
from refc.dialects.iree import parameters
from refc.dialects.iree.parameters import WeightAttr
from refc.dialects.linalg.nest import loops_over
from refc.dialects.scalar.expression import (
    Apply,
    Index,
    Read,
    Scalar,
    apply,
    constant,
    loops_in,
    product,
    read,
    reads_in,
    rewrite,
    substitute,
)
from refc.dialects.scalar.indices import ravel
from refc.dialects.scalar.ranges import divided_around
from refc.dialects.upstream.tensor import sizes_of
from refc.elements import Array, packed
from refc.host.layouts import View
from refc.lowering.cleanup import function_pass, remove_dead_code
from refc.lowering.flow.decoding import FEW_ROWS, WORD_BITS, DecodedFactor, Stored, decoded_factor
from refc.lowering.linalg.builder.nests import emit_nest
from refc.lowering.rewriting import Inserter, replace
from refc.lowering.traversal import host_ops

_LONGEST_PERIOD = 32  # So many steps are worth unrolling.


class _Encoded(NamedTuple):
    """A constant as a matrix of steps by columns, with `per_word` steps in each element."""

    matrix: Value
    stored: Stored

    def at(self, step: Index, column: Index) -> Scalar:
        if self.stored.per_word == 1:
            return read(self.matrix, [step, column])
        word, type = (
            read(self.matrix, [step // self.stored.per_word, column]),
            element_of(self.stored.constant),
        )
        spare = WORD_BITS - type.bits
        top = word << (spare - step % self.stored.per_word * type.bits).to(I32)
        if type.is_float:
            return (top >> spare).to(integer_type(type.bits)).bitcast(type)
        return apply(
            f"shift_right_{'arithmetic' if type.kind == 'i' else 'logical'}", top, spare
        ).to(type)

    def at_address(self, address: Index) -> Scalar:
        steps, columns = self.stored.view.sizes
        if self.stored.view.strides[0] == 1:
            return self.at(address % steps, address // steps)
        return self.at(address // columns, address % columns)


@function_pass
def fuse_decoding(body: Block) -> None:
    """Stores quantized weights in words along the depth, and decodes them inside their product."""
    encoded: dict[tuple[Value, View], _Encoded] = {}
    for op in host_ops(body):
        if isinstance(op, linalg.Generic) and (found := decoded_factor(op)):
            reads = dict[Scalar, Scalar]()
            for node, stored in found.reads.items():
                if (key := (stored.constant, stored.view)) not in encoded:
                    encoded[key] = _encode(stored)
                reads[node] = encoded[key].at(found.step // stored.block, found.column)
            [factor] = rewrite([found.formula], _widened_at_once, reads)
            nest = op.nest.with_roots(substitute(op.nest.roots, {found.factor: factor}))
            replace(op, emit_nest(Inserter(op), _in_periods(nest, found)))
    remove_dead_code(body)
    whole = {x.stored.constant: x for x in encoded.values() if x.stored.is_whole}

    def redirected(node: Scalar) -> Scalar:
        if isinstance(node, Read) and node.tensor in whole:
            return whole[node.tensor].at_address(ravel(node.args, sizes_of(node.tensor)))
        return node

    for op in host_ops(body) if any(x.uses for x in whole) else ():
        if isinstance(op, linalg.Structured) and any(
            x.tensor in whole for x in reads_in(*op.nest.roots)
        ):
            nest = op.nest.with_roots(rewrite(op.nest.roots, redirected))
            replace(op, emit_nest(Inserter(op), nest))


def _in_periods(nest: linalg.Nest, found: DecodedFactor) -> linalg.Nest:
    """Splits the depth of a product with few rows into periods of the formula, and steps in one.

    A schedule unrolls the steps, and so has constant shifts, and loads each word and scale once.
    """
    *sizes, depth = nest.sizes
    rows = product(size for n, size in enumerate(sizes) if n not in loops_in(found.column)).known
    lengths = (x.block * x.per_word for x in found.reads.values() if x.view.sizes[0] > 1)
    period = math.gcd(math.lcm(*lengths), depth.known or 0, _LONGEST_PERIOD)
    if not rows or rows > FEW_ROWS or found.step is not nest.loops[-1] or depth.known == period:
        return nest
    *_, outer, inner = loops_over(shape := (*sizes, depth // period, constant(period)))

    values = rewrite(
        nest.values, partial(divided_around, outer), {found.step: outer * period + inner}
    )
    return linalg.Nest(shape, nest.parallel, tuple(values), nest.initial)


def _encode(stored: Stored) -> _Encoded:
    """Adds the encoded constant beside the original. Whole bytes are moved only later."""
    original = stored.constant.owner
    assert isinstance(original, Op)
    weight, element = WeightAttr.of(stored.value), element_of(stored.constant)
    (steps, columns), (by_step, by_column), offset = stored.view
    per_word = stored.per_word
    sizes = steps // per_word, columns, per_word
    layout = weight.layout.viewed(View(sizes, (by_step * per_word, by_column, by_step), offset))
    value = weight.laid_out(layout, tensor_type(sizes if per_word > 1 else sizes[:2], element))
    is_sub_byte, inserter = per_word > 1 and element.bits < 8, Inserter(original)
    constant = parameters.Constant.of(_bit_packed(value.array) if is_sub_byte else value)
    matrix = inserter.insert(constant).result
    if per_word > 1 and not is_sub_byte:
        words = flow.Bitcast.build(tensor_type(sizes[:2], I32), source=matrix, sizes=[])
        matrix = inserter.insert(words).result
    return _Encoded(matrix, stored)


def _bit_packed(fields: Array) -> DenseAttr:
    """Joins the last dimension into words, with its first element in the lowest bits."""
    return DenseAttr.of(packed(fields).view("<i4").reshape(fields.shape[:-1]), I32)


def _widened_at_once(node: Scalar) -> Scalar:
    """Converts a field from its word, and not by way of its narrow type, which takes shuffles."""
    match node:
        case Apply(primitive="convert", args=(Apply(primitive="convert", args=(wide,)) as field,)):
            if wide.type is I32 and field.type.is_integer and _is_field(wide, field.type):
                return wide.to(node.type)
    return node


def _is_field(wide: Scalar, type: ElementType) -> bool:
    """Returns whether `wide` is shifted so far to the right that `type` holds it."""
    shift = f"shift_right_{'arithmetic' if type.kind == 'i' else 'logical'}"
    return (
        isinstance(wide, Apply)
        and wide.primitive == shift
        and wide.args[1].known == WORD_BITS - type.bits
    )
