"""This module spells one kernel's types and primitives, and defines each as it is first used.

A primitive is C's operator where that has its meaning for all operands, and else a small function.
"""

import re
from collections.abc import Sequence

import numpy as np
from xdsl.ir import Attribute

from refc.codegen.clike.dialect import Dialect
from refc.codegen.clike.text import Level, Text, call, cast, choice, infix, prefix
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.types import (
    BOOL,
    ELEMENTS,
    F32,
    F64,
    I32,
    INDEX,
    ElementType,
    VectorType,
    integer_type,
    storage_type,
)
from refc.dialects.scalar.primitives import PRIMITIVES, result_of

OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^",
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
    "shift_left": "<<", "shift_right_logical": ">>", "shift_right_arithmetic": ">>",
}  # fmt: skip
_ORDERS = ("lt", "le", "gt", "ge")
WRAPPING = ("add", "sub", "mul")

# `unsigned` and `signed` have the operands' width. `wide` is unsigned, and C does not promote it.
# `opaque` makes the C compiler compute all 32 bits.
_ON_INTEGERS = {
    "add": "({type}){opaque}(({wide})x + ({wide})y)",
    "sub": "({type}){opaque}(({wide})x - ({wide})y)",
    "mul": "({type}){opaque}(({wide})x * ({wide})y)",
    "abs": "({type}){opaque}(x < 0 ? -({wide})x : ({wide})x)",
    "max": "{beats} ? x : y",
    "min": "{beats} ? x : y",
    "shift_left": "({unsigned})y < {bits} ? ({type})(({wide})x << y) : 0",
    "shift_right_logical": "({unsigned})y < {bits} ? ({type})(({unsigned})x >> y) : 0",
    "shift_right_arithmetic": "({type})(({signed})x >> (({unsigned})y < {bits} ? y : {bits} - 1))",
    "popcount": "({type}){builtin}(({wide})({unsigned})x)",
    "leading_zeros": "({type})({builtin}(({wide})({unsigned})x) - {padding})",
    "div i": "y == 0 ? -1 : y == -1 ? ({type}){opaque}(-({wide})x) : x / y",
    "rem i": "y == 0 ? x : y == -1 ? 0 : x % y",
    "div u": "y == 0 ? ({type})-1 : x / y",
    "rem u": "y == 0 ? x : x % y",
}
# Equal floats can differ only in the sign of a zero. Each choice is between values that are already
# computed, so that it needs no branch.
_EXTREME = """{type} tied = {from_bits}({to_bits}(x) {merge} {to_bits}(y));
    {type} chosen = (({beats}) | (x != x)) ? x : y;
    return {ties} ? tied : chosen;"""
_EXTREMES = {"max": ("gt", "&"), "min": ("lt", "|")}


