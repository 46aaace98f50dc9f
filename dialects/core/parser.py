"""xDSL's parser, taught our builtin types and attributes and made to record source positions."""

import re
from bisect import bisect_right
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import (
    UNKNOWN_LOC,
    FileLineColLoc,
    IntAttr,
    LocationAttr,
    ModuleOp,
    StringAttr,
    UnregisteredOp,
)
from xdsl.ir import Attribute, Operation, TypeAttribute
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError
from xdsl.utils.mlir_lexer import MLIRTokenKind as Token

from refc.dialects.core import literals, syntax
from refc.dialects.core.attributes import IntsAttr, NumberAttr
from refc.dialects.core.op import Op, describe_location, walk
from refc.dialects.core.types import (
    BOOL,
    ELEMENTS,
    F64,
    I64,
    ElementType,
    TensorType,
    VectorType,
    tensor_type,
)
from refc.errors import CompileError

T = TypeVar("T")

MAX_RANK = 32
MAX_ELEMENTS = 2**48
_SHAPED = re.compile(r"(tensor|vector)\s*<\s*((?:(?:\d{1,20}|\?)\s*x\s*)*)(\w+)\s*>")
_ELEMENT = re.compile(r"([su]?i\d+|b?f\d\w*|tf32|index|complex|tuple)")
_DENSE = re.compile(r"dense\s*<([^>]*)>")


def parse_module(context: Context, text: str, filename: str) -> ModuleOp:
    source = _Source(text, filename)
    try:
        return ProgramParser(context, source).parse_program()
    except ParseError as error:
        message, position = error.msg[:1].lower() + error.msg[1:], error.span.start
    except RecursionError:
        message, position = "the program is nested too deeply", 0
    raise CompileError(message, describe_location(source.locate(position)))


class _Source:
    def __init__(self, text: str, filename: str) -> None:
        self.text = text
        self.filename = StringAttr(filename)
        self.line_starts = [0, *(match.end() for match in re.finditer("\n", text))]

    def locate(self, position: int) -> FileLineColLoc:
        line = bisect_right(self.line_starts, position)
        column = position - self.line_starts[line - 1] + 1
        return FileLineColLoc(self.filename, IntAttr(line), IntAttr(column))


