"""This module defines the ops that make a tensor, or give one another shape."""

import math
from typing import Any, Self

import numpy as np
from xdsl.ir import Operation
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.constraints import checked_shape, equal_size, same_element
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Body, Op, Operand, Operands, Value
from refc.dialects.core.types import INDEX, ElementType, element_of, type_of
from refc.dialects.scalar.expression import Scalar, constant
from refc.dialects.upstream import tensor
from refc.dialects.upstream.elementwise import SimpleOp
from refc.dialects.upstream.mixed_lists import parse_mixed
from refc.dialects.upstream.scf import parse_block
from refc.dialects.upstream.tensor import Sized
from refc.dialects.upstream.tensor.bodies import (
    STATIC,
    Iteration,
    Scope,
    check_body,
    symbolic_sizes,
)
from refc.dialects.upstream.tensor.slices import Yield


class InitTensor(Op):
    """This was the name of `tensor.empty` until 2022."""

    name = "linalg.init_tensor"
    sizes = Operands(ElementType)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        _, sizes = parse_mixed(parser)
        parser.parse_punctuation(":")
        return cls.build(parser.parse_type(), sizes=sizes)


class Generate(Sized):
    name = "tensor.generate"
    print = Operation.print
    terminator = Yield
    sizes = Operands(ElementType)
    body = Body()

    def check(self) -> None:
        self.check_sizes()
        check_body(self, self.body, [INDEX] * self.type.rank, [self.element_type])
        iteration = Iteration(self, STATIC, symbolic_sizes(self.type.shape))
        iteration.run(self.body, iteration.loops)

    def evaluate(self, env: Interpreter) -> Any:
        iteration = Iteration(self, Scope.of(env), list(map(constant, self.shape(env))))
        return iteration.evaluate(env, *iteration.run(self.body, iteration.loops))[0]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        sizes = [parser.resolve_operand(x, INDEX) for x in syntax.parse_operands(parser)]
        body = parse_block(parser)
        parser.parse_punctuation(":")
        return cls.build(parser.parse_type(), sizes=sizes, body=body)


class Splat(Sized):
    name = "tensor.splat"
    print = Operation.print
    element = Operand(ElementType)
    sizes = Operands(ElementType)

    def check(self) -> None:
        self.check_sizes()
        self.require(self.element.type is self.element_type, "it repeats one of its elements")

    def evaluate(self, env: Interpreter) -> Any:
        return np.broadcast_to(env[self.element], self.shape(env))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand, sizes = parser.parse_unresolved_operand(), list[Value]()
        if not parser.parse_optional_punctuation(":"):
            _, sizes = parse_mixed(parser)
            parser.parse_punctuation(":")
        type = tensor.parse_tensor_type(parser)
        return cls.build(type, element=parser.resolve_operand(operand, type.element), sizes=sizes)


class Reshape(Op):
    name = "tensor.reshape"
    print = Operation.print
    source = Operand()
    shape = Operand()

    def check(self) -> None:
        fits = type_of(self.shape).shape == (self.type.rank,) and element_of(self.shape).is_integer
        self.require(fits, "its shape is a vector with an integer for each dimension")
        self.require(same_element(self.source, self.result), "the element type is kept")
        equal_size(self, type_of(self.source).count, self.type.count)

    def evaluate(self, env: Interpreter) -> Any:
        x, shape = env[self.source], checked_shape(self, env[self.shape].tolist())
        env.require_equal(self, x.size, math.prod(shape))
        return x.reshape(shape)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = [parser.parse_unresolved_operand(), *syntax.parse_operands_in_parens(parser)]
        return syntax.parse_rest(cls, parser, operands, {})


class Rank(Op):
    name = "tensor.rank"
    result_accepts = ElementType
    source = Operand()

    def check(self) -> None:
        self.require(self.result.type is INDEX, "it gives an index")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return syntax.assemble(cls, syntax.parse_typed_operands(parser), [INDEX], {})


class Bitcast(SimpleOp):
    name = "tensor.bitcast"
    kinds = ("iuf", "iuf")

    def formula(self, *xs: Scalar) -> Scalar:
        self.require(xs[0].type.bits == self.element_type.bits, "it keeps the number of bits")
        return xs[0].bitcast(self.element_type)
