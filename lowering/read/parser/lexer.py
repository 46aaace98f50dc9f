"""This lexer is one regular expression that never backtracks. xDSL's own does so on strings."""

import re

from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input, Span, Token
from xdsl.utils.mlir_lexer import (
    KIND_BY_PUNCTUATION_SPELLING,
    MLIRLexer,
    MLIRToken,
    MLIRTokenKind,
    StringLiteral,
)

_STRING = r'"(?:[^"\\\n]++|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"'
_SUFFIX = r"(?:[0-9]++|[a-zA-Z$._-][\w$.-]*+)"
_TOKEN = re.compile(
    rf"""(?: \s++ | //[^\n]*+ )*+
    (?: (?P<punctuation> -> | \.\.\. | \{{-\# | \#-}} | [-:,=<>(){{}}\[\]+?/*|] )
      | (?P<PERCENT_IDENT> % {_SUFFIX} )
      | (?P<BARE_IDENT> [a-zA-Z_][\w$.]*+ )
      | (?P<FLOAT_LIT> [0-9]++ \. [0-9]*+ (?: [eE][-+]?[0-9]++ )? )
      | (?P<INTEGER_LIT> 0x[0-9a-fA-F]++ | [0-9]++ )
      | (?P<STRING_LIT> {_STRING} )
      | (?P<HASH_IDENT> \# {_SUFFIX} )
      | (?P<EXCLAMATION_IDENT> ! {_SUFFIX} )
      | (?P<CARET_IDENT> \^ {_SUFFIX} )
      | (?P<AT_IDENT> @ (?: [a-zA-Z_][\w$.]*+ | {_STRING} ) )
      | (?P<EOF> \Z )
      | (?P<other> . )
    )""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_KINDS: dict[str, MLIRTokenKind] = {**MLIRTokenKind.__members__}
_KINDS.update(KIND_BY_PUNCTUATION_SPELLING.items())


class _Token(Token[MLIRTokenKind, str]):
    """The parser asks for a token's text many times, and seldom for its span."""

    text = ""

    def __init__(self, kind: MLIRTokenKind, text: str, start: int, input: Input[str]) -> None:
        self.kind, self.text, self.start, self._input = kind, text, start, input

    @property
    def span(self) -> Span[str]:  # type: ignore[override]
        cls = StringLiteral if self.text.startswith('"') else Span
        return cls(self.start, self.start + len(self.text), self._input)


class Lexer(MLIRLexer):
    def lex(self) -> MLIRToken:
        match = _TOKEN.match(self.input.content, self.pos)
        assert match and match.lastgroup
        group = match.lastgroup
        text, (start, self.pos) = match[group], match.span(group)
        if group == "other":
            span = Span(start, self.pos, self.input)
            if text == '"':
                raise ParseError(span, "this string has no end, or an unknown escape")
            raise ParseError(span, f"unexpected character {text!a}")
        if group == "STRING_LIT" and not _is_text(StringLiteral(start, self.pos, self.input)):
            group = "BYTES_LIT"
        return _Token(_KINDS[text if group == "punctuation" else group], text, start, self.input)


def _is_text(literal: StringLiteral) -> bool:
    """MLIR escapes all but ASCII, so escapes that form UTF-8 are text."""
    try:
        if "\\" in literal.text:
            literal.bytes_contents.decode()
    except UnicodeError:
        return False
    return True
