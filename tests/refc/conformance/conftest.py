from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def planted_engines(monkeypatch):
    """So that `--engine planted:FUNCTION` finds them, in an engine's own process too."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
