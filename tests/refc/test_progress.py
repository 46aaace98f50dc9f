import io
import itertools
import sys
import time

import pytest

from refc.progress import Progress


@pytest.mark.parametrize(
    ("is_terminal", "seconds_a_step", "is_shown"),
    [(True, 1, True), (True, 0, False), (False, 1, False)],
)
def test_only_a_long_wait_on_a_terminal_is_shown(
    monkeypatch, is_terminal, seconds_a_step, is_shown
):
    stderr = io.StringIO()
    monkeypatch.setattr(stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(time, "monotonic", itertools.count(0, seconds_a_step).__next__)
    with Progress() as progress:
        assert list(progress.track("kernel", "abc", 3)) == ["a", "b", "c"]
    assert ("kernel 2/3" in stderr.getvalue()) == is_shown
    assert stderr.getvalue().endswith("\r\x1b[K") == is_shown
