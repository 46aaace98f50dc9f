"""Compiles and runs the program with IREE itself, while the interpreter works on the dumps."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Self

from refc.conformance.engines import iree
from refc.conformance.faults.phases.search import Search
from refc.conformance.faults.verdict import Verdict
from refc.conformance.processes import Failure, Process
from refc.dialects.core.types import TensorType, type_of
from refc.elements import Array


class Peer:
    """Starts at once, in a child process. `flags` are for `iree-compile`."""

    def __init__(self, flags: Sequence[str], text: str, search: Search) -> None:
        self._flags, self._search = flags, search
        self._process = Process(partial(iree.run, function=search.function), may_fork=False)
        self._start(text, list(map(type_of, search.program.results)))

    def _start(self, text: str, types: Sequence[TensorType], *flags: str) -> None:
        arguments = list(self._search.program.arguments)
        self._process.start([*self._flags, *flags], text, arguments, types)

    @cached_property
    def verdict(self) -> Verdict:
        try:
            return self._search.verdict_on(self._process.result(self._search.timeout))
        except Failure as failure:
            return Verdict("failure", failure.message)

    def run_flow(self, text: str, types: Sequence[TensorType]) -> Sequence[Array]:
        """Compiles and runs a dump of the flow phase, once the verdict is in."""
        self._start(text, types, "--compile-from=flow")
        return self._process.result(self._search.timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._process.stop()
