"""Rewrites another tool's flags as refc's own, by a table such as those in `iree_flags`."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

_BOOLEANS = {"": True, "true": True, "1": True, "false": False, "0": False}
# This matches a word with one dash that cannot be a short flag and its value, as `-j2` is.
_LONG_NAME = re.compile(r"-[a-z]+[-_][\w-]+(=|$)")


class Given(NamedTuple):
    """Records one use of a flag that the table knows."""

    name: str
    value: str
    beside: frozenset[str] = frozenset()  # These are all the options that the command sets.

    @property
    def is_on(self) -> bool:
        if self.value.lower() not in _BOOLEANS:
            raise ValueError(f"--{self.name} is true or false, not '{self.value}'")
        return _BOOLEANS[self.value.lower()]


class Spelling(NamedTuple):
    option: str  # Of several flags for one option, the last wins.
    # This returns refc's own flags, or None for a flag that has no effect.
    plain: Callable[[Given], Sequence[str] | None]
    takes_value: bool = True
    adds_up: bool = False  # If this is set, every use counts, and not just the last.
    # If this is set, the flags from `plain` are looked up in the table in turn.
    expands: bool = False
    implies: tuple[str, ...] = ()  # These flags go first, so that the command can override them.


class Translation(NamedTuple):
    argv: list[str]
    ignored: list[str]


def value(flag: str, *, adds_up: bool = False) -> Spelling:
    return Spelling(flag, lambda given: [f"{flag}={given.value}"], adds_up=adds_up)


def switch(flag: str) -> Spelling:
    """Spells a flag that takes no value, or else `=true` or `=false`."""
    return Spelling(flag, lambda given: [flag] if given.is_on else [], takes_value=False)


def choice(option: str, plain: Mapping[str, Sequence[str] | None]) -> Spelling:
    def chosen(given: Given) -> Sequence[str] | None:
        if given.value not in plain:
            raise ValueError(f"--{given.name} is one of {', '.join(plain)}, not '{given.value}'")
        return plain[given.value]

    return Spelling(option, chosen)


def without_effect(names: str, prefix: str = "") -> dict[str, Spelling]:
    """`names` are separated by white space, and those that take a value end with `=`."""
    return {
        prefix + name.removesuffix("="): Spelling(prefix + name, lambda _: None, name.endswith("="))
        for name in names.split()
    }


def translate(argv: Sequence[str], table: Mapping[str, Spelling]) -> Translation:
    """Raises `ValueError` for a bad value. Words that the table lacks stay as they are."""
    words = list(_recognised(argv, table))
    uses = {n: table[word.name] for n, word in enumerate(words) if isinstance(word, Given)}
    last = {spelling.option: n for n, spelling in uses.items()}
    implied = dict.fromkeys(flag for spelling in uses.values() for flag in spelling.implies)
    result = Translation(list(implied), [])
    for n, word in enumerate(words):
        if isinstance(word, str):
            result.argv.append(word)
        elif uses[n].adds_up or last[uses[n].option] == n:
            plain = uses[n].plain(word._replace(beside=frozenset(last)))
            if plain is None:
                result.ignored.append(f"--{word.name}")
            result.argv.extend(plain or ())
    return result


def _recognised(argv: Sequence[str], table: Mapping[str, Spelling]) -> Iterator[str | Given]:
    """A flag has one dash or two, and its value follows `=` or is the next word."""
    words = iter(argv)
    for word in words:
        name, equals, text = word.removeprefix("-").removeprefix("-").partition("=")
        if word == "--":
            yield from (word, *words)
        elif not word.startswith("-") or name not in table:
            yield f"-{word}" if _LONG_NAME.match(word) else word
        else:
            if table[name].takes_value and not equals:
                text = next(words, "--")
                if text.startswith("--"):
                    raise ValueError(f"--{name} needs a value")
            yield from _expanded(Given(name, text), table)


def _expanded(given: Given, table: Mapping[str, Spelling]) -> Iterable[str | Given]:
    if not table[given.name].expands:
        return [given]
    others = {name: spelling for name, spelling in table.items() if name != given.name}
    return _recognised(table[given.name].plain(given) or (), others)
