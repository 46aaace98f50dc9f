"""MLIR's tokens by one regular expression that never backtracks, which xDSL's does on strings."""

import re

from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Span, Token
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


class Lexer(MLIRLexer):
    def lex(self) -> MLIRToken:
        match = _TOKEN.match(self.input.content, self.pos)
        assert match and match.lastgroup
        group = match.lastgroup
        start, self.pos = match.span(group)
        span = Span(start, self.pos, self.input)
        if group == "STRING_LIT":
            return self._string(StringLiteral(start, self.pos, self.input))
        if group != "other":
            return Token(_KINDS[span.text if group == "punctuation" else group], span)
        if span.text == '"':
            raise ParseError(span, "this string has no end, or an unknown escape")
        raise ParseError(span, f"unexpected character {span.text!a}")

    def _string(self, literal: StringLiteral) -> MLIRToken:
        """MLIR escapes all but ASCII, so escapes that form UTF-8 are text."""
        try:
            if "\\" in literal.text:
                literal.bytes_contents.decode()
        except UnicodeError:
            return Token(MLIRTokenKind.BYTES_LIT, literal)
        return Token(MLIRTokenKind.STRING_LIT, literal)
