"""This module builds C expressions, with only the parentheses that a reader needs."""

from enum import IntEnum
from typing import NamedTuple


class Level(IntEnum):
    """An expression's precedence, from the most tightly bound."""

    ATOM = 0
    PREFIX = 1
    PRODUCT = 2
    SUM = 3
    COMPARISON = 4
    BITS = 5  # Few readers remember the precedence among these.
    CHOICE = 6


_LEVELS = {
    **dict.fromkeys(("*", "/", "%"), Level.PRODUCT),
    **dict.fromkeys(("+", "-"), Level.SUM),
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), Level.COMPARISON),
    **dict.fromkeys(("&", "|", "^", "<<", ">>"), Level.BITS),
}


class Text(NamedTuple):
    code: str
    level: Level = Level.ATOM
    # This is its type, if C would take it for a narrower one, as it does a literal.
    lacks: str | None = None

    def __str__(self) -> str:
        return self.code

    def within(self, level: int) -> str:
        return self.code if self.level <= level else f"({self.code})"

    def typed(self) -> "Text":
        return cast(self.lacks, self) if self.lacks else self


def call(name: str, *arguments: Text) -> Text:
    return Text(f"{name}({', '.join(map(str, arguments))})")


def cast(type: str, x: Text) -> Text:
    return Text(f"({type}){x.within(Level.PREFIX)}", Level.PREFIX)


def prefix(symbol: str, x: Text) -> Text:
    return Text(symbol + x.within(Level.ATOM), Level.PREFIX)


def infix(x: Text, symbol: str, y: Text) -> Text:
    level = _LEVELS[symbol]
    if y.lacks or symbol in ("<<", ">>"):
        x = x.typed()
    if level is Level.BITS:
        return Text(f"{x.within(Level.PREFIX)} {symbol} {y.within(Level.PREFIX)}", level)
    return Text(f"{x.within(min(level, Level.SUM))} {symbol} {y.within(level - 1)}", level)


def choice(condition: Text, x: Text, y: Text) -> Text:
    test = condition.within(Level.COMPARISON)
    first, second = (text.within(Level.BITS) for text in (x, y))
    return Text(f"{test} ? {first} : {second}", Level.CHOICE, x.lacks and y.lacks)
