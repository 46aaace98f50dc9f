"""Presents the suite's cases to tests, for the pytest plug-in."""

from collections.abc import Sequence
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


class Engines:
    """Holds the engines of one run of pytest, and what each has answered so far."""

    def __init__(self, default: str, timeout: float) -> None:
        self._default, self._timeout = default, timeout
        self._verdicts: dict[str | Run, Verdicts] = {}
        self._started: list[Engine] = []

    def verdicts_of(self, engine: str | Run | None) -> Verdicts:
        engine = engine or self._default
        if engine not in self._verdicts:
            self._verdicts[engine] = Verdicts(
                self._start(engine) if isinstance(engine, str) else engine
            )
        return self._verdicts[engine]

    def _start(self, name: str) -> Engine:
        self._started.append(Engine(name, self._timeout))
        return self._started[-1]

    def close(self) -> None:
        for engine in self._started:
            engine.close()


class PytestCase:
    def __init__(self, case: Case, program: Program, engines: Engines) -> None:
        self._case, self._program, self._engines = case, program, engines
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
        self._fail_on(self._engines.verdicts_of(engine).objection(self._case, self._program))

    def compare(self, results: Sequence[Array]) -> None:
        """Fails unless `results` are right. It serves a test that runs `text` itself."""
        __tracebackhide__ = True
        self._fail_on(self._case.objection(results))

    def _fail_on(self, objection: str | None) -> None:
        __tracebackhide__ = True
        if objection is not None:
            raise AssertionError(f"{self.name}: {objection}\n\n{self.text}")
