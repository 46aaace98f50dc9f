"""Follows each op of a program through the passes.

A source line is not enough for that, since one function may be inlined at many calls. So each op
gets a location object of its own, equal to the one that it had. Passes hand that very object on to
the ops that they make, and its identity then tells which op they came from: their origin.
"""

from collections.abc import Iterator, Mapping, Sequence

from xdsl.dialects.builtin import FileLineColLoc, ModuleOp
from xdsl.ir import Attribute, Operation

from refc.dialects.core.op import Op, walk
from refc.dialects.upstream.func import Call, Function, functions

SourceLine = tuple[str, int]  # A source line is a file name and a line number.


def source_line_of(op: Operation) -> SourceLine | None:
    location = op.location
    if not isinstance(location, FileLineColLoc):
        return None
    return location.filename.data, location.line.data


class Origins:
    """Numbers the origins, and finds the origin of any op."""

    def __init__(self) -> None:
        # For each origin, this holds the line of its op and then the lines of the calls around it.
        self.places: list[Sequence[SourceLine]] = []
        self._numbers: dict[int, int] = {}  # The keys are the identities of locations.
        # These are kept alive, so that no identity is reused.
        self._locations: list[Attribute] = []

    def of(self, op: Operation) -> int | None:
        return self._numbers.get(id(op.location))

    def source_lines_of(self, op: Operation) -> Sequence[SourceLine]:
        if (origin := self.of(op)) is not None:
            return self.places[origin]
        return [place] if (place := source_line_of(op)) else []

    def add(self, places: Sequence[SourceLine]) -> int:
        self.places.append(places)
        return len(self.places) - 1

    def begin_at(self, op: Op, calls: Sequence[SourceLine] = ()) -> int:
        """Makes `op` a new origin, and returns its number."""
        origin = self.add([*self.source_lines_of(op), *calls])
        if isinstance(old := op.location, FileLineColLoc):
            op.location = FileLineColLoc(old.filename, old.line, old.column)
            self._numbers[id(op.location)] = origin
            self._locations.append(op.location)
        return origin


class Calls:
    """Records a module's calls before inlining, to give each op its call stack afterwards."""

    def __init__(self, module: ModuleOp) -> None:
        self._bodies: Mapping[Function, list[tuple[SourceLine | None, Function | None]]] = {
            function: list(_lines_and_callees(function)) for function in functions(module)
        }

    def stacks(self, function: Function) -> list[list[SourceLine]]:
        """Returns the call stack of each op of the inlined function, in the order of `walk`.

        The innermost call comes first in each stack.
        """
        found: list[list[SourceLine]] = []
        for place, callee in self._bodies[function]:
            if callee is None:
                found.append([])
                continue
            *inlined, _return = self.stacks(callee)
            found += ([*stack, place] if place else stack for stack in inlined)
        return found


def _lines_and_callees(function: Function) -> Iterator[tuple[SourceLine | None, Function | None]]:
    dropped = set[Op]()  # Inlining drops the regions of a composite.
    for op in walk(function.body):
        if op in dropped:
            continue
        if isinstance(op, Call):
            dropped.update(walk(op))
        yield source_line_of(op), op.function if isinstance(op, Call) else None
