"""This module defines the `arith` and `math` ops, which are the primitives as MLIR spells them.

Unlike MLIR's, integers here keep their signedness in their type, and no op has undefined cases.
"""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Attribute
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.attributes import DenseAttr, NumberAttr
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT, Kind, union_kind
from refc.dialects.core.op import DEFINED, Op, Operands, Property, Value, define_op
from refc.dialects.core.traits import CONSTANT_LIKE
from refc.dialects.core.types import (
    BOOL,
    F32,
    F64,
    INDEX,
    ElementType,
    TensorType,
    VectorType,
    element_of,
    lanes_of,
    lanes_type,
    tensor_type,
)
from refc.dialects.scalar import expression
from refc.dialects.scalar.elementwise import ElementwiseOp
from refc.dialects.scalar.expression import Scalar, apply, captured, cast, select
from refc.dialects.scalar.formulas.floats import is_nan
from refc.dialects.scalar.primitives import COMPARISONS, PRIMITIVES, compute, result_of
from refc.dialects.upstream.elementwise import (
    SameTypeOp,
    SimpleOp,
    define,
    parse_flagged_operands,
    unsigned,
)

SCALARS = ElementType | VectorType
_VALUES = SCALARS | TensorType
_LITERAL: Kind[NumberAttr | DenseAttr] = union_kind(
    "a number or a dense tensor", NumberAttr | DenseAttr
)


class Constant(Op):
    name = "arith.constant"
    traits = CONSTANT_LIKE
    result_accepts = Attribute
    is_elementwise = True
    value = Property(_LITERAL)

    @classmethod
    def of(cls, value: NumberAttr | DenseAttr) -> Self:
        return cls.build(_type_of_literal(value), value=value)

    def check(self) -> None:
        self.require(self.result.type == _type_of_literal(self.value), "the value has its type")

    def evaluate(self, env: Interpreter) -> Any:
        value = self.value
        return value.array if isinstance(value, DenseAttr) else np.asarray(value.value)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes, value = parser.parse_optional_attr_dict(), _LITERAL.value_from(parser)
        return syntax.assemble(cls, [], [_type_of_literal(value)], attributes | {"value": value})

    def print(self, printer: Printer) -> None:
        syntax.print_attributes(self, printer, ["value"])
        printer.print_string(f" {self.value}")


def _type_of_literal(value: NumberAttr | DenseAttr) -> Attribute:
    return value.type if isinstance(value, DenseAttr) else value.element


def shaped_like(value: Value, element: ElementType) -> Attribute:
    if isinstance(value.type, TensorType):
        return tensor_type(value.type.shape, element)
    return lanes_type(lanes_of(value), element)


class Arithmetic(ElementwiseOp):
    """This is the base of the ops that apply one primitive. `build_arithmetic` picks the class."""

    result_accepts = _VALUES
    arguments = Operands(_VALUES)
    _primitive: ClassVar[str]  # A comparison has this in its predicate instead.

    @property
    def primitive(self) -> str:
        return self._primitive

    def check(self) -> None:
        primitive, arguments = self.primitive, self.arguments
        arity = PRIMITIVES[primitive].arity if primitive in PRIMITIVES else 1
        self.require(len(arguments) == arity, f"it has {arity} operands")
        element = element_of(arguments[-1])
        self.require(_op_name(primitive, element, self.element_type) == self.name, "types suit it")
        inputs = [shaped_like(self.result, element)] * arity
        if primitive == "select":
            is_whole = isinstance(self.result.type, TensorType) and arguments[0].type is BOOL
            inputs[0] = BOOL if is_whole else shaped_like(self.result, BOOL)
        self.require(list(self.operand_types) == inputs, "its operands have matching types")
        if primitive in PRIMITIVES:
            if primitive == "complex":
                self.require(element.bits >= 32, "its parts are f32 or f64")
            output = result_of(primitive, element)
            self.require(self.element_type is output, f"it gives {output}")

    def formula(self, *xs: Scalar) -> Scalar:
        if self.primitive in ("convert", "bitcast"):
            return cast(self.primitive, xs[0], self.element_type)
        return apply(self.primitive, *xs)

    def evaluate(self, env: Interpreter) -> Any:
        return compute(self.primitive, env.all(self.arguments), self.element_type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return syntax.parse_rest(cls, parser, parse_flagged_operands(parser), {})


class _Select(Arithmetic):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """The condition's type may be left out if it is `i1`."""
        operands, attributes = syntax.parse_operands(parser), parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        position, first = parser.pos, parser.parse_type()
        has_both = parser.parse_optional_punctuation(",")
        condition, type = (first, parser.parse_type()) if has_both else (BOOL, first)
        values = parser.resolve_operands(operands, [condition, type, type], position)
        return syntax.assemble(cls, values, [type], attributes)

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.operands)
        syntax.print_attributes(self, printer)
        printer.print_string(f" : {self.arguments[0].type}, {self.result.type}")


