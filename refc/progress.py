"""Shows a line of progress on a terminal, for work that takes long enough to need one."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

T = TypeVar("T")
_PATIENCE_SECONDS = 0.5  # Nothing is shown before this much time has passed.


class Progress:
    def __init__(self, is_wanted: bool = True) -> None:
        self._is_wanted = is_wanted and sys.stderr is not None and sys.stderr.isatty()
        self._start, self._is_shown = time.monotonic(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.clear()

    def clear(self) -> None:
        if self._is_shown:
            self._show("")

    def track(self, label: str, items: Iterable[T], total: int) -> Iterator[T]:
        for number, item in enumerate(items, 1):
            if self._is_wanted and time.monotonic() - self._start > _PATIENCE_SECONDS:
                self._show(f"refc: {label} {number}/{total}")
            yield item

    def _show(self, text: str) -> None:
        self._is_shown = bool(text)
        print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)
