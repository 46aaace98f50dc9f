"""Follows each op of a program through the passes.

A line of source is not enough for that, since one function may be inlined at many calls. So each
op gets a location object of its own, equal to the one that it had. Passes hand that very object on
to the ops that they make, and its identity then tells their origin.
"""

from collections.abc import Iterator, Mapping, Sequence

from xdsl.dialects.builtin import FileLineColLoc, ModuleOp
from xdsl.ir import Attribute, Operation

from refc.dialects.core.op import Op, walk
from refc.dialects.upstream.func import Call, Function, functions

Place = tuple[str, int]  # a file and a line


def place_of(op: Operation) -> Place | None:
    location = op.location
    if not isinstance(location, FileLineColLoc):
        return None
    return location.filename.data, location.line.data


class Origins:
    """Each origin is a number."""

    def __init__(self) -> None:
        self.places: list[Sequence[Place]] = []  # of each: its op's, then those of its callers
        self._numbers: dict[int, int] = {}  # by the identity of a location
        self._locations: list[Attribute] = []  # kept, so that no identity is used again

    def of(self, op: Operation) -> int | None:
        return self._numbers.get(id(op.location))

    def places_of(self, op: Operation) -> Sequence[Place]:
        if (origin := self.of(op)) is not None:
            return self.places[origin]
        return [place] if (place := place_of(op)) else []

    def add(self, places: Sequence[Place]) -> int:
        self.places.append(places)
        return len(self.places) - 1

    def begin_at(self, op: Op, calls: Sequence[Place] = ()) -> int:
        """Makes `op` an origin of its own."""
        origin = self.add([*self.places_of(op), *calls])
        if isinstance(old := op.location, FileLineColLoc):
            op.location = FileLineColLoc(old.filename, old.line, old.column)
            self._numbers[id(op.location)] = origin
            self._locations.append(op.location)
        return origin


class Calls:
    """Notes a module's calls before they are inlined, to tell afterwards what came from which."""

    def __init__(self, module: ModuleOp) -> None:
        self._bodies: Mapping[Function, list[tuple[Place | None, Function | None]]] = {
            function: list(_outline(function)) for function in functions(module)
        }

    def around_each_op(self, function: Function) -> list[list[Place]]:
        """In the order of `walk`, once all is inlined. The innermost call is first."""
        stacks: list[list[Place]] = []
        for place, callee in self._bodies[function]:
            if callee is None:
                stacks.append([])
                continue
            *inlined, _return = self.around_each_op(callee)
            stacks += ([*stack, place] if place else stack for stack in inlined)
        return stacks


def _outline(function: Function) -> Iterator[tuple[Place | None, Function | None]]:
    dropped = set[Op]()  # the regions of a composite go when it is inlined
    for op in walk(function.body):
        if op in dropped:
            continue
        if isinstance(op, Call):
            dropped.update(walk(op))
        yield place_of(op), op.function if isinstance(op, Call) else None
