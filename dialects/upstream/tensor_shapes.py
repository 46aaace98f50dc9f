"""The ops that make a tensor, or give one another shape."""

from collections.abc import Sequence
from typing import Self

from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.op import Body, Op, Operand, Operands, Value
from refc.dialects.core.types import BOOL, INDEX, ElementType, element_of, integer_type, type_of
from refc.dialects.linalg.bodies import Point, check_body
from refc.dialects.linalg.machine import Formulated, Machine
from refc.dialects.scalar.expression import Index, Scalar, constant, product, read
from refc.dialects.upstream import tensor
from refc.dialects.upstream.mixed_lists import declared, parse_mixed
from refc.dialects.upstream.scf import parse_block
from refc.dialects.upstream.tensor_slices import Yield


class InitTensor(Op):
    """`tensor.empty`, until 2022."""

    name = "linalg.init_tensor"
    sizes = Operands(ElementType)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        _, sizes = parse_mixed(parser)
        parser.parse_punctuation(":")
        return cls.build(parser.parse_type(), sizes=sizes)


class Generate(Formulated):
    name = "tensor.generate"
    terminator = Yield
    sizes = Operands(ElementType)
    body = Body()

    def check_form(self) -> None:
        check_body(self, self.body, [INDEX] * self.type.rank, [self.element_type])

    def formula(self, m: Machine) -> Sequence[Value]:
        point = Point(m, declared(m, self.sizes))
        [element] = point.run(self.body, point.loops)
        point.enforce()
        return [m.tabulate(point.sizes, lambda *_: element)]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        sizes = [parser.resolve_operand(x, INDEX) for x in syntax.parse_operands(parser)]
        body = parse_block(parser)
        parser.parse_punctuation(":")
        return cls.build(parser.parse_type(), sizes=sizes, body=body)


class Splat(Formulated):
    name = "tensor.splat"
    element = Operand(ElementType)
    sizes = Operands(ElementType)

    def formula(self, m: Machine) -> Sequence[Value]:
        return [m.tabulate(declared(m, self.sizes), lambda *_: m.scalar(self.element))]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand, sizes = parser.parse_unresolved_operand(), list[Value]()
        if not parser.parse_optional_punctuation(":"):
            _, sizes = parse_mixed(parser)
            parser.parse_punctuation(":")
        type = tensor.parse_tensor_type(parser)
        return cls.build(type, element=parser.resolve_operand(operand, type.element), sizes=sizes)


class Reshape(Formulated):
    name = "tensor.reshape"
    source = Operand()
    shape = Operand()

    def check_form(self) -> None:
        fits = type_of(self.shape).shape == (self.type.rank,) and element_of(self.shape).is_integer
        self.require(fits, "its shape is a vector with an integer for each dimension")

    def formula(self, m: Machine) -> Sequence[Value]:
        given = [m.size(read(self.shape, [d]).to(INDEX)) for d in range(self.type.rank)]
        pairs = zip(given, self.type.shape, strict=True)
        sizes = [size if n is None else m.equal(constant(n), size) for size, n in pairs]
        m.equal(product(m.shape(self.source)), product(sizes))
        return [m.reshape(self.source, sizes)]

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


def _bits_in(type: ElementType) -> ElementType:
    return integer_type(8 * type.bytes, signed=False)


class Bitcast(Formulated):
    """An input's `flow.tensor.bitcast`. Narrow types are packed, the lowest bits first."""

    name = "linalg_ext.bitcast"
    source = Operand()
    sizes = Operands(ElementType)

    def check_form(self) -> None:
        types = element_of(self.source), self.element_type
        narrow, wide = sorted(type.bits for type in types)
        if wide % narrow or any(type is BOOL or type.is_complex for type in types):
            raise self.error(f"from {types[0]} to {types[1]} is not supported")

    def formula(self, m: Machine) -> Sequence[Value]:
        old, new, sizes = element_of(self.source), self.element_type, declared(m, self.sizes)
        count, had = m.leaf(product(sizes)), m.leaf(product(m.shape(self.source)))
        m.require((count * new.bits).eq(had * old.bits), "changes the number of bits")
        flat, word = m.reshape(self.source, [had]), _bits_in(max(old, new, key=lambda t: t.bits))
        mask = 2 ** min(old.bits, new.bits) - 1

        def source(i: Index) -> Scalar:
            return read(flat, [i]).bitcast(_bits_in(old)).to(word)

        def element(i: Index) -> Scalar:
            bits: Scalar
            if parts := old.bits // new.bits:
                bits = (source(i // parts) >> (i % parts * new.bits).to(word)) & mask
            else:
                parts, bits = new.bits // old.bits, constant(0, word)
                for part in range(parts):
                    bits |= (source(i * parts + part) & mask) << (part * old.bits)
            return bits.to(_bits_in(new)).bitcast(new)

        return [m.reshape(m.tabulate([count], element), sizes)]
