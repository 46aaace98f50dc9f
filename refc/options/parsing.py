"""Parses flags, including other tools' spellings, and suggests a flag for an unknown one."""

import argparse
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NoReturn

from refc.options.spellings import Spelling, translate


class Parser(argparse.ArgumentParser):
    """`refusal` makes the exception to raise for a malformed flag, from its message."""

    def __init__(self, refusal: Callable[[str], BaseException], **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        self._refusal = refusal

    def error(self, message: str) -> NoReturn:
        raise self._refusal(message)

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


def flags_of(group: argparse._ActionsContainer) -> Callable[..., None]:
    """Returns a function that adds a flag to a parser or group, spelled as its help shows it.

    So `flag("-o --output FILE", "where to write")` takes a value, and `flag("--strict", "...")` is
    a switch. Any further keywords are those of `add_argument`.
    """

    def flag(usage: str, help: str | None = None, **settings: Any) -> None:
        names = usage.split()
        if len(names) > 1 and not names[-1].startswith("-"):
            settings["metavar"] = names.pop()
        elif usage.startswith("-") and "choices" not in settings:
            settings["action"] = "store_true"
        group.add_argument(*names, help=help, **settings)

    return flag


# These keywords define a flag that may be repeated, and gives the list of its values.
REPEATED: dict[str, Any] = {"action": "append", "default": []}
# These keywords define a flag that takes names between commas, and may be repeated.
NAME_LIST = REPEATED | {"action": "extend", "type": lambda text: text.split(",")}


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
