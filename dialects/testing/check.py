"""This module defines the assertions of StableHLO's and IREE's tests. The host makes them.

The two projects share the names. IREE writes the operands in parentheses.
"""

from typing import Any, ClassVar, Self

import numpy as np
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Operation
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.config import Config
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import DENSE, FLAG, FLOAT, INT, STRING
from refc.dialects.core.op import Op, Operand, Property, define_op
from refc.dialects.core.traits import UNKNOWN_EFFECTS
from refc.dialects.core.types import ELEMENTS, F64, ElementType, TensorType, element_of
from refc.host import calls
from refc.host.comparison import is_inexact


def _parse_setting(parser: Parser) -> Attribute:
    """Parses a string or a number. A `:` then starts the number's type, or else the operands'."""
    if (text := parser.parse_optional_str_literal()) is not None:
        return StringAttr(text)
    is_whole = parser._current_token.text.isdigit()
    number, end = parser.parse_number(), parser.pos
    if is_whole and number >= 2**64:
        parser.raise_error(f"{number} does not fit in ui64")
    if parser.parse_optional_punctuation(":") and not parser.parse_optional_keyword_in(ELEMENTS):
        parser._resume_from(end)
    return NumberAttr.of(number, ELEMENTS["ui64"] if is_whole else F64)


class Check(Op):
    """A check calls the host's `target` on the operands, and on the constant if it has one."""

    traits = UNKNOWN_EFFECTS
    result_count = 0
    target: ClassVar[str]
    print = Operation.print

    @property
    def config(self) -> Config:
        raise NotImplementedError

    def evaluate(self, env: Interpreter) -> Any:
        arrays = [np.asarray(x) for x in env.all(self.operands)]
        if isinstance(self, AgainstConstant):
            arrays.append(self.value.array)
        calls.call(self.target, arrays, self.config, [], self.where)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        is_iree = parser.parse_optional_punctuation("(")
        operands = syntax.parse_operands(parser)
        attributes: dict[str, Attribute] = {}
        if issubclass(cls, AgainstConstant):
            attributes["value"] = parser.parse_attribute()
            parser.parse_optional_punctuation(",")
        keys = {field.keyword or field.key: field.key for field in cls.property_fields}
        while keyword := parser.parse_optional_keyword_in(keys):
            parser.parse_optional_punctuation("=")
            attributes[keys[keyword]] = _parse_setting(parser)
            parser.parse_optional_punctuation(",")
        if is_iree:
            parser.parse_punctuation(")")
            if issubclass(cls, _Equal):
                attributes["bitwise"] = FLAG.encode(True)
        attributes |= parser.parse_optional_attr_dict()
        if parser.parse_optional_punctuation(":"):
            attributes |= parser.parse_optional_attr_dict()
            types = syntax.parse_types(parser)
        elif "value" in attributes and (value := DENSE.decode(attributes["value"])):
            types = [value.type]
        else:
            parser.raise_error("expected ':' and the type of the operands")
        types += types[-1:] * (len(operands) - len(types))
        values = parser.resolve_operands(operands, types, parser.pos)
        return syntax.assemble(cls, values, [], attributes)


class AgainstOperand(Check):
    actual = Operand()
    expected = Operand()

    def check(self) -> None:
        self.require(self.actual.type == self.expected.type, "the operands have one type")


class AgainstConstant(Check):
    actual = Operand()
    value = Property(DENSE)

    def check(self) -> None:
        self.require(self.actual.type == self.value.type, "the value has the operand's type")


class _Equal(Check):
    """StableHLO compares numbers, and IREE compares bits."""

    target = "check.expect_eq"
    bitwise = Property(FLAG, default=False)

    @property
    def config(self) -> Config:
        return {"bitwise": self.bitwise}


class _OfFloats(Check):
    def check(self) -> None:
        super().check()
        self.require(is_inexact(element_of(self.operands[0]).dtype), "it compares floats")


class _AlmostEqual(_OfFloats):
    """StableHLO's `tolerance` is IREE's `atol`."""

    target = "check.expect_almost_eq"
    tolerance = Property(FLOAT, default=1e-4)
    atol = Property(FLOAT, default=1e-4)
    rtol = Property(FLOAT, default=0.0)

    @property
    def config(self) -> Config:
        atol = self.atol if "atol" in self.properties else self.tolerance
        return {"atol": atol, "rtol": self.rtol}


class ExpectClose(_OfFloats, AgainstOperand):
    name = target = "check.expect_close"
    max_ulp_difference = Property(INT, default=1)
    min_ulp_difference = Property(INT, default=0)

    @property
    def config(self) -> Config:
        return {"ulps": [self.min_ulp_difference, self.max_ulp_difference]}


class ExpectSerializedEq(Check):
    """Compares with what an `interpreter.probe` of the same call has recorded."""

    name = target = "check.expect_serialized_eq"
    expected = Operand()
    probe_id = Property(STRING)
    iteration = Property(INT, "iter", default=0)

    @property
    def config(self) -> Config:
        return {"probe_id": self.probe_id, "iteration": self.iteration}


class _Truth(Check):
    """An integer is true unless it is zero."""

    target = "check.expect_truth"
    truth: ClassVar[bool] = True
    actual = Operand(ElementType | TensorType)

    def check(self) -> None:
        self.require(element_of(self.actual).kind in "biu", "it tests integers")

    @property
    def config(self) -> Config:
        return {"truth": self.truth}


define_op("check.expect_eq", _Equal, AgainstOperand)
define_op("check.expect_eq_const", _Equal, AgainstConstant)
define_op("check.expect_almost_eq", _AlmostEqual, AgainstOperand)
define_op("check.expect_almost_eq_const", _AlmostEqual, AgainstConstant)
define_op("check.expect_true", _Truth)
define_op("check.expect_all_true", _Truth)
define_op("check.expect_false", _Truth, truth=False)
