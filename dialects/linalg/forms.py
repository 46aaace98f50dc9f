"""This module defines the ops that `disambiguate-ops` makes of some ops of an input."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation
from xdsl.ir.affine import AffineMap

from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Operand, Operands
from refc.dialects.core.types import BOOL, ElementType, element_of, type_of
from refc.dialects.linalg.loops import projection
from refc.dialects.linalg.named import Named
from refc.dialects.scalar.expression import Scalar
from refc.dialects.upstream import tensor
from refc.dialects.upstream.tensor import Sized, gather
from refc.dialects.upstream.tensor.bodies import Iteration
from refc.dialects.upstream.tensor.slices import checked_index
from refc.elements import Array


class CheckedExtract(tensor.Extract):
    """Reads an element for an input's `tensor.extract`. An index out of range is an error."""

    name = "linalg_ext.extract"

    def evaluate(self, env: Interpreter) -> Any:
        return gather(env[self.tensor], checked_index(self, env, self.indices, env[self.tensor]))


class CastingFill(Named):
    """Fills a tensor for a `linalg.fill` whose value must first be converted."""

    name = "linalg_ext.fill"
    arity = 1

    @property
    def maps(self) -> Sequence[AffineMap]:
        return [projection(self.type.rank, []), AffineMap.identity(self.type.rank)]

    def step(self, point: Iteration, xs: Sequence[Scalar]) -> Sequence[Scalar]:
        return [self.converted(xs[0])]


class Bitcast(Sized):
    """Reads a tensor's bits as another type. Narrow types are packed, the lowest bits first."""

    name = "linalg_ext.bitcast"
    print = Operation.print
    source = Operand()
    sizes = Operands(ElementType)

    def check(self) -> None:
        self.check_sizes()
        types = element_of(self.source), self.element_type
        narrow, wide = sorted(type.bits for type in types)
        if wide % narrow or any(type is BOOL or type.is_complex for type in types):
            raise self.error(f"from {types[0]} to {types[1]} is not supported")
        had, has = type_of(self.source).count, self.type.count
        if had is not None and has is not None and had * types[0].bits != has * types[1].bits:
            raise self.error("changes the number of bits")

    def evaluate(self, env: Interpreter) -> Any:
        x, source, shape = env[self.source], element_of(self.source), self.shape(env)
        if x.size * source.bits != math.prod(shape) * self.element_type.bits:
            raise self.runtime_error("changes the number of bits")
        return reinterpreted(x, source, self.element_type).reshape(shape)


def reinterpreted(x: Array, source: ElementType, type: ElementType) -> Array:
    """Returns the bits of `x` as a vector of another type, with narrow elements packed."""
    octets = np.ascontiguousarray(x).reshape(-1).view(np.uint8)
    if min(source.bits, type.bits) < 8:
        bits = np.unpackbits(octets.reshape(-1, source.bytes), 1, source.bits, "little")
        octets = np.packbits(bits.reshape(-1, type.bits), 1, "little").reshape(-1)
    return octets.view(type.dtype)
