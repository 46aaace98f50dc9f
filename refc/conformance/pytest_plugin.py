"""This pytest plug-in runs a test that takes the fixture `refc_case` once for each suite case.

pytest imports this module wherever refc is installed, so it imports no more until it is used.
"""

from __future__ import annotations  # An old pytest lacks some of the types.

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from refc.errors import Error

if TYPE_CHECKING:
    from refc.conformance.suite.pytest_cases import PytestCase, VerdictsOf


def pytest_addoption(parser: pytest.Parser) -> None:
    flag = parser.getgroup("refc", "refc's conformance suite").addoption
    flag("--refc-engine", default="cpu", metavar="NAME", help="for `check()` (default: cpu)")
    flag("--refc-timeout", default=300, type=float, metavar="SECONDS", help="of a named engine")
    for what in ("op", "dtype", "corner"):
        meaning = f"only this {what}"
        flag(f"--refc-{what}", action="append", default=[], metavar="NAME", help=meaning)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "refc_case" not in metafunc.fixturenames:
        return
    from refc.conformance.suite.pytest_cases import cases_with_programs

    names = (metafunc.config.getoption(f"refc_{what}") for what in ("op", "dtype", "corner"))
    try:
        pairs = cases_with_programs(*map(tuple, names))
    except Error as error:
        pytest.exit(error.message, pytest.ExitCode.USAGE_ERROR)
    metafunc.parametrize("refc_case", pairs, indirect=True, ids=[case.name for case, _ in pairs])


@pytest.fixture(scope="session")
def _refc_engines(pytestconfig: pytest.Config) -> Iterator[VerdictsOf]:
    from refc.conformance.suite.pytest_cases import engines

    with engines(*map(pytestconfig.getoption, ("refc_engine", "refc_timeout"))) as verdicts_of:
        yield verdicts_of


@pytest.fixture
def refc_case(request: pytest.FixtureRequest, _refc_engines: VerdictsOf) -> PytestCase:
    """Gives a case of refc's conformance suite. `check(engine)` fails if the engine does."""
    from refc.conformance.suite.pytest_cases import PytestCase

    case, program = request.param
    return PytestCase(case, program, _refc_engines)