class ProgramParser(Parser):
    """An op's location is the first file position in its `loc(...)`, or else where it stands."""

    def __init__(self, context: Context, source: _Source) -> None:
        super().__init__(context, source.text, source.filename.data)
        self._source = source
        self._shaped_types: dict[str, TypeAttribute] = {}
        # The positions and aliases in each `loc(...)`. Aliases may be defined after their use.
        self._last_location: list[FileLineColLoc | str] = []
        self._location_aliases: dict[str, list[FileLineColLoc | str]] = {}
        self._op_locations: list[tuple[Operation, list[FileLineColLoc | str]]] = []

    def parse_program(self) -> ModuleOp:
        if self._current_token.kind == Token.EOF:
            self.raise_error("the program is empty")
        module = self.parse_module()
        for op, parts in self._op_locations:
            op.location = self._first_position(parts, set()) or op.location
        for op in walk(module):  # those that a short syntax only implies
            if op.location is UNKNOWN_LOC and (parent := op.parent_op()):
                op.location = parent.location
        return module

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        if op.location is not UNKNOWN_LOC:
            self._op_locations.append((op, self._last_location))
        op.location = self._source.locate(start)
        if isinstance(op, Op):
            syntax.claim_properties(op)
        return op

    def _get_op_by_name(self, name: str) -> type[Operation]:
        op = self.ctx.get_op(name, dialect_stack=("builtin", "func"))
        if issubclass(op, UnregisteredOp):
            names = [op.name for op in self.ctx.loaded_ops if issubclass(op, Op)]
            hint = "".join(f"; did you mean {n}?" for n in get_close_matches(name, names, 1, 0.9))
            position = self._source.text.rfind(name, 0, self.pos)
            self.raise_error(f"unknown or unsupported op {name}{hint}", max(position, 0))
        return op

    # Locations

    def parse_optional_location(self) -> LocationAttr | None:
        if not self.parse_optional_keyword("loc"):
            return None
        self.parse_punctuation("(")
        self._last_location, depth = [], 1
        while depth:
            token = self._current_token
            if token.kind == Token.EOF:
                self.raise_error("expected ')' at the end of the location")
            if (filename := self.parse_optional_str_literal()) is None:
                self._consume_token()
                depth += (token.kind == Token.L_PAREN) - (token.kind == Token.R_PAREN)
                if token.kind == Token.HASH_IDENT:
                    self._last_location.append(token.text)
            elif self.parse_optional_punctuation(":"):
                line = self.parse_integer()
                column = self.parse_integer() if self.parse_optional_punctuation(":") else 0
                position = FileLineColLoc(StringAttr(filename), IntAttr(line), IntAttr(column))
                self._last_location.append(position)
        return self._source.locate(self.pos)

    def _parse_alias_def(self) -> None:
        name = self._current_token.text
        super()._parse_alias_def()  # type: ignore[no-untyped-call]
        if isinstance(self.attribute_aliases[name], FileLineColLoc):
            self._location_aliases[name] = self._last_location

    def _first_position(
        self, parts: list[FileLineColLoc | str], seen: set[str]
    ) -> FileLineColLoc | None:
        for part in parts:
            if not isinstance(part, str):
                return part
            if part not in seen:
                seen.add(part)
                if found := self._first_position(self._location_aliases.get(part, []), seen):
                    return found
        return None

    # Types

    def _parse_optional_builtin_type(self) -> TypeAttribute | None:
        word = self._current_token.text
        if word in ("tensor", "vector"):
            return self._parse_shaped_type()
        if _ELEMENT.fullmatch(word):
            element = self._element(word)
            self._consume_token()
            return element
        return super()._parse_optional_builtin_type()

    def _element(self, name: str) -> ElementType:
        if name not in ELEMENTS:
            self.raise_error(f"the type {name} is not supported")
        return ELEMENTS[name]

    def _parse_shaped_type(self) -> TypeAttribute:
        match = _SHAPED.match(self._source.text, self.pos)
        if not match:
            text = self._source.text[self.pos : self.pos + 80].partition(">")[0].splitlines()[0]
            self.raise_error(f"the type {text}> is malformed or not supported")
        if match[0] not in self._shaped_types:
            sizes = [None if "?" in size else int(size) for size in match[2].split("x")[:-1]]
            self._shaped_types[match[0]] = self._shaped_type(match[1], sizes, match[3])
        self._resume_from(match.end())
        return self._shaped_types[match[0]]

    def _shaped_type(self, name: str, sizes: list[int | None], element: str) -> TypeAttribute:
        if name == "vector":
            if len(sizes) != 1 or not sizes[0]:
                self.raise_error("a vector has one static dimension")
            return VectorType((sizes[0], self._element(element)))
        largest = tensor_type([size or 1 for size in sizes], self._element(element))
        if len(sizes) > MAX_RANK or (largest.count or 0) > MAX_ELEMENTS:
            self.raise_error(f"a tensor has at most {MAX_RANK} dimensions and 2^48 elements")
        return tensor_type(sizes, largest.element)

    # Attributes

    def _parse_optional_builtin_parametrized_attr(self) -> Attribute | None:
        start = self.pos
        if match := _DENSE.match(self._source.text, start):
            self._resume_from(match.end())
            self.parse_punctuation(":")
            type = self.parse_type()
            if not isinstance(type, TensorType):
                self.raise_error(f"a dense attribute needs a tensor type, not {type}", start)
            return self._read(start, literals.read_dense, match[1], type)
        if self.parse_optional_keyword("array"):
            with self.in_angle_brackets():
                element = self._parse_element()
                words: list[str] = []
                while self.parse_optional_punctuation("," if words else ":"):
                    words.append(self.expect(self._parse_number_word, "expected a number"))
            if element.is_float:
                self.raise_error("arrays of floats are not supported", start)
            values = self._read(start, literals.read_numbers, words, element)
            return IntsAttr.of(map(int, values), element)
        if self._current_token.text in ("dense", "dense_resource"):
            self.raise_error(f"this {self._current_token.text} attribute is not supported")
        return super()._parse_optional_builtin_parametrized_attr()

    def parse_optional_builtin_int_or_float_attr(self) -> Any:
        start = self.pos
        if (word := self._parse_number_word()) is None:
            return None
        if word in ("true", "false"):
            element = BOOL
        elif self.parse_optional_punctuation(":"):
            element = self._parse_element()
        else:
            element = F64 if "." in word else I64
        return NumberAttr.of(self._read(start, literals.read_numbers, [word], element), element)

    def _parse_number_word(self) -> str | None:
        if word := self.parse_optional_keyword_in(("true", "false")):
            return word
        sign = self.parse_optional_punctuation("-") or ""
        token = self._parse_optional_token_in((Token.INTEGER_LIT, Token.FLOAT_LIT))
        if sign and not token:
            self.raise_error("expected a number")
        return sign + token.text if token else None

    def _parse_element(self) -> ElementType:
        element = self._element(self._current_token.text)
        self._consume_token()
        return element

    def _read(self, position: int, read: Callable[..., T], *arguments: object) -> T:
        try:
            return read(*arguments)
        except ValueError as error:
            self.raise_error(str(error), position)
