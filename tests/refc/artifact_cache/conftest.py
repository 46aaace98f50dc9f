import pytest

from refc import cache
from refc.artifact_cache import keys
from refc.compiler.compilation import Compilation


@pytest.fixture
def entries(monkeypatch):
    """The artifact cache, in memory. Kernels stay in the folder that all tests share."""
    kept = {}
    monkeypatch.setenv("REFC_CACHE_ARTIFACTS", "1")
    monkeypatch.setattr(keys, "IMPORTED_AT", 2**63)  # A file may be edited while tests run.
    monkeypatch.setattr(cache, "lookup", kept.get)
    monkeypatch.setattr(cache, "store", kept.__setitem__)
    keys._is_source_unchanged.cache_clear()
    return kept


@pytest.fixture
def compiles(entries, monkeypatch):
    """Gains an item for each compile that takes place."""
    done, run = [], Compilation.run
    monkeypatch.setattr(Compilation, "run", lambda *xs: done.append(1) or run(*xs))
    return done
