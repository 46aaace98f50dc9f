"""This module holds what TOSA's ops share: their syntax, the shape type and their constraints."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from xdsl.dialects.builtin import StringAttr, UnitAttr
from xdsl.ir import Attribute
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.constraints import (
    known_integers,
    literal,
    merged,
    rank_of,
    shape_of,
    spelled,
)
from refc.dialects.core.kinds import STRING, Kind
from refc.dialects.core.op import Op, Property, Value
from refc.dialects.core.quantized import stored
from refc.dialects.core.types import (
    INDEX,
    ElementType,
    Shape,
    TensorType,
    compatible,
    element_of,
    integer_type,
    type_of,
)
from refc.dialects.scalar.expression import Scalar, maximum, minimum, select
from refc.dialects.scalar.primitives import converted
from refc.elements import Array, kind_of

NUMBERS, INTEGERS, ANY = "iuf", "iu", "biuf"
_KINDS = {"b": "booleans", "i": "integers", "f": "floats"}


class ShapeType(TensorType):
    """Stands for `!tosa.shape<N>`, which is a `tensor<Nxindex>` in all but its spelling."""

    @staticmethod
    def of(length: int) -> "ShapeType":
        return ShapeType(((length,), INDEX, ()))

    def __str__(self) -> str:
        return f"!tosa.shape<{self.shape[0]}>"


def one_of(*words: str) -> Kind[str]:
    def decode(attribute: Attribute) -> str | None:
        return word if (word := STRING.decode(attribute)) in words else None

    return Kind(" or ".join(words), decode, StringAttr)


def element(value: Value) -> ElementType:
    """Returns the element type, or for a quantized type the integers that it stores."""
    return stored(element_of(value))


def wide(x: Any) -> Array:
    """Converts to f64 or i64, in which a meaning computes before it rounds or wraps once."""
    array = np.asarray(x)
    return array.astype(np.float64 if kind_of(array.dtype) == "f" else np.int64)


def centred(x: Array, zero_point: Array) -> Array:
    return np.asarray(wide(x) - wide(zero_point).reshape(()))


def parse_attributes(parser: Parser) -> dict[str, Attribute]:
    """Parses `axis(1) mode<BILINEAR>`, then `{axis = 1 : i32}`. Either may be absent."""
    found: dict[str, Attribute] = {}

    def define(key: str, attribute: Attribute) -> None:
        if key in found:
            parser.raise_error(f"'{key}' is given twice")
        found[key] = attribute

    def value() -> Attribute:
        attribute = parser.parse_optional_attribute()
        return StringAttr(parser.parse_identifier()) if attribute is None else attribute

    def entry() -> None:
        key = parser.expect(parser.parse_optional_identifier_or_str_literal, "expected a name")
        define(key, value() if parser.parse_optional_punctuation("=") else UnitAttr())

    while key := parser.parse_optional_identifier():
        if parser.parse_optional_punctuation("("):
            define(key, value())
            parser.parse_punctuation(")")
        elif parser.parse_optional_punctuation("<"):
            define(key, value())
            parser.parse_punctuation(">")
        elif key != "attributes":
            define(key, UnitAttr())
    parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, entry)
    return found


class Tosa(Op):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = syntax.parse_operands(parser)
        return syntax.parse_rest(cls, parser, operands, parse_attributes(parser))

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.operands)
        syntax.print_rest(self, printer, short=False)

    def takes(self, kinds: str, *values: Value) -> None:
        """Checks that the values have one element type, which is of one of these kinds."""
        first, allowed = element(values[0]), (_KINDS[kind] for kind in kinds if kind in _KINDS)
        self.require(first.kind in kinds, f"it takes {' or '.join(allowed)}, not {first}")
        self.require(first is not integer_type(64, signed=False), "TOSA has no ui64")
        for other in map(element, values):
            self.require(other is first, f"{first} and {other} are the same element type")

    def has_rank(self, rank: int, **values: Value) -> None:
        for name, value in values.items():
            self.require(rank_of(value) == rank, f"'{name}' has rank {rank}")

    def has_axis(self, axis: int, value: Value) -> None:
        self.require(0 <= axis < rank_of(value), f"the axis is from 0 to below {rank_of(value)}")

    def has_list(self, name: str, length: int) -> Shape:
        """Checks that a shape operand has this length, and returns what is known of it."""
        value = getattr(self, name)
        fits = element(value).is_integer and shape_of(value) == (length,)
        self.require(fits, f"'{name}' is a list of {length} integers")
        return known_integers(value)

    def has_zero_point(self, name: str, of: Value) -> None:
        value, is_float = getattr(self, name), element(of).is_float
        fits = type_of(value).count == 1 and element(value).kind in ("f" if is_float else "iu")
        self.require(fits, f"'{name}' is one {'float' if is_float else 'integer'}")
        if is_float and (held := literal(value)):
            self.require(held.elements[0] == 0, f"'{name}' is 0 for floats")

    def agree(self, what: str, *sizes: int | None) -> int | None:
        known = list(dict.fromkeys(size for size in sizes if size is not None))
        self.require(len(known) <= 1, f"the operands agree on {what}, but have {known}")
        return merged(*sizes)

    def gives(self, shape: Iterable[int | None], type: ElementType | None = None) -> None:
        shape = tuple(shape)
        for result in self.results:
            fits = compatible(shape, shape_of(result))
            self.require(fits, f"the result has the shape {spelled(shape)}")
            self.require(type in (None, element(result)), f"the result holds {type}")

    def gives_sums_of(self, value: Value) -> None:
        is_float = element(value).is_float
        fits = element(self.result).kind == ("f" if is_float else "i")
        fits &= is_float or element(self.result).bits >= element(value).bits
        self.require(fits, f"the result's element type can hold sums of {element(value)}")

    def expect(self, holds: object, complaint: str) -> None:
        """Checks what shows only when the program runs."""
        if not holds:
            raise self.runtime_error(complaint)

    def narrowed(self, x: Any) -> Array:
        """Rounds or wraps `x` to the result's element type."""
        return converted(x, self.element_type)

    def saturated(self, x: Any, limits: Sequence[int] = ()) -> Array:
        least, greatest = limits or self.element_type.limits
        return self.narrowed(np.clip(x, least, greatest))


class Ordering(Tosa):
    """Compares floats, and either passes a NaN on or ignores it."""

    nan_mode = Property(one_of("PROPAGATE", "IGNORE"), default="PROPAGATE")

    @property
    def ignores_nan(self) -> bool:
        return self.nan_mode == "IGNORE" and element(self.operands[0]).is_float

    def extreme(self, is_max: bool) -> np.ufunc:
        if self.ignores_nan:
            return np.fmax if is_max else np.fmin
        return np.maximum if is_max else np.minimum

    def extreme_formula(self, is_max: bool, x: Scalar, y: Scalar) -> Scalar:
        chosen = maximum(x, y) if is_max else minimum(x, y)
        return select(x.ne(x), y, select(y.ne(y), x, chosen)) if self.ignores_nan else chosen

    def start(self, is_max: bool) -> float:
        """Returns what a search for the greatest or the least element starts from."""
        type = element(self.operands[0])
        if self.ignores_nan:
            return np.nan
        least, greatest = (-np.inf, np.inf) if type.is_float else type.limits
        return least if is_max else greatest
