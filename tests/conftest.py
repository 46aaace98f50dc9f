import os

import pytest

pytest.register_assert_rewrite("tests.support")


def pytest_addoption(parser):
    parser.addoption("--update-docs", action="store_true", help="rewrite what the pages show")


def pytest_configure(config):
    # Kernels are cached by content, so runs can share them, but not with the user's own cache.
    os.environ.setdefault("REFC_CACHE_DIR", str(config.rootpath / "build" / "kernels"))
    # Many tests patch the compiler, which no key of an artifact would show.
    os.environ["REFC_CACHE_ARTIFACTS"] = "0"
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
