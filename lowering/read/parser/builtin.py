"""This module teaches xDSL's parser refc's own builtin types and attributes."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import UnrankedTensorType
from xdsl.ir import Attribute, TypeAttribute
from xdsl.parser import Parser, ParserState
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRToken
from xdsl.utils.mlir_lexer import MLIRTokenKind as Token

from refc.dialects.core.attributes import DenseAttr, IntsAttr, NumberAttr
from refc.dialects.core.shaped import checked_tensor_type
from refc.dialects.core.types import (
    BOOL,
    F64,
    I64,
    ElementType,
    TensorType,
    VectorType,
    tensor_type,
)
from refc.lowering.read.parser import literals
from refc.lowering.read.parser.lexer import Lexer

T = TypeVar("T")

_SIZES = re.compile(r"(?:(?:[0-9]{1,20}|\?)\s*x\s*)*+")
_WHOLE_TYPE = re.compile(r"\w+<(?:[^<>\n]++|<(?:[^<>\n]++|<[^<>\n]*+>)*+>)*+>")
_ELEMENT = re.compile(r"[su]?i\d+|b?f\d\w*|index|complex|!quant\.uniform")
_DENSE = re.compile(r"dense\s*<([^>]*)>")
_RESOURCE = re.compile(r'(?:"([^"\n]*+)"|(?<![\w$.-])([\w$.-]++))\s*+:\s*+"')
_ALIGNMENT_PREFIX = len("0x00000000")


class BuiltinParser(Parser):
    def __init__(self, context: Context, text: str, filename: str) -> None:
        super().__init__(context, "", filename)
        self._parser_state = ParserState(Lexer(Input(text, filename)))
        self._text = text
        self._shaped_types: dict[str, TypeAttribute] = {}

    # These do what xDSL's do with fewer calls, since they run several times for each token.

    @property
    def pos(self) -> int:
        return self._parser_state.current_token.start  # type: ignore[attr-defined, no-any-return]

    def _consume_token(self, expected_kind: Token | None = None) -> MLIRToken:
        state = self._parser_state
        token, state.current_token = state.current_token, state.lexer.lex()
        return token

    def parse_optional_characters(self, text: Any) -> Any:
        state = self._parser_state
        if state.current_token.text != text:
            return None
        state.current_token = state.lexer.lex()
        return text

    parse_optional_punctuation = parse_optional_characters  # type: ignore[assignment]

    def _read(self, position: int, read: Callable[..., T], *arguments: object) -> T:
        try:
            return read(*arguments)
        except ValueError as error:
            self.raise_error(str(error), position)

    # Types

    def parse_optional_type(self) -> TypeAttribute | None:
        word = self._current_token.text
        if word in ("tensor", "vector"):
            return self._parse_shaped_type()
        if _ELEMENT.fullmatch(word):
            return self._parse_element()
        return super().parse_optional_type()

    def _parse_element(self) -> ElementType:
        if isinstance(alias := self.attribute_aliases.get(self._current_token.text), ElementType):
            self._consume_token()
            return alias
        element, end = self._read(self.pos, literals.read_element, self._text, self.pos)
        self._resume_from(end)
        return element

    def _parse_shaped_type(self) -> TypeAttribute:
        """Parses a tensor or vector type. A program repeats a few of them, so they are cached."""
        whole = _WHOLE_TYPE.match(self._text, self.pos)
        if whole and (known := self._shaped_types.get(whole[0])):
            self._resume_from(whole.end())
            return known
        start, word = self.pos, self._consume_token().text
        self.parse_punctuation("<")
        type = self._parse_tensor_body(start) if word == "tensor" else self._parse_vector_body()
        if whole and whole.end() == self.pos + 1:
            self._shaped_types[whole[0]] = type
        self.parse_punctuation(">")
        return type

    def _parse_sizes(self) -> list[int | None]:
        match = _SIZES.match(self._text, self.pos)
        assert match
        self._resume_from(match.end())
        return [None if "?" in size else int(size) for size in match[0].split("x")[:-1]]

    def _parse_tensor_body(self, start: int) -> TypeAttribute:
        if self.parse_optional_punctuation("*"):
            self.parse_shape_delimiter()
            return UnrankedTensorType(self._parse_element())
        sizes, element = self._parse_sizes(), self._parse_element()
        encoding = self.parse_attribute() if self.parse_optional_punctuation(",") else None
        return self._read(start, checked_tensor_type, sizes, element, encoding)

    def _parse_vector_body(self) -> VectorType:
        sizes = self._parse_sizes()
        if len(sizes) != 1 or not sizes[0]:
            self.raise_error("a vector has one static dimension")
        return VectorType((sizes[0], self._parse_element()))

    # Attributes

    def parse_optional_attribute(self) -> Attribute | None:
        start = self.pos
        if self.parse_optional_characters("#complex.number"):
            return self._parse_complex_number(start)
        return super().parse_optional_attribute()

    def _parse_complex_number(self, start: int) -> NumberAttr:
        """Parses `<:f32 1.0, 2.0> : complex<f32>`."""
        with self.in_angle_brackets():
            self.parse_punctuation(":")
            element, _ = self._read(start, literals.read_element, f"complex<{self.parse_type()}>")
            parts = self.parse_comma_separated_list(self.Delimiter.NONE, self._expect_number_word)
        if self.parse_optional_punctuation(":") and self.parse_type() != element:
            self.raise_error(f"this number is a {element}", start)
        value = self._read(start, literals.read_numbers, [f"({','.join(parts)})"], element)
        return NumberAttr.of(value, element)

    def _parse_optional_builtin_parametrized_attr(self) -> Attribute | None:
        start, word = self.pos, self._current_token.text
        if match := _DENSE.match(self._text, start):
            self._resume_from(match.end())
            return self._read(start, literals.read_dense, match[1], self._parse_dense_type())
        if self.parse_optional_keyword("dense_resource"):
            with self.in_angle_brackets():
                key = self.expect(self.parse_optional_identifier_or_str_literal, "expected a name")
            digits = self._digits_of(key, start)
            return self._read(start, literals.read_resource, key, digits, self._parse_dense_type())
        if self.parse_optional_keyword("array"):
            return self._parse_array(start)
        if word in ("dense", "sparse"):
            self.raise_error(f"this {word} attribute is malformed or not supported")
        return super()._parse_optional_builtin_parametrized_attr()

    def _parse_dense_type(self) -> TensorType:
        self.parse_punctuation(":")
        start, type = self.pos, self.parse_type()
        if isinstance(type, VectorType):
            return self._read(start, checked_tensor_type, [type.lanes], type.element)
        if not isinstance(type, TensorType):
            self.raise_error(f"a dense attribute needs a tensor type, not {type}", start)
        return type

    def _parse_array(self, start: int) -> Attribute:
        with self.in_angle_brackets():
            element = self._parse_element()
            words: list[str] = []
            while self.parse_optional_punctuation("," if words else ":"):
                words.append(self._expect_number_word())
        values = self._read(start, literals.read_numbers, words, element)
        if element.kind in "biu":
            return IntsAttr.of(map(int, values), element)
        return DenseAttr.packed(values, tensor_type(values.shape, element))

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

    def _expect_number_word(self) -> str:
        return self.expect(self._parse_number_word, "expected a number")

    def _parse_number_word(self) -> str | None:
        if word := self.parse_optional_keyword_in(("true", "false")):
            return word
        sign = self.parse_optional_punctuation("-") or ""
        token = self._parse_optional_token_in((Token.INTEGER_LIT, Token.FLOAT_LIT))
        if sign and not token:
            self.raise_error("expected a number")
        return sign + token.text if token else None

    # Resources usually end the file, as `{-# dialect_resources: {builtin: {name: "0x..."}} #-}`.

    @cached_property
    def _resources(self) -> dict[str, slice]:
        """Returns where the text of each resource is."""
        found: dict[str, slice] = {}
        position = self._text.rfind("dialect_resources")
        while position >= 0 and (match := _RESOURCE.search(self._text, position)):
            end = self._text.find('"', match.end())
            found[match[1] or match[2]] = slice(match.end(), end)
            position = end + 1 if end >= 0 else -1
        return found

    def _digits_of(self, key: str, position: int) -> str:
        """Returns the digits of a resource, without those of its alignment."""
        if key not in self._resources:
            cause = "were left out when it was printed" if "elided" in key else "are missing"
            self.raise_error(f"the elements of dense_resource<{key}> {cause}", position)
        where = self._resources[key]
        return self._text[where.start + _ALIGNMENT_PREFIX : where.stop]

    def _parse_file_metadata_dictionary(self) -> None:
        if (end := self._text.find("#-}", self.pos)) < 0:
            self.raise_error("expected '#-}' at the end of the resources")
        self._resume_from(end + len("#-}"))
