"""This module defines the dispatch on resources as values, whose results are tied or new."""

from collections.abc import Sequence
from typing import Any, Self

from xdsl.ir import OpResult
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INTS
from refc.dialects.core.op import Operands, Property, Value
from refc.dialects.core.types import ElementType
from refc.dialects.iree.assembly import Piece, resolve, write
from refc.dialects.iree.signatures import UNTIED, Shaped, parse_result
from refc.dialects.stream.dispatches import READ, UPDATE, WRITE, Dispatch, parse_callee, parse_range
from refc.dialects.stream.executables import Executable
from refc.dialects.stream.memory import Resource
from refc.dialects.stream.syntax import (
    bracketed,
    joined,
    sized,
)
from refc.dialects.stream.types import ResourceType


class AsyncDispatch(Dispatch):
    """Each result is an update of the resource that it is `tied` to, or new, with a size."""

    name = "stream.async.dispatch"
    ends = Operands(ElementType)
    sizes = Operands(ElementType)
    tied = Property(INTS)

    @property
    def written(self) -> Sequence[Value]:
        return [self.resources[n] for n in self.tied if n != UNTIED]

    def size_source(self, resource: Value) -> Value | None:
        assert isinstance(resource, OpResult)
        tied, earlier = self.tied[resource.index], self.tied[: resource.index]
        return self.sizes[earlier.count(UNTIED)] if tied == UNTIED else self.resources[tied]

    def check(self) -> None:
        tied, count = self.tied, len(self.resources)
        fits = len(tied) == len(self.results) and all(UNTIED <= n < count for n in tied)
        self.require(
            fits and tied.count(UNTIED) == len(self.sizes), "each result is tied, or has a size"
        )
        self.require(len(self.ends) == len(self.offsets), "each range has an end")
        self.check_callee(count + len(self.sizes))

    def _tied_bindings(self) -> list[int]:
        """Returns `tied`. A tie is written as a name, and one value may be several operands."""
        if not isinstance(function := self.function, Executable):
            return list(self.tied)
        resources, found = self.resources, list[int]()
        written = [n for n in function.written_bindings() if n < len(resources)]
        for tied in self.tied:
            same = (n for n in written if n not in found and resources[n] is resources[tied])
            found.append(tied if tied == UNTIED else next(same, tied))
        return found

    def evaluate(self, env: Interpreter) -> Any:
        self.check_devices(env)
        resources, sizes, results = env.all(self.resources), iter(env.ints(self.sizes)), []
        accesses = [READ] * len(resources)
        for n in self._tied_bindings():
            if n == UNTIED:
                resources.append(Resource.fresh(self, next(sizes)))
                accesses.append(WRITE)
            else:
                resources[n] = resources[n].clone(self, resources[n].storage.device)
                accesses[n] = UPDATE
            results.append(resources[n])
        self.run(env, resources, accesses)
        return results

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def operand() -> tuple[Value, list[Value]]:
            return resolve(parser, parser.parse_unresolved_operand()), parse_range(
                parser, "to", "for"
            )

        attributes, fields = parse_callee(parser)
        operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, operand)
        attributes |= parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        _parse_types(parser)
        parser.parse_punctuation("->")
        results = _parse_types(parser)
        resources = [x for x, _ in operands if isinstance(x.type, ResourceType)]
        ranges = [range for _, range in operands if range]
        op = cls.build(
            *(x.type for x in results),
            scalars=[x for x, _ in operands if not isinstance(x.type, ResourceType)],
            resources=resources,
            sizes=[size for x in results if not x.tied for size in x.sizes],
            tied=_ties(parser, results, resources),
            **dict(zip(("offsets", "ends", "lengths"), zip(*ranges, strict=True), strict=False)),
            **fields,
        )
        op.attributes |= attributes
        return op

    def print(self, printer: Printer) -> None:
        self.print_callee(printer)
        ranges = [
            bracketed(a, " to ", b, " for ", c)
            for a, b, c in zip(self.offsets, self.ends, self.lengths, strict=True)
        ]
        resources: list[list[Piece]] = [
            [x, *(ranges[n] if ranges else [])] for n, x in enumerate(self.resources)
        ]
        write(printer, "(", *joined([*([x] for x in self.scalars), *resources]), ")")
        self.print_attributes(printer)
        types = [sized(x) for x in self.scalars + self.resources]
        results = [
            sized(result) if n == UNTIED else [self.resources[n], " as ", *sized(result)]
            for n, result in zip(self.tied, self.results, strict=True)
        ]
        write(printer, " : (", *joined(types), ") -> (", *joined(results), ")")


def _parse_types(parser: Parser) -> list[Shaped]:
    """Parses `(T{%size}, %tied{%size})`, or one of those. The tensor in a resource is skipped."""

    def item() -> Shaped:
        first = parse_result(parser)
        return parse_result(parser) if parser.parse_optional_keyword("in") else first

    listed = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, item)
    return [item()] if listed is None else list(listed)


def _ties(parser: Parser, results: Sequence[Shaped], resources: Sequence[Value]) -> list[int]:
    """Ties each result to the last free operand of its name, since refc's outs come last."""
    ties = list[int]()
    for result in reversed(results):
        free = [n for n, x in enumerate(resources) if x is result.tied and n not in ties]
        if result.tied and not free:
            parser.raise_error("a result is tied to a value that is not an operand")
        ties.insert(0, free[-1] if free else UNTIED)
    return ties
