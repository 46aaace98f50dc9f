"""This module holds the numbers that a schedule chooses, which a hint or the tuner may set."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Choice(NamedTuple):
    value: int
    options: tuple[int, ...]  # The tuner tries these.
    legal: Collection[int] = ()  # A hint or a tuning file may also ask for these.

    def describe_legal(self) -> str:
        if isinstance(self.legal, range) and self.legal:
            steps = f" in steps of {self.legal.step}" if self.legal.step > 1 else ""
            return f"from {self.legal[0]} to {self.legal[-1]}{steps}"
        *others, last = sorted({*self.options, *self.legal})
        return f"{', '.join(map(str, others))} or {last}" if others else str(last)


@dataclass
class Choices:
    """The choices for one dispatch. A later choice's options may depend on the earlier ones."""

    wanted: Mapping[str, int] = field(default_factory=dict)
    made: dict[str, Choice] = field(default_factory=dict)
    disabled: Collection[str] = ()  # These optimisations stay off, whatever is wanted.
    at_least: Collection[str] = ()  # The wanted values of these choices may be rounded up.

    def pick(
        self, name: str, default: int, options: Iterable[int], legal: Collection[int] = ()
    ) -> int:
        """Returns the wanted value if it is among `options` or `legal`, and else `default`."""
        options = tuple(sorted({default, *options}))
        value = self.wanted.get(name, default)
        if value not in options and value not in legal:
            larger = (x for x in (*options, *legal) if x > value and name in self.at_least)
            value = min(larger, default=default)
        self.made[name] = Choice(value, options, legal)
        return value

    def uses(self, optimisation: str, default: bool = True) -> bool:
        """Returns whether to use an optimisation, which is a choice between 0 and 1."""
        if optimisation in self.disabled:
            return bool(self.pick(optimisation, 0, ()))
        return bool(self.pick(optimisation, int(default), (0, 1)))

    def is_granted(self, name: str) -> bool:
        """Returns whether the schedule, which has run, did as was wanted."""
        if name not in self.made or name not in self.wanted:
            return False
        value, wanted = self.made[name].value, self.wanted[name]
        return value == wanted or (value > wanted and name in self.at_least)

    def refusals(self, names: Iterable[str]) -> Iterator[str]:
        """Yields what was wanted under these names but not granted, and why."""
        refused = {n: f"{n} = {self.wanted[n]}" for n in names if not self.is_granted(n)}
        for name, wish in refused.items():
            if choice := self.made.get(name):
                legal = choice.describe_legal()
                yield f"{wish}: here it must be {legal}, and {choice.value} is used"
        if absent := [wish for name, wish in refused.items() if name not in self.made]:
            own = ", ".join(self.made) or "none"
            yield f"{', '.join(absent)}: this dispatch's schedule has other choices ({own})"
