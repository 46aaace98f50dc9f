"""This pass rounds the factors of a product with narrow weights, for `--round-activations`.

A processor with a dot instruction for bf16 multiplies those twice as fast as f32. The sums stay in
f32. A product of few rows is left exact, since it waits for memory and would gain nothing:

    %y = sum of %x[i, k] * w(k, j)   ->   %r = bf16(%x)
                                          %y = sum of f32(%r[i, k]) * f32(bf16(w(k, j)))
"""

from xdsl.ir import Block

from refc.dialects import linalg
from refc.dialects.core.op import Value
from refc.dialects.core.types import ELEMENTS, F32
from refc.dialects.linalg.nest import loops_over
from refc.dialects.scalar.expression import Apply, Scalar, loops_in, read, substitute
from refc.dialects.scalar.indices import loops_at
from refc.lowering.analysis.estimates import estimated_count
from refc.lowering.cleanup import function_pass
from refc.lowering.flow.decoding import FEW_ROWS, is_encoded
from refc.lowering.linalg.builder.nests import emit_nest
from refc.lowering.rewriting import Inserter, replace
from refc.lowering.traversal import host_ops

_BF16 = ELEMENTS["bf16"]


@function_pass
def round_activations(body: Block) -> None:
    """Rounds the factors of each product with narrow weights to bf16."""
    rounded: dict[tuple[object, ...], Value] = {}  # Sibling products share their activations.
    for op in host_ops(body):
        if not isinstance(op, linalg.Generic) or not (factors := op.nest.factors()):
            continue
        nest, (activations, weights) = op.nest, sorted(factors, key=is_encoded)
        own = sorted(loops_in(activations))
        rows = estimated_count(nest.sizes[n] for n in own if n < nest.parallel)
        if not is_encoded(weights) or is_encoded(activations) or rows <= FEW_ROWS:
            continue
        index, sizes = [nest.loops[n] for n in own], tuple(nest.sizes[n] for n in own)
        if (value := _narrowed(activations)) not in activations.args:
            [moved] = substitute([value], loops_at(index, loops_over(sizes)))
            if (key := (op.parent, moved, sizes)) not in rounded:
                [rounded[key]] = emit_nest(Inserter(op), linalg.Nest(sizes, len(sizes), (moved,)))
            value = read(rounded[key], index)
        changes = {activations: value.to(F32), weights: _narrowed(weights).to(F32)}
        replace(op, emit_nest(Inserter(op), nest.with_roots(substitute(nest.roots, changes))))


def _narrowed(x: Scalar) -> Scalar:
    is_widened = isinstance(x, Apply) and x.primitive == "convert" and x.args[0].type is _BF16
    return x.args[0] if is_widened else x.to(_BF16)