class Definitions:
    def __init__(self, dialect: Dialect, index_bits: int) -> None:
        self.dialect, self._index = dialect, integer_type(index_bits)
        self._types: dict[str, str] = {}  # It maps each name to its definition, as does the next.
        self._functions: dict[str, str] = {}

    def preamble(self) -> list[str]:
        """Returns the paragraphs that the source starts with."""
        preamble = self.dialect.preamble + self.dialect.f64_preamble * ("f64" in self._types)
        return [preamble, "\n".join(self._types.values()), *self._functions.values()]

    def function(self, name: str, result: str, parameters: Sequence[str], body: str) -> str:
        head = f"{self.dialect.helper} {result} {name}({', '.join(parameters)})"
        self._functions.setdefault(name, f"{head} {{\n    {body}\n}}")
        return name

    # Types

    def held_as(self, element: ElementType) -> ElementType:
        """Returns the type that C holds. Narrow types that are only moved about are their bits."""
        if element is INDEX:
            return self._index
        return element if str(element) in self.dialect.scalars else storage_type(element)

    def type(self, type: Attribute) -> str:
        if isinstance(type, VectorType):
            return self._vector_type(type)
        assert isinstance(type, ElementType)
        if type is BOOL:
            return "bool"
        name = "index_t" if type is INDEX else str(type)
        self._types[name] = f"typedef {self.dialect.scalars[str(self.held_as(type))]} {name};"
        return name

    def stored_type(self, element: ElementType) -> str:
        return self.type(storage_type(element) if element is BOOL else element)

    def _vector_type(self, type: VectorType) -> str:
        element = self.stored_type(type.element)
        name = f"{element}x{type.lanes}"
        self._types[name] = self.dialect.vector.format(
            name=name,
            element=element,
            native=self.dialect.scalars[str(self.held_as(type.element))],
            lanes=type.lanes,
            fields=", ".join(_fields(type)),
            bytes=type.lanes * self.held_as(type.element).bytes,
        )
        return name

    # Values

    def literal(self, number: NumberAttr) -> Text:
        element, held, value = number.element, self.held_as(number.element), number.value
        if element is BOOL:
            return Text("true" if value else "false")
        if held.is_float and (value == 0 or np.finfo(held.dtype).tiny <= abs(value) < np.inf):
            digits = str(value) + "f" * (held is F32)
            return Text(digits, Level.PREFIX if np.signbit(value) else Level.ATOM)
        if held.is_float or element.is_float or element.bits < 8:
            bits = Text(f"{int.from_bytes(number.data[0], 'little'):#x}u")
            return self.bitcast(bits, storage_type(held), held)
        return self._integer(int(value), element)

    def _integer(self, value: int, element: ElementType) -> Text:
        held = self.held_as(element)
        least, greatest = held.limits
        value = (value - least) % 2**held.bits + least
        lacks = self.type(element) if held.bits == 64 else None
        if value == least < 0 and held.bits >= 32:  # Its magnitude is too large for a literal.
            return Text(f"-{greatest} - 1", Level.SUM)
        suffix = "u" * (held.kind == "u" and held.bits >= 32)
        return Text(f"{value}{suffix}", Level.PREFIX if value < 0 else Level.ATOM, lacks)

    def pack(self, type: VectorType, elements: Sequence[Text]) -> Text:
        name, fields = self.type(type), _fields(type)
        parameters = [f"{self.stored_type(type.element)} {field}" for field in fields]
        packed = self.dialect.pack.format(name=name, fields=", ".join(fields))
        return call(self.function(f"pack_{name}", name, parameters, f"return {packed};"), *elements)

    def bitcast(self, x: Text, source: ElementType, to: ElementType) -> Text:
        old, new = self.held_as(source), self.held_as(to)
        if old is new:
            return x
        if new.is_float:
            bits = cast(self.type(storage_type(new)), x) if new is F64 else x
            return call(self.dialect.builtins[f"from_bits {new}"], bits)
        if old.is_float:
            x = call(self.dialect.builtins[f"to_bits {old}"], x)
        return x if old is F32 and new.kind == "u" else cast(self.type(to), x)

    def convert(self, x: Text, source: ElementType, to: ElementType) -> Text:
        if (name := f"{to}_from_{source}") in self.dialect.bodies:
            return call(self._from_body(name), x)
        if to is BOOL:
            return self.apply("ne", [x, Text("0")], source, 0)
        if source.is_integer and to.is_integer and to.bits < 32 <= source.bits and self._opaque():
            return cast(self.type(to), call(self._opaque(), x))
        if not source.is_float or to.is_float:
            return cast(self.type(to), x)
        least, greatest = self.held_as(to).limits
        low, high = (self.literal(NumberAttr.of(float(n), source)) for n in (least, greatest + 1))
        first, last, name = self._integer(least, to), self._integer(greatest, to), self.type(to)
        body = f"return x != x ? 0 : x <= {low} ? {first} : x >= {high} ? {last} : ({name})x;"
        return call(self.function(f"{to}_from_{source}", name, [f"{self.type(source)} x"], body), x)

    def apply(
        self, primitive: str, xs: Sequence[Text], element: ElementType, last: int | None
    ) -> Text:
        """Spells a primitive. `last` is the last operand, if that is a constant integer."""
        if primitive == "select":
            return choice(*xs)
        if (name := f"{primitive}_{element}") in self.dialect.bodies:
            return call(self._from_body(name), *xs)
        if primitive == "neg":
            return prefix("-", *xs)
        if primitive == "xor" and element is BOOL and last:
            return prefix("!", xs[0])
        if primitive in _ORDERS and element.is_integer and element.bits < 32 and self._opaque():
            xs = [cast(self.type(I32), call(self._opaque(), x)) for x in xs]
        if primitive in OPERATORS and _is_operator(primitive, self.held_as(element), last):
            return infix(xs[0], OPERATORS[primitive], xs[1])
        if not element.is_float:
            return self._helper(name, element, f"return {self._formula(primitive, element)};", xs)
        builtins = self.dialect.builtins
        if primitive not in _EXTREMES:
            return call(builtins[f"{primitive} {element}"], *xs)
        casts = {word: builtins[f"{word} {element}"] for word in ("to_bits", "from_bits")}
        (order, merge), pair = _EXTREMES[primitive], [Text("x"), Text("y")]
        beats, ties = (self.apply(comparison, pair, element, None) for comparison in (order, "eq"))
        body = _EXTREME.format(type=element, beats=beats, ties=ties, merge=merge, **casts)
        return self._helper(name, element, body, xs)

    def _opaque(self) -> str:
        """Returns the name of the optimisation barrier, or "" if the dialect needs none."""
        if self.dialect.opaque is None:
            return ""
        word = self.type(integer_type(32, signed=False))
        return self.function("whole_ui32", word, [f"{word} x"], self.dialect.opaque)

    def _from_body(self, name: str) -> str:
        """Defines one of the dialect's own functions, after the others that it calls."""
        bodies, (first, last) = self.dialect.bodies, name.rsplit("_", 1)
        for callee in re.findall(r"\b(\w+)\(", bodies[name]):
            if callee in bodies:
                self._from_body(callee)
        element = ELEMENTS[last]
        if first in PRIMITIVES:
            result, arity = result_of(first, element), PRIMITIVES[first].arity
        else:
            result, arity = ELEMENTS[first.removesuffix("_from")], 1
        parameters = [f"{self.type(element)} {letter}" for letter in "xyz"[:arity]]
        return self.function(name, self.type(result), parameters, bodies[name])

    def _helper(self, name: str, element: ElementType, body: str, xs: Sequence[Text]) -> Text:
        type = self.type(element)
        parameters = [f"{type} {letter}" for letter in "xy"[: len(xs)]]
        return call(self.function(name, type, parameters, body), *xs)

    def _formula(self, primitive: str, element: ElementType) -> str:
        builtins, held = self.dialect.builtins, self.held_as(element)
        template = _ON_INTEGERS.get(primitive) or _ON_INTEGERS[f"{primitive} {held.kind}"]
        wide = integer_type(max(held.bits, 32), signed=False)
        types = {
            "type": element,
            "wide": wide,
            "signed": integer_type(held.bits),
            "unsigned": storage_type(held),
        }
        # Only what the template uses is spelled, since spelling a type or a function defines it.
        beats = ""
        if primitive in _EXTREMES:
            beats = self.apply(_EXTREMES[primitive][0], [Text("x"), Text("y")], element, None).code
        return template.format(
            **{word: self.type(type) for word, type in types.items() if f"{{{word}}}" in template},
            beats=beats,
            bits=held.bits,
            opaque=self._opaque() if held.bits < 32 and "{opaque}" in template else "",
            padding=wide.bits - held.bits,
            builtin=builtins.get(f"{primitive} {wide}"),
        )


def _fields(type: VectorType) -> list[str]:
    return [f"s{lane:x}" for lane in range(type.lanes)]


def _is_operator(primitive: str, held: ElementType, last: int | None) -> bool:
    if held.is_float:
        return True
    wraps = held.kind == "u" and held.bits >= 32
    if primitive in WRAPPING:
        return wraps
    if primitive in ("div", "rem"):
        return last is not None and last > 0
    shifts = {
        "shift_left": wraps,
        "shift_right_logical": held.kind == "u",
        "shift_right_arithmetic": held.kind == "i",
    }
    if primitive in shifts:
        return shifts[primitive] and last is not None and 0 <= last < held.bits
    return True
