"""This module lowers the ops that give random numbers."""

from collections.abc import Sequence

from refc.dialects.core.op import Value
from refc.dialects.core.types import element_of, type_of
from refc.dialects.scalar.expression import Index, Scalar, as_scalar, constant, product
from refc.dialects.scalar.indices import switch
from refc.dialects.stablehlo.random import BitGenerator, Bits, Rng, state_sizes
from refc.lowering.linalg.builder import Builder, lowers
from refc.lowering.linalg.builder.movement import prefix


@lowers(BitGenerator)
def rng_bit_generator(op: BitGenerator, b: Builder) -> Sequence[Value]:
    """Block n is the cipher of the counter plus n under the key. The counter moves past all."""
    state, algorithm, type = op.operands[0], op.rng_algorithm, type_of(op.results[1])
    is_dynamic = len(op.operands) > 1
    sizes = b.sizes_in(op.operands[1]) if is_dynamic else list(map(as_scalar, type.static_shape))
    [count], allowed = b.shape(state), state_sizes(algorithm, element_of(state))
    b.require(count.eq(allowed[0]) | count.eq(allowed[-1]), "has a state of the size {0}", count)
    # Where the state is the shorter kind, the key stands for the counter's high word.
    words = [b.extract(state, [n % count]) for n in map(as_scalar, range(allowed[-1]))]
    bits = Bits(algorithm, words, sizes, type.element)
    (outer, blocks, inner), size = bits.blocks, bits.block_size
    # Each block is computed once, as a fold over no loops that gives a tensor for each word.
    zeros = [constant(0, type.element)] * size
    parts = b.fold([outer * blocks * inner], [], zeros, lambda _, n, __: bits.block(n[0]))
    parts = [b.reshape(part, bits.blocks) for part in parts]

    def spread(i: Index, block: Index, place: Index, j: Index) -> Scalar:
        return _nth(place, [b.extract(part, [i, block, j]) for part in parts])

    whole = b.tabulate([outer, blocks, size, inner], spread)
    whole = b.reshape(whole, [outer, blocks * size, inner])
    output = b.reshape(prefix(b, whole, bits.view), sizes)
    return b.tabulate([count], lambda n: _nth(n, bits.next_state())), output


def _nth(n: Index, choices: Sequence[Scalar]) -> Scalar:
    return switch(n, enumerate(choices[1:], 1), choices[0])


@lowers(Rng)
def rng(op: Rng, b: Builder) -> Value:
    """result[i] = formula(the row-major position of i)."""
    sizes, scalars = b.sizes_in(op.sizes), list(map(b.extract, op.scalars))
    return b.reshape(b.tabulate([product(sizes)], lambda n: op.formula(n, *scalars)), sizes)