class _OnParts(Arithmetic):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """MLIR spells only the complex type. Tensors and vectors need the types of both sides."""
        operands, attributes = parse_flagged_operands(parser), parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        position, type = parser.pos, parser.parse_type()
        if isinstance(type, ElementType) and type.is_complex:
            creates = cls.name == "complex.create"
            source, result = (type.part, type) if creates else (type, type.part)
            type = FunctionType.from_lists([source] * len(operands), [result])
        if not isinstance(type, FunctionType):
            parser.raise_error(f"{cls.name} needs a complex type", position)
        values = parser.resolve_operands(operands, type.inputs.data, position)
        return syntax.assemble(cls, values, type.outputs.data, attributes)

    def print(self, printer: Printer) -> None:
        whole = self.result if self.primitive == "complex" else self.arguments[0]
        if not isinstance(whole.type, ElementType):
            super().print(printer)
            return
        syntax.print_operands(printer, self.operands)
        syntax.print_attributes(self, printer)
        printer.print_string(f" : {whole.type}")


class _Cast(Arithmetic):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands, attributes = parse_flagged_operands(parser), parser.parse_optional_attr_dict()
        values = parser.resolve_operands(operands, [syntax.parse_colon_type(parser)], parser.pos)
        parser.parse_keyword("to")
        return syntax.assemble(cls, values, [parser.parse_type()], attributes)

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.operands)
        syntax.print_attributes(self, printer)
        printer.print_string(f" : {self.arguments[0].type} to {self.result.type}")


_PREDICATES = {  # For each kind of element, these are the predicates in the order of `COMPARISONS`.
    "f": ("oeq", "une", "olt", "ole", "ogt", "oge"),
    "i": ("eq", "ne", "slt", "sle", "sgt", "sge"),
    "u": ("eq", "ne", "ult", "ule", "ugt", "uge"),
}
ALL_PREDICATES = {  # The position of a predicate in its list is the number that the IR holds.
    "arith.cmpf": [
        *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
        *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
    ],
    "arith.cmpi": ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"],
}


def _predicate_numbers(element: ElementType) -> list[int]:
    """Returns the number of the predicate for each of `COMPARISONS`, on such elements."""
    numbered = ALL_PREDICATES["arith.cmpf" if element.is_float else "arith.cmpi"]
    return list(map(numbered.index, _PREDICATES.get(element.kind, _PREDICATES["u"])))


class _Compare(Arithmetic):
    predicate = Property(INT)

    @property
    def primitive(self) -> str:
        self.require(self.arguments, "it has 2 operands")
        numbers = _predicate_numbers(element_of(self.arguments[0]))
        self.require(self.predicate in numbers, "its predicate suits its operands")
        return COMPARISONS[numbers.index(self.predicate)]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        position, predicate = parser.pos, parser.parse_identifier()
        parser.parse_punctuation(",")
        operands, predicates = parse_flagged_operands(parser), ALL_PREDICATES[cls.name]
        attributes = parser.parse_optional_attr_dict()
        values = parser.resolve_operands(operands, [syntax.parse_colon_type(parser)] * 2, position)
        if not isinstance(values[0].type, _VALUES) or predicate not in predicates:
            cause = f"{cls.name} {predicate} on {values[0].type} is not supported"
            parser.raise_error(cause, position)
        attributes["predicate"] = INT.encode(predicates.index(predicate))
        return syntax.assemble(cls, values, [shaped_like(values[0], BOOL)], attributes)

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {ALL_PREDICATES[self.name][self.predicate]},")
        syntax.print_operands(printer, self.operands)
        syntax.print_attributes(self, printer, ["predicate"])
        printer.print_string(f" : {self.arguments[0].type}")


def _op_name(primitive: str, source: ElementType, result: ElementType) -> str | None:
    if primitive in PRIMITIVES:
        return PRIMITIVES[primitive].ops.get(source.kind)
    if source.is_complex or result.is_complex:
        return None
    if primitive == "bitcast":
        # A type of 2 to 6 bits is also the low bits of its byte.
        fits = source.bytes == result.bytes and (source is BOOL) == (result is BOOL)
        return "arith.bitcast" if fits else None
    if source.is_float and result.is_float:
        by_width = "extf" if source.bits < result.bits else "truncf"
        return "arith." + ("convertf" if source.bits == result.bits else by_width)
    if source.is_float or result.is_float:
        sign = "si" if "i" in (source.kind, result.kind) else "ui"
        return f"arith.fpto{sign}" if source.is_float else f"arith.{sign}tofp"
    if result is BOOL:  # MLIR's `trunci` would keep the lowest bit.
        return "arith.nonzero"
    if INDEX in (source, result) and source is not BOOL:  # `index_cast` would make -1 of true.
        return "arith.index_cast"
    if source.bits >= result.bits:
        return "arith.trunci"
    return "arith.extsi" if source.kind == "i" else "arith.extui"


