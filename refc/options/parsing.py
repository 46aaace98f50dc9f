"""Parses flags, including other tools' spellings, and suggests a flag for an unknown one."""

import argparse
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NoReturn

from refc.options.spellings import Spelling, translate


class Parser(argparse.ArgumentParser):
    """`fail` takes the message for a malformed flag, and does not return."""

    def __init__(self, fail: Callable[[str], NoReturn], **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        self._fail = fail

    def error(self, message: str) -> NoReturn:
        self._fail(message)

    def parse(self, argv: Sequence[str], spellings: Mapping[str, Spelling]) -> argparse.Namespace:
        try:
            plain = translate(argv, spellings)
        except ValueError as error:
            self.error(str(error))
        flags, others = self.parse_known_args(plain.argv)
        for word in others:
            if word.startswith("-"):
                self._refuse_flag(word.partition("=")[0], spellings)
        if others:
            self.error(f"unexpected argument '{others[0]}'")
        if ignored := plain.ignored:
            has, are = ("has", "is") if len(ignored) == 1 else ("have", "are")
            note = f"{', '.join(ignored)} {has} no effect in refc, and {are} ignored"
            print(f"refc: note: {note}", file=sys.stderr)
        return flags

    def _refuse_flag(self, flag: str, spellings: Mapping[str, Spelling]) -> NoReturn:
        known = [*self._option_string_actions, *(f"--{name}" for name in spellings)]
        nearest = get_close_matches(flag[:200], known, n=1)
        self.error(f"unknown flag {flag}" + "".join(f"; did you mean {x}?" for x in nearest))


# These keywords define a flag that takes names between commas, and may be repeated.
NAME_LIST: dict[str, Any] = {
    "action": "extend",
    "type": lambda text: text.split(","),
    "default": [],
}


def count(text: str) -> int:
    """Parses a whole number that is at least 1."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def size(text: str) -> int:
    """Parses a whole number that is at least 0."""
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def number(text: str) -> float:
    """Parses a number that is finite and not negative."""
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)
