"""This module defines the ops that give random numbers, by formulas that the lowerings share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from refc.dialects.core.constraints import rank_of, same_element
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT
from refc.dialects.core.op import Op, Operand, Operands, Property, Value
from refc.dialects.core.traits import UNKNOWN_EFFECTS
from refc.dialects.core.types import F32, F64, ElementType, element_of, integer_type, type_of
from refc.dialects.scalar.evaluation import evaluate
from refc.dialects.scalar.expression import (
    ONE,
    Index,
    Scalar,
    apply,
    ceil_div,
    constant,
    loop,
    product,
    select,
)
from refc.dialects.stablehlo.attributes import enumeration
from refc.dialects.stablehlo.ciphers import U32, U64, halves, joined, philox, threefry
from refc.dialects.stablehlo.common import pick, same_type
from refc.dialects.stablehlo.movement import ShapedByOperand
from refc.elements import Array

ALGORITHM = enumeration("rng_algorithm", "DEFAULT", "THREE_FRY", "PHILOX")
DISTRIBUTION = enumeration("rng_distribution", "UNIFORM", "NORMAL")

_HALVES = 0, 1, 3, 2  # In a state of 32-bit words, IREE has the counter's high half first.


@dataclass(frozen=True)
class Bits:
    """Generates the bits that XLA's CPU backend does from a state, where DEFAULT is PHILOX.

    The state is a key and a counter. Each count gives a block of elements, which become
    neighbours in the middle dimension of the output seen as having three.
    """

    algorithm: str
    state: Sequence[Scalar]  # The state has words of 64 bits, or four of 32.
    sizes: Sequence[Index]
    element: ElementType

    @cached_property
    def _words(self) -> list[Scalar]:
        words = [word.to(integer_type(word.type.bits, signed=False)) for word in self.state]
        return joined(list(pick(words, _HALVES))) if words[0].type is U32 else words

    @property
    def block_size(self) -> int:
        return (2 if self.algorithm == "THREE_FRY" else 4) // (2 if self.element.bits > 32 else 1)

    @cached_property
    def view(self) -> tuple[Index, Index, Index]:
        """Returns the output's shape as three sizes, with the blocks along the middle one.

        Threefry's pairs lie along the first even dimension, or else the first of the largest.
        """
        sizes, view = self.sizes, (ONE, product(self.sizes), ONE)
        if self.algorithm != "THREE_FRY" or self.block_size == 1:
            return view
        best = constant(-1)
        for d, size in enumerate(sizes):
            merit = select((size % 2).eq(0), 2**62, size)
            here = product(sizes[:d]), size, product(sizes[d + 1 :])
            outer, middle, inner = (
                select(merit > best, *pair) for pair in zip(here, view, strict=True)
            )
            view, best = (outer, middle, inner), select(merit > best, merit, best)
        return view

    @property
    def blocks(self) -> tuple[Index, Index, Index]:
        outer, middle, inner = self.view
        return outer, ceil_div(middle, self.block_size), inner

    def _advanced(self, steps: Index) -> list[Scalar]:
        """Returns the key and the counter's two words.

        A state of two has the key as the high one.
        """
        key, low, high = [*self._words, self._words[0]][:3]
        moved = low + steps.to(U64)
        return [key, moved, high + (moved < low).to(U64)]

    def block(self, number: Index) -> list[Scalar]:
        key, low, high = self._advanced(number)
        words = threefry(key, low) if self.algorithm == "THREE_FRY" else philox(key, low, high)
        unsigned = integer_type(self.element.bits, signed=False)
        words = joined(words) if unsigned is U64 else words
        return [word.to(unsigned).bitcast(self.element) for word in words]

    def next_state(self) -> list[Scalar]:
        words, type = self._advanced(product(self.blocks))[: len(self._words)], self.state[0].type
        if type.bits == 32:
            words = list(pick([half for word in words for half in halves(word)], _HALVES))
        return [word.to(type) for word in words]


def state_sizes(algorithm: str, element: ElementType) -> list[int]:
    if element.bits == 32:
        return [len(_HALVES)]
    return [2] if algorithm == "THREE_FRY" else [2, 3]


def _tabulated(formula: Callable[[Index], list[Scalar]], count: int) -> list[Array]:
    """Returns the values of the expressions `formula(n)`, for each n below `count`."""
    counter = loop(0, constant(count))
    known = {counter: np.arange(count)} if count != 1 else {}
    return [np.broadcast_to(x, count) for x in evaluate(formula(counter), known)]


class BitGenerator(Op):
    """Generates random bits. As in IREE, the state may be signed, or be four words of 32 bits."""

    rng_algorithm = Property(ALGORITHM, "algorithm")

    def check_state(self) -> None:
        state, output = type_of(self.operands[0]), type_of(self.results[1])
        self.require(same_type(self.operands[0], self.result), "(C1) the state's type is kept")
        is_words = state.rank == 1 and state.element.is_integer and state.element.bits >= 32
        self.require(is_words, "the state is a vector of 64-bit or 32-bit integers")
        sizes = state_sizes(self.rng_algorithm, state.element)
        self.require(state.shape[0] in (None, *sizes), f"(C2) the state's size is one of {sizes}")
        self.require(output.element.kind in "iuf", "the output holds integers or floats")
        if output.element.bits.bit_count() != 1:
            raise self.error(f"is not supported for {output.element}")

    def generate(self, env: Interpreter, shape: tuple[int, ...]) -> list[Array]:
        state = env[self.operands[0]]
        if len(state) not in state_sizes(self.rng_algorithm, self.element_type):
            raise ValueError(f"the state has the size {len(state)}")
        words = [constant(word, self.element_type) for word in state]
        bits = Bits(
            self.rng_algorithm, words, list(map(constant, shape)), element_of(self.results[1])
        )
        outer, middle, inner = map(int, evaluate(bits.view, {}))
        blocks = -(-middle // bits.block_size)
        parts = [
            x.reshape(outer, blocks, inner) for x in _tabulated(bits.block, outer * blocks * inner)
        ]
        whole = np.stack(parts, 2).reshape(outer, blocks * bits.block_size, inner)
        return [np.stack(evaluate(bits.next_state(), {})), whole[:, :middle].reshape(shape)]


class RngBitGenerator(BitGenerator):
    name = "stablehlo.rng_bit_generator"
    result_count = 2
    initial_state = Operand()

    def check(self) -> None:
        self.check_state()
        self.require(type_of(self.results[1]).is_static, "the output has a static shape")

    def evaluate(self, env: Interpreter) -> Any:
        return self.generate(env, type_of(self.results[1]).static_shape)


class Rng(ShapedByOperand):
    """Draws from Philox's bits, with `key` as the key and the element's position as the counter."""

    name = "stablehlo.rng"
    traits = UNKNOWN_EFFECTS
    a = Operand()
    b = Operand()
    sizes = Operand()
    rng_distribution = Property(DISTRIBUTION, "distribution")

    @property
    def output_shape(self) -> Value:
        return self.sizes

    @property
    def scalars(self) -> list[Value]:
        """Returns the operands that `formula` takes."""
        return [self.a, self.b, *self.operands[3:]]

    def key(self, *iterations: Scalar) -> Scalar:
        return constant(0, U64)

    def formula(self, position: Index, a: Scalar, b: Scalar, *iterations: Scalar) -> Scalar:
        first, second = joined(philox(self.key(*iterations), position.to(U64), constant(0, U64)))
        if not a.type.is_float:
            return (a.to(U64) + first % (b.to(U64) - a.to(U64))).to(a.type)
        wide = F64 if a.type is F64 else F32
        u, v = _fraction(first, wide), _fraction(second, wide)
        if self.rng_distribution == "NORMAL":  # This is the Box-Muller transform.
            radius = apply("sqrt", -2 * apply("log", 1 - u))
            return (a.to(wide) + b.to(wide) * radius * apply("cos", 2 * math.pi * v)).to(a.type)
        x = (a.to(wide) * (1 - u) + b.to(wide) * u).to(a.type)
        return select((a <= x) & (x < b), x, a)  # It may have rounded to b.

    def check(self) -> None:
        self.require(not any(map(rank_of, self.scalars)), "a and b are scalars")
        self.require(same_element(self.a, self.b, self.result), "(C1) the element types agree")
        self.require(self.element_type.kind in "biuf", "it gives integers, booleans or floats")
        suits = self.rng_distribution == "UNIFORM" or self.element_type.is_float
        self.require(suits, "(C2) a normal distribution is of floats")
        self.check_output_shape("C3")

    def evaluate(self, env: Interpreter) -> Any:
        shape, scalars = self.shape(env), [constant(env[x], element_of(x)) for x in self.scalars]
        [flat] = _tabulated(lambda n: [self.formula(n, *scalars)], math.prod(shape))
        return flat.reshape(shape)


class SeededRng(Rng):
    """Draws from a sequence of its own for each value of its `iterations`."""

    name = "refc.seeded_rng"
    iterations = Operands()
    seed = Property(INT, "seed")

    def key(self, *iterations: Scalar) -> Scalar:
        key = constant(self.seed, U64)
        for iteration in iterations:
            [key] = joined(threefry(key, iteration.to(U64)))
        return key


def _fraction(bits: Scalar, type: ElementType) -> Scalar:
    """Returns a uniform number in [0, 1), with as many bits as `type` holds."""
    digits = np.finfo(type.dtype).nmant + 1
    return (bits >> (64 - digits)).to(integer_type(type.bits)).to(type) * 2.0**-digits