def _define_primitives() -> None:
    conversions = "extf truncf convertf fptosi fptoui sitofp uitofp index_cast trunci extsi extui"
    for name in (*conversions.split(), "nonzero"):
        define_op(f"arith.{name}", _Cast, _primitive="convert")
    define_op("arith.bitcast", _Cast, _primitive="bitcast")
    bases: dict[str, type[Arithmetic]] = {
        "select": _Select,
        **dict.fromkeys(COMPARISONS, _Compare),
        **dict.fromkeys(("complex", "real", "imag"), _OnParts),
    }
    # Several kinds of element, and all the comparisons, may share one op.
    primitives = {name: p for p, row in PRIMITIVES.items() for name in row.ops.values()}
    for name, primitive in primitives.items():
        define_op(name, bases.get(primitive, Arithmetic), _primitive=primitive)


_define_primitives()


def build_arithmetic(primitive: str, arguments: list[Value], result: ElementType) -> Arithmetic:
    last = arguments[-1]
    name = _op_name(primitive, element_of(last), result)
    assert name, (primitive, last.type)
    fields: dict[str, Any] = {}
    if primitive in COMPARISONS:
        fields["predicate"] = _predicate_numbers(element_of(last))[COMPARISONS.index(primitive)]
    cls: type[Arithmetic] = DEFINED[name]
    return cls.build(shaped_like(last, result), arguments=arguments, **fields)


def expression_of(value: Value) -> Scalar:
    """Returns a scalar of the IR as a leaf, which is a constant if the scalar is one."""
    if isinstance(op := value.owner, Constant) and isinstance(op.value, NumberAttr):
        return expression.Constant(op.value.element, (), op.value.data[0])
    if isinstance(op, Arithmetic) and op.primitive == "complex":
        return apply("complex", *map(expression_of, op.operands))
    return captured(value)


# The ops below are more than one primitive.


def _rounded_quotient(x: Scalar, y: Scalar, step: int) -> Scalar:
    """Divides, and rounds towards +infinity for a step of 1 or towards -infinity for -1."""
    quotient, rest = apply("div", x, y), apply("rem", x, y)
    is_negative = (rest < 0) ^ (y < 0)
    is_short = ~rest.eq(0) & (is_negative if step < 0 else ~is_negative)
    return select(is_short, quotient + step, quotient)


def _ignoring_nan(primitive: str, x: Scalar, y: Scalar) -> Scalar:
    return select(is_nan(x), y, select(is_nan(y), x, apply(primitive, x, y)))


def _unsigned_ceiling(x: Scalar, y: Scalar) -> Scalar:
    return _rounded_quotient(unsigned(x), unsigned(y), step=1).to(x.type)


define("arith.maxnumf", "f f f", partial(_ignoring_nan, "max"), SameTypeOp)
define("arith.minnumf", "f f f", partial(_ignoring_nan, "min"), SameTypeOp)
define("arith.ceildivsi", "i i i", partial(_rounded_quotient, step=1), SameTypeOp)
define("arith.floordivsi", "i i i", partial(_rounded_quotient, step=-1), SameTypeOp)
define("arith.ceildivui", "iu iu iu", _unsigned_ceiling, SameTypeOp)


class IndexCastUnsigned(SimpleOp):
    name = "arith.index_castui"
    kinds = ("biu", "iu")

    def formula(self, *xs: Scalar) -> Scalar:
        return unsigned(xs[0]).to(self.element_type)


class _Scaling(SimpleOp):
    """Converts a float, and multiplies or divides it by a power of two."""

    kinds = "fff"
    primitive: ClassVar[str]

    def formula(self, *xs: Scalar) -> Scalar:
        x, scale = xs
        self.require(str(scale.type) == "f8E8M0FNU", "its scale is f8E8M0FNU")
        wide = F64 if F64 in (self.element_type, x.type) else F32
        return apply(self.primitive, x.to(wide), scale.to(wide)).to(self.element_type)


define_op("arith.scaling_extf", _Scaling, primitive="mul")
define_op("arith.scaling_truncf", _Scaling, primitive="div")
