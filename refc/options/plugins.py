"""Finds the emitters and drivers of other packages. See `docs/adding-a-target.md`.

Finding them reads every installed package's metadata, so it waits for a name that is not refc's.
"""

from functools import cache
from typing import Any, NamedTuple

from refc.errors import Error


class Group(NamedTuple):
    """Names a group of entry points, each of which is a module that has these `members`."""

    name: str
    members: tuple[str, ...]

    def installed(self) -> list[str]:
        return sorted({point.name for point in _entry_points(self.name)})

    def load(self, name: str, error: type[Error]) -> Any:
        point, *rivals = (x for x in _entry_points(self.name) if x.name == name)
        what = f"the plug-in '{name}' of {self.name} ({point.value})"
        if rivals:
            raise error(f"{what} has the same name as {rivals[0].value}; uninstall one")
        try:
            module = point.load()
        except Exception as cause:
            raise error(f"cannot import {what}: {type(cause).__name__}: {cause}") from cause
        if lacking := [member for member in self.members if not hasattr(module, member)]:
            raise error(f"{what} lacks {' and '.join(lacking)}")
        return module


EMITTERS = Group("refc.emitters", ("GPU", "SUFFIX", "emit"))
DRIVERS = Group("refc.drivers", ("devices",))


@cache
def _entry_points(group: str) -> Any:
    from importlib.metadata import entry_points  # This import is slow.

    return entry_points(group=group)
