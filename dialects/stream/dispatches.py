"""Stream ops that run an executable on resources.

Each resource is one binding of a `stream.executable`, or one tensor of a `flow.executable`. refc's
passes leave out the ranges, since they give each tensor a resource of its own.
"""

from collections.abc import Sequence
from typing import Any, Self

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Attribute
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects import flow
from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import STRING, list_kind
from refc.dialects.core.op import Operands, Property, Value
from refc.dialects.core.traits import WRITES_MEMORY
from refc.dialects.core.types import ElementType, TensorType
from refc.dialects.iree import hal
from refc.dialects.iree.assembly import resolve, write
from refc.dialects.stream.executables import Executable
from refc.dialects.stream.launch import Binding, Launch, launch
from refc.dialects.stream.memory import Resource
from refc.dialects.stream.syntax import (
    bracketed,
    parse_affinity,
    parse_listed,
    parse_sized,
    sized,
    when,
)
from refc.dialects.stream.types import ResourceType
from refc.dialects.stream.work import Work
from refc.dialects.upstream.func import Caller

READ, WRITE, UPDATE = "ro", "wo", "rw"
ACCESSES = list_kind(STRING)


class Dispatch(Work, Caller):
    scalars = Operands(ElementType)
    resources = Operands(ResourceType)
    offsets = Operands(ElementType)
    lengths = Operands(ElementType)
    workload = Operands(ElementType)

    @property
    def outs(self) -> tuple[Value, ...]:
        return tuple(self.written)

    @property
    def ins(self) -> tuple[Value, ...]:
        """Returns the resources before its outs, which a `flow.executable` takes last."""
        return self.resources[: len(self.resources) - len(self.outs)]

    @property
    def updates(self) -> bool:
        """Returns whether a `flow.executable` reads what `outs` hold, and not only writes them."""
        return len(self.function.inputs) > len(self.scalars + self.ins)

    def check_callee(self, binding_count: int) -> None:
        function, ranges = self.function, len(self.offsets)
        fits = ranges in (0, len(self.resources)) and ranges == len(self.lengths)
        self.require(fits, "each of its resources has a range, or none has")
        scalars = [type for type in function.inputs if isinstance(type, ElementType)]
        fits = scalars == [value.type for value in self.scalars]
        if isinstance(function, Executable):
            fits &= len(function.inputs) == len(scalars) + binding_count
        else:
            self.require(isinstance(function, flow.Executable), "it names an executable")
            missing, outs = len(function.inputs) - len(self.scalars + self.ins), len(self.outs)
            fits &= missing in (0, outs) and len(function.outputs) == outs
            fits &= self.ins + self.outs == self.resources and binding_count == len(self.resources)
            self.require(
                self.updates or not flow.is_sequence(function), "a sequence updates its outs"
            )
        self.require(fits, "operands match the executable")

    def run(self, env: Interpreter, resources: list[Resource], accesses: Sequence[str]) -> None:
        """Runs the executable. Any resources past those of the operands are whole."""
        for n, range in enumerate(zip(env.ints(self.offsets), env.ints(self.lengths), strict=True)):
            resources[n] = resources[n].range(self, *range)

        def once(run: Launch) -> None:
            bindings = [Binding(run, *pair) for pair in zip(resources, accesses, strict=True)]
            if isinstance(function := self.function, Executable):
                scalars, rest = iter(env.all(self.scalars)), iter(bindings)
                sources = (scalars if isinstance(x, ElementType) else rest for x in function.inputs)
                env.run(function.body, list(map(next, sources)))
            else:
                self._run_on_tensors(env, bindings)

        launch(self, once)

    def _run_on_tensors(self, env: Interpreter, bindings: list[Binding]) -> None:
        function, arguments = self.function, env.all(self.scalars)
        for binding, type in zip(bindings, function.inputs[len(arguments) :], strict=False):
            assert isinstance(type, TensorType)
            # A dynamic tensor stays flat until the executable ties its sizes to it.
            flat = [len(binding.resource.bytes) // type.element.bytes]
            shape = type.static_shape if type.is_static else flat
            arguments.append(binding.span(function, 0, shape, type.element)[...])
        results = env.run(function.body, arguments)
        for binding, result, type in zip(
            bindings[len(self.ins) :], results, function.outputs, strict=True
        ):
            assert isinstance(type, TensorType)
            binding.span(function, 0, result.shape, type.element)[...] = result

    def print_callee(self, printer: Printer) -> None:
        function, name = self.function, SymbolRefAttr(self.callee)
        export = SymbolRefAttr(function.export) if isinstance(function, Executable) else name
        write(printer, *(f" {x}" for x in self.spell_on("")), f" {name}::{export}")
        write(printer, *when(self.workload, *bracketed(self.workload)))

    def print_attributes(self, printer: Printer, keyword: bool = False) -> None:
        shown = [hal.PIN, *(field.key for field in self.property_fields)]
        syntax.print_attributes(self, printer, shown, keyword)


def parse_callee(parser: Parser) -> tuple[dict[str, Attribute], dict[str, Any]]:
    """Parses `on(...) @executable::@export[workload]`, into attributes and fields."""
    attributes, position = parse_affinity(parser), parser.pos
    if not isinstance(callee := parser.parse_attribute(), SymbolRefAttr):
        parser.raise_error("expected one entry point, such as @executable::@export", position)
    return attributes, {"callee": callee.root_reference.data, "workload": parse_listed(parser)}


def parse_range(parser: Parser, *keywords: str) -> list[Value]:
    """Parses `[%a keyword %b ...]` if it comes next."""
    if not parser.parse_optional_punctuation("["):
        return []
    values = [resolve(parser, parser.parse_unresolved_operand())]
    for keyword in keywords:
        parser.parse_keyword(keyword)
        values.append(resolve(parser, parser.parse_unresolved_operand()))
    parser.parse_punctuation("]")
    return values


class CmdDispatch(Dispatch):
    name = "stream.cmd.dispatch"
    is_async = False
    traits = WRITES_MEMORY
    accesses = Property(ACCESSES)

    @property
    def written(self) -> Sequence[Value]:
        return [
            x for x, access in zip(self.resources, self.accesses, strict=False) if access != READ
        ]

    def check(self) -> None:
        fits = len(self.accesses) == len(self.resources) and {*self.accesses} <= {
            READ,
            WRITE,
            UPDATE,
        }
        self.require(fits, "each resource is ro, wo or rw")
        super().check()
        self.check_callee(len(self.resources))

    def write(self, env: Interpreter, outs: list[Resource]) -> None:
        self.run(env, env.all(self.resources), self.accesses)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def binding() -> tuple[str, Value, list[Value]]:
            access = parser.parse_keyword_in((READ, WRITE, UPDATE))
            operand, range = parser.parse_unresolved_operand(), parse_range(parser, "for")
            parser.parse_punctuation(":")
            return access, parser.resolve_operand(operand, parse_sized(parser)), range

        attributes, fields = parse_callee(parser)
        if parser.parse_optional_punctuation("("):
            fields["scalars"] = syntax.parse_typed_operands(parser)
            parser.parse_punctuation(")")
        bindings = parser.parse_comma_separated_list(parser.Delimiter.BRACES, binding)
        op = cls.build(
            resources=[resource for _, resource, _ in bindings],
            accesses=tuple(access for access, _, _ in bindings),
            offsets=[range[0] for *_, range in bindings if range],
            lengths=[range[1] for *_, range in bindings if range],
            **fields,
        )
        op.attributes |= attributes | syntax.parse_keyword_attributes(parser)
        return op

    def print(self, printer: Printer) -> None:
        self.print_callee(printer)
        if self.scalars:
            write(printer, "(", self.scalars, " : ", [x.type for x in self.scalars], ")")
        printer.print_string(" {")
        with printer.indented():
            for n, (access, resource) in enumerate(zip(self.accesses, self.resources, strict=True)):
                range = bracketed(self.offsets[n], " for ", self.lengths[n]) if self.offsets else []
                write(
                    printer,
                    "," * bool(n),
                    f"\n{access} ",
                    resource,
                    *range,
                    " : ",
                    *sized(resource),
                )
        printer.print_string("\n}")
        self.print_attributes(printer, keyword=True)
