import shutil
import sys
from pathlib import Path

import pytest

from tests.gpus import missing
from tests.refc.cli.conftest import command  # noqa: F401


@pytest.fixture(scope="session")
def tool():
    """Gives the path of one of IREE's own programs."""

    def find(name):
        path = shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)
        return path or missing(f"{name} needs iree-base-compiler and iree-base-runtime")

    return find


@pytest.fixture(autouse=True)
def _threads_are_restored(monkeypatch):
    monkeypatch.setenv("REFC_THREADS", "2")
