"""Batches many cases into one program, since a compile costs an engine far more than a case."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from string import Template

import numpy as np

from refc.conformance.spelling import main_function, type_of
from refc.conformance.suite.case import Case
from refc.conformance.suite.values import kind
from refc.elements import Array
from refc.errors import ExecutionError

Key = Callable[[Case], Hashable]


def _use(case: Case) -> Hashable:
    """Returns a key that is equal for the cases that can share one op, by concatenation."""
    return (case.op, case.dtype, case.variant) if case.is_elementwise else case


# These are the ways to split a program, the coarsest first. Engines tend to lack whole kinds of
# dtype.
_SPLITS: tuple[Key, ...] = (
    lambda case: "empty" if case.corner == "empty" else kind(case.dtype),
    lambda case: case.dtype,
    _use,
)


_APART = {"out-of-bounds": "unsafe", "precision": "slow", "large": "slow"}


def _grouped(cases: Sequence[Case], key: Key) -> list[list[Case]]:
    groups: dict[Hashable, list[Case]] = {}
    for case in cases:
        groups.setdefault(key(case), []).append(case)
    return list(groups.values())


@dataclass(frozen=True, eq=False)
class Program:
    cases: Sequence[Case]

    def parts(self) -> list["Program"]:
        """Splits the program, to find the cases that stop an engine. A single op has no parts."""
        ways = (_grouped(self.cases, key) for key in _SPLITS if len(self.cases) > 1)
        return [Program(cases) for cases in next((way for way in ways if len(way) > 1), [])]

    @property
    def arguments(self) -> list[Array]:
        return [x.copy() for use in self._uses for x in _joined(use).arguments]

    @property
    def _uses(self) -> list[list[Case]]:
        return _grouped(self.cases, _use)

    @property
    def text(self) -> str:
        if self.cases[0].program:
            return self.cases[0].program
        uses = list(map(_joined, self._uses))
        parameters: dict[str, str] = {}
        results: dict[str, str] = {}
        code: list[str] = []
        functions: list[str] = []
        for number, use in enumerate(uses):
            prefix = f"case{number}_" if len(uses) > 1 else ""
            takes = {f"x{n}": type_of(x) for n, x in enumerate(use.arguments)}
            gives = {f"y{n}": type_of(y) for n, y in enumerate(use.expected)}
            parameters |= {f"%{prefix}{name}": type for name, type in takes.items()}
            results |= {f"%{prefix}{name}": type for name, type in gives.items()}
            for lines, template in ((code, use.code), (functions, use.functions)):
                filled = Template(template).substitute(takes | gives)
                lines += re.sub("[%@]", rf"\g<0>{prefix}", filled).splitlines()
        return main_function(parameters, code, results) + "".join(f"{line}\n" for line in functions)

    def objections(self, results: Sequence[Array]) -> Iterator[tuple[Case, str | None]]:
        """Yields each case, with what is wrong in its share of the results."""
        count = sum(len(use[0].expected) for use in self._uses)
        if len(results) != count:
            raise ExecutionError(f"wrong count of results: {len(results)}, not {count}")
        rest = iter(results)
        for use in self._uses:
            given = [np.asarray(next(rest)) for _ in use[0].expected]
            whole = _joined(use)
            if len(use) == 1 or [x.shape for x in given] != [y.shape for y in whole.expected]:
                yield from ((case, whole.objection(given)) for case in use)
                continue
            start = 0
            for case in use:
                end = start + len(case.expected[0])
                yield case, case.objection([x[start:end] for x in given])
                start = end


def _joined(use: list[Case]) -> Case:
    if len(use) == 1:
        return use[0]

    def concatenated(each: Iterator[Sequence[Array]]) -> list[Array]:
        return list(map(np.concatenate, zip(*each, strict=True)))

    arguments = concatenated(case.arguments for case in use)
    return replace(use[0], arguments=arguments, expected=concatenated(c.expected for c in use))


def programs_of(cases: Sequence[Case]) -> list[Program]:
    """Batches the cases by op.

    Out-of-bounds cases go apart, since they may corrupt memory. So do those that take longer.
    """

    def key(case: Case) -> Hashable:
        return case if case.program else (case.op, _APART.get(case.corner))

    return list(map(Program, _grouped(cases, key)))
