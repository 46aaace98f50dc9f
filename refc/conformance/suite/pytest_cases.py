"""Presents the suite's cases to tests, for the pytest plug-in."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache

from refc.conformance.engines import Engine, Run
from refc.conformance.suite.case import Case
from refc.conformance.suite.catalog import Selection, generate
from refc.conformance.suite.program import Program, programs_of
from refc.conformance.suite.running import Verdicts
from refc.elements import Array


@cache
def cases_with_programs(*names: tuple[str, ...]) -> list[tuple[Case, Program]]:
    """Returns the cases of these ops, dtypes and corners, each with the program that holds it."""
    programs = programs_of(generate(Selection(*names)))
    return [(case, program) for program in programs for case in program.cases]


VerdictsOf = Callable[[str | Run | None], Verdicts]


@contextmanager
def engines(default: str, timeout: float) -> Iterator[VerdictsOf]:
    """Gives the verdicts of any engine. Each is started once, and lasts until the block ends."""
    with ExitStack() as stack:

        @cache
        def start(engine: str | Run) -> Verdicts:
            if isinstance(engine, str):
                engine = stack.enter_context(Engine(engine, timeout))
            return Verdicts(engine)

        yield lambda engine: start(engine or default)


class PytestCase:
    def __init__(self, case: Case, program: Program, verdicts_of: VerdictsOf) -> None:
        self._case, self._program, self._verdicts_of = case, program, verdicts_of
        self.name, self.op, self.dtype, self.corner = case.name, case.op, case.dtype, case.corner
        self.arguments, self.expected = (
            [x.copy() for x in xs] for xs in (case.arguments, case.expected)
        )

    def __repr__(self) -> str:
        return f"<case {self.name}>"

    @property
    def text(self) -> str:
        """Returns a program with this case alone."""
        return Program([self._case]).text

    def check(self, engine: str | Run | None = None) -> None:
        """Fails unless the engine gives the expected results.

        `engine` is a name that `refc check --engine` takes, or a function of a program's text and
        its arguments.
        """
        __tracebackhide__ = True
        self._fail_on(self._verdicts_of(engine).objection(self._case, self._program))

    def compare(self, results: Sequence[Array]) -> None:
        """Fails unless `results` are right. It serves a test that runs `text` itself."""
        __tracebackhide__ = True
        self._fail_on(self._case.objection(results))

    def _fail_on(self, objection: str | None) -> None:
        __tracebackhide__ = True
        if objection is not None:
            raise AssertionError(f"{self.name}: {objection}\n\n{self.text}")
