"""A schedule as data: the numbers that it chooses, which a hint or the tuner may set instead."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Choice(NamedTuple):
    value: int
    options: tuple[int, ...]  # that are worth trying


@dataclass
class Choices:
    """Of one dispatch. A later choice's options may depend on the earlier ones."""

    wanted: Mapping[str, int] = field(default_factory=dict)
    made: dict[str, Choice] = field(default_factory=dict)

    def pick(
        self, name: str, default: int, options: Iterable[int], legal: Container[int] = ()
    ) -> int:
        """What is wanted, if it is among `options` or otherwise `legal`, and else `default`."""
        options = tuple(sorted({default, *options}))
        value = self.wanted.get(name, default)
        self.made[name] = Choice(value if value in options or value in legal else default, options)
        return self.made[name].value

    def uses(self, optimisation: str, default: bool = True) -> bool:
        return bool(self.pick(optimisation, int(default), (0, 1)))
