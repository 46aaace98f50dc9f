"""This module parses text, including the syntax that ops and attributes had in the past."""

import re
from functools import cached_property
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.mlir_lexer import MLIRTokenKind as Token

from refc.dialects.core import syntax
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.kinds import DENSE
from refc.dialects.core.op import Op, describe_location
from refc.dialects.core.shaped import MAX_RANK, Bounds
from refc.dialects.core.types import BOOL, ELEMENTS, I64, ElementType, tensor_type
from refc.dialects.tosa.base import ShapeType
from refc.elements import packed, packed_size
from refc.errors import CompileError
from refc.lowering.read.context import ReadContext, unknown_class
from refc.lowering.read.parser import literals
from refc.lowering.read.parser.bounded import BoundedParser
from refc.lowering.read.parser.old_stream import OLD_STREAM, parse_old_stream_op
from refc.lowering.read.parser.ops import Source

_OPERANDS_IN_PARENS = re.compile(r"\([\s%#,\w$.-]*+\)\s*+[{:]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_WORD = re.compile(r"[a-zA-Z_]")
# xDSL refuses some things only as it builds them, such as an affine map that divides by zero.
_BUILDING_ERRORS = (ValueError, VerifyException, NotImplementedError, ZeroDivisionError)
_TOSA_OP = re.compile(r'tosa\.\w+(?:"\(| +%)')
_BYTES_OF_I48 = re.compile(r'dense<"0x(\w*+)">(?= *: *tensor<[\dx]*i48>)')
_XLA_HLO = re.compile(r"\s*HloModule\b")


def parse_module(context: ReadContext, text: str, filename: str) -> ModuleOp:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not text.isascii() and _SURROGATE.search(text):
        raise CompileError("this text is not valid Unicode", filename)
    if _XLA_HLO.match(text):
        raise CompileError("this is XLA's HLO text, not MLIR; export it as StableHLO", filename)
    source, parser = Source(text, filename), None
    try:
        parser = TextParser(context, source)
        return parser.parse_program()
    except ParseError as error:
        message, position = error.msg[:1].lower() + error.msg[1:], error.span.start
    except RecursionError:
        message, position = "the program is nested too deeply", parser.pos if parser else 0
    except _BUILDING_ERRORS as error:
        message, position = f"this is malformed: {error}", parser.pos if parser else 0
    raise CompileError(message, describe_location(source.locate(position)))


def parse_attribute(context: ReadContext, text: str) -> Attribute:
    """Parses one whole attribute or type, or else raises `ValueError`."""
    try:
        parser = TextParser(context, Source(text, ""))
        attribute = parser.parse_attribute()
        parser.parse_characters("")
    except ParseError as error:
        raise ValueError(f"cannot read {text[:60]!a}: {error.msg}") from None
    except _BUILDING_ERRORS as error:
        raise ValueError(f"cannot read {text[:60]!a}: {error}") from None
    return attribute


class TextParser(BoundedParser):
    def parse_pretty_op(self, cls: type[Operation]) -> Operation:
        if issubclass(cls, Op) and cls.name.startswith(("stablehlo.", "chlo.", "mhlo.")):
            attributes: dict[str, Attribute] = {}
            if cls.name == "stablehlo.custom_call" and self._current_token.kind == Token.STRING_LIT:
                # MHLO wrote `custom_call "target"(%a)`.
                attributes["call_target_name"] = self.parse_attribute()
            # `mhlo.convert(%a) : (A) -> B` is the generic form without its quotes.
            is_generic = not cls.body_fields and _OPERANDS_IN_PARENS.match(self._text, self.pos)
            if attributes or is_generic:
                operands = syntax.parse_operands_in_parens(self)
                return syntax.parse_rest(cls, self, operands, attributes)
        if issubclass(cls, Op) and cls.name.startswith("stream.") and self._has_old_stream:
            return parse_old_stream_op(cls, self)
        return super().parse_pretty_op(cls)

    @cached_property
    def _has_old_stream(self) -> bool:
        return OLD_STREAM.search(self._text) is not None

    def _parse_block(self) -> Block:
        label = self._current_token.text
        if not label.startswith("^"):
            self.raise_error("expected an op, a block or '}'")
        # xDSL misses a second definition of a block that was used before its first.
        if label[1:] in self.blocks and label[1:] not in self.forward_block_references:
            self.raise_error(f"{label} is defined a second time")
        return super()._parse_block()

    def parse_optional_attribute(self) -> Attribute | None:
        if self._current_token.text in ("#mhlo.type_extensions", "#stablehlo.type_extensions"):
            self._consume_token()
            with self.in_angle_brackets():
                self.parse_keyword("bounds")
                self.parse_punctuation("=")
                return Bounds(Bounds.read(self, self.Delimiter.SQUARE))
        if self.parse_optional_characters("#util.byte_pattern"):
            with self.in_angle_brackets():
                position, byte = self.pos, self.parse_integer(allow_boolean=False)
            if not 0 <= byte <= 255:
                self.raise_error("a byte pattern is from 0 to 255", position)
            return self._parse_filled(byte)
        if self.parse_optional_characters("#util.uninitialized"):
            return self._parse_filled(0)
        if self.parse_optional_characters("#util.composite"):
            return self._parse_composite()
        return super().parse_optional_attribute()

    def _parse_composite(self) -> DenseAttr:
        """Parses `<12xi8, [constants]>`, which stands for the bytes of those, one after another."""
        with self.in_angle_brackets():
            position, size = self.pos, self.parse_integer(allow_boolean=False)
            self.parse_characters("xi8")
            self.parse_punctuation(",")
            self.parse_punctuation("[")
            parts = list[DenseAttr]()
            while not self.parse_optional_punctuation("]"):
                parts.append(DENSE.value_from(self))
                self.parse_optional_punctuation(",")
        if size != sum(packed_size(x.type.count or 0, x.type.element.dtype) for x in parts):
            self.raise_error(f"this #util.composite does not have {size} bytes", position)
        contents = b"".join(packed(x.array).data for x in parts)
        return DenseAttr((contents, tensor_type([size], ELEMENTS["i8"])))

    def _parse_element(self) -> ElementType:
        """TOSA requires that an i48 never overflows, so an i64 gives the same numbers."""
        if self._current_token.text == "i48" and self._is_tosa:
            self._consume_token()
            return I64
        return super()._parse_element()

    @cached_property
    def _is_tosa(self) -> bool:
        return _TOSA_OP.search(self._text) is not None

    def _parse_optional_builtin_parametrized_attr(self) -> Attribute | None:
        start = self.pos
        if self._is_tosa and (match := _BYTES_OF_I48.match(self._text, start)):
            self._resume_from(match.end())
            return self._read(start, literals.read_i48, match[1], self._parse_dense_type())
        return super()._parse_optional_builtin_parametrized_attr()

    def _parse_filled(self, byte: int) -> DenseAttr:
        """Parses a tensor type, and returns the constant in which every byte is `byte`."""
        position, type = self.pos, self._parse_dense_type()
        if type.element is BOOL:
            byte = 255 * (byte & 1)
        return self._read(position, literals.read_bytes, bytes([byte]) * type.element.bytes, type)

    def _parse_extended_type_or_attribute(self, attr_or_dialect_name: str, is_type: Any) -> Any:
        """Also parses `#mhlo<"precision HIGH">`, and any `#dialect<...>` that is only a hint."""
        dialect, start = attr_or_dialect_name, self.pos
        if is_type and dialect == "tosa.shape":
            with self.in_angle_brackets():
                length = self.parse_integer(allow_boolean=False, allow_negative=False)
            if length > 2 * MAX_RANK:
                self.raise_error(f"a shape has at most {2 * MAX_RANK} numbers", start)
            return ShapeType.of(length)
        if "." not in dialect and self.parse_optional_punctuation("<"):
            quoted = self.parse_optional_str_literal()
            if dialect in ("mhlo", "stablehlo", "chlo") and _WORD.match(quoted or ""):
                self.parse_punctuation(">")
                text = f"{'!' if is_type else '#'}{dialect}<{quoted}>"
                return self._read(start, parse_attribute, self.ctx, text)
            is_named = quoted is None and self._current_token.kind == Token.BARE_IDENT
            self._resume_from(start)
            if not is_named:
                unknown = unknown_class(f"{dialect}.", is_type)
                return unknown(f"{dialect}.", is_type, True, self._parse_dialect_symbol_body())
        return super()._parse_extended_type_or_attribute(dialect, is_type)
