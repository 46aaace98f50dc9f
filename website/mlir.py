"""Highlights MLIR, which Pygments does not know."""

from pygments.lexer import RegexLexer
from pygments.token import Comment, Keyword, Name, Number, String, Text

__all__ = ["MlirLexer"]  # Pygments finds the lexer through this list.


class MlirLexer(RegexLexer):
    name = "MLIR"
    aliases = ("mlir",)
    tokens = {  # noqa: RUF012
        "root": [
            (r"//.*", Comment),
            (r"[%^][\w#]+", Name.Variable),
            (r"@[\w.]+", Name.Function),
            (r"[!#][\w.]+|(tensor|vector)<(\w|\?|<\w+>)*>", Name.Constant),
            (r'"?[a-z_]+\.[\w.-]*\w"?', Keyword),
            (r'"[^"\n]*"', String),
            (r"-?\d[\w.]*([+-]\d+)?", Number),
            (r"\w+|\s+|.", Text),
        ]
    }
