"""This module defines dispatches and executables, in IREE's syntax."""

import re
from collections.abc import Sequence
from enum import Flag, auto
from typing import Any, Self

from xdsl.dialects.builtin import ArrayAttr, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Operation
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import STRING, SYMBOL, Kind
from refc.dialects.core.op import (
    Body,
    Op,
    Operands,
    OpT,
    Option,
    Property,
    Terminator,
    Value,
    last_op,
)
from refc.dialects.core.types import (
    INDEX,
    ElementType,
    TensorType,
)
from refc.dialects.flow.bindings import print_with_bindings
from refc.dialects.iree.assembly import resolve, with_groups, write
from refc.dialects.iree.signatures import TIED, Shaped, parse_results, parse_signature, print_shaped
from refc.dialects.upstream.func import Caller, Function
from refc.dialects.upstream.tensor import Sized, known_sizes

ENTRY_POINTS = "entry_points"  # A dispatch has this attribute until `read-dispatches` has run.
# An executable of refc 0.1.0 is spelled as a function.
_AS_FUNCTION = re.compile(r'(?:\w+\s+)?@(?:[\w$.-]+|"[^"]*")\s*\(')


class Return(Terminator):
    name = "flow.return"


class DispatchKind(Flag):
    """This says what a dispatch holds. Each schedule is for one kind, or for several."""

    MAP = auto()
    REDUCTION = auto()
    CONTRACTION = auto()
    SCATTER = auto()
    SORT = auto()
    SCAN = auto()  # One scan runs with the map that gives its terms, and with an epilogue.
    ROWS = auto()  # Several nests run row by row, as those of a softmax do.
    ATTENTION = auto()
    BANDS = auto()  # Layers of a convolutional network take turns, row by row.
    SIBLINGS = auto()  # Products of one input with different weights take turns.
    FFT = auto()
    MATRICES = auto()  # A routine such as LU runs on a batch of small matrices.
    SEQUENCE = auto()  # One thread runs small nests and control flow, in order.
    # Each of these is one loop nest, with any later nests as its epilogue.
    NEST = MAP | REDUCTION | CONTRACTION | SCATTER
    # Each result of these is an update of one of the dispatch's `outs`.
    IN_PLACE = SCATTER | SEQUENCE

    def __str__(self) -> str:
        return str(self.name).lower()


_KINDS: dict[Attribute, DispatchKind] = {StringAttr(str(kind)): kind for kind in DispatchKind}
DISPATCH_KIND = Kind[DispatchKind](
    f"one of {', '.join(map(str, _KINDS))}", _KINDS.get, lambda kind: StringAttr(str(kind))
)


class DispatchRegion(Sized):
    """Holds ops that will be one kernel, still in place among their neighbours."""

    name = "flow.dispatch.region"
    result_count = None
    terminator = Return
    sizes = Operands(ElementType)
    kind = Option(DISPATCH_KIND)
    body = Body()

    def check(self) -> None:
        self.check_sizes()
        gives = not self.body.args and last_op(self.body).operand_types == self.result_types
        self.require(gives, "its region takes nothing and returns the results' types")

    def evaluate(self, env: Interpreter) -> Any:
        return env.run(self.body)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        _parse_workload(parser)
        parser.parse_punctuation("->")
        results, attributes = parse_results(parser), syntax.parse_keyword_attributes(parser)
        body = parser.parse_region()
        _parse_count(parser, "count")
        sizes = [size for result in results for size in result.sizes]
        return syntax.assemble(cls, sizes, [x.type for x in results], attributes, [body])

    def print(self, printer: Printer) -> None:
        printer.print_string(" -> ")
        print_shaped(printer, _shaped_results(self))
        syntax.print_attributes(self, printer, keyword=True)
        printer.print_string(" ")
        printer.print_region(self.regions[0])


class DispatchWorkgroups(Op):
    """Is a dispatch region that sees only its arguments, and its tensors as bindings."""

    name = "flow.dispatch.workgroups"
    print = Operation.print
    result_count = None
    workload = Operands(ElementType)
    arguments = Operands(ElementType | TensorType)
    argument_sizes = Operands(ElementType)
    sizes = Operands(ElementType)
    body = Body()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op = _parse_call(cls, parser, {})
        op.attributes |= syntax.parse_keyword_attributes(parser)
        parser.parse_punctuation("=")
        op.add_region(parser.parse_region(syntax.parse_arguments(parser) or []))
        _parse_count(parser, "count")
        return op


class Export(Op):
    """Names a function of an executable as one that a dispatch may run."""

    name = "flow.executable.export"
    print = Operation.print
    result_count = 0
    sym_name = Property(STRING)
    function_ref = Property(SYMBOL)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        parser.parse_optional_visibility_keyword()
        function = name = parser.parse_symbol_name()
        if parser.parse_optional_keyword("as"):
            with parser.in_parens():
                name = StringAttr(parser.parse_str_literal())
        _parse_count(parser, "workgroups")
        attributes = {"sym_name": name, "function_ref": SymbolRefAttr(function)}
        return syntax.assemble(cls, [], [], attributes | syntax.parse_keyword_attributes(parser))


class ExecutableEnd(Terminator):
    name = "flow.executable_end"


class Executable(Function):
    """Holds one kernel's ops. It takes scalars, then tensors to read, then tensors to update.

    In text it has exports and a module, whose functions load and store their tensors.
    `read-dispatches` makes each export a function of values, and printing does the reverse.
    """

    name = "flow.executable"
    kind = Option(DISPATCH_KIND)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        if _AS_FUNCTION.match(parser.lexer.input.content, parser.pos):
            return super().parse(parser)
        attributes: dict[str, Attribute] = {
            "sym_visibility": parser.parse_optional_visibility_keyword() or StringAttr("public"),
            "sym_name": parser.parse_symbol_name(),
        }
        attributes |= syntax.parse_keyword_attributes(parser)
        return syntax.assemble(cls, [], [], attributes, [parser.parse_region()])

    def print(self, printer: Printer) -> None:
        updates = self.kind is not None and self.kind in DispatchKind.IN_PLACE
        if not print_with_bindings(printer, self, updates):
            super().print(printer)


def is_sequence(op: Op) -> bool:
    return isinstance(op, Executable | DispatchRegion) and op.kind is DispatchKind.SEQUENCE


class Dispatch(Caller, Sized):
    """Runs an executable. If it has `outs`, each result is an update of one of them."""

    name = "flow.dispatch"
    scalars = Operands(ElementType)
    ins = Operands()
    outs = Operands()
    sizes = Operands(ElementType)

    def check(self) -> None:
        self.check_sizes()
        self.require(isinstance(self.function, Executable), "it names an executable")
        types = tuple(value.type for value in self.scalars + self.ins + self.outs)
        self.require(types == self.function.inputs, "operands match the executable")
        self.require(self.result_types == self.function.outputs, "results match the executable")
        updated = tuple(value.type for value in self.outs)
        self.require(updated in ((), self.result_types), "each result updates one of the outs")
        self.require(self.outs or not is_sequence(self.function), "a sequence has outs")

    def evaluate(self, env: Interpreter) -> Any:
        return env.run(self.function.body, env.all(self.scalars + self.ins + self.outs))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """Gives IREE's groups of operands, which `read-dispatches` sorts into those above."""
        if parser._current_token.text[:1] not in "@{":  # This is the syntax of refc 0.1.0.
            return super().parse(parser)
        braces = parser.Delimiter.BRACES
        listed = parser.parse_optional_comma_separated_list(braces, parser.parse_attribute)
        entries = ArrayAttr(listed or [parser.parse_attribute()])
        return _parse_call(cls, parser, {ENTRY_POINTS: entries})

    def print(self, printer: Printer) -> None:
        name, arguments = SymbolRefAttr(self.callee), self.scalars + self.ins + self.outs
        workload = [x for x in self.scalars if x.type is INDEX]
        write(printer, f" {name}::{name}")
        if workload:
            write(printer, "[", workload, "]")
        write(printer, "(", arguments, ")")
        syntax.print_attributes(self, printer, ["callee"])
        printer.print_string(" : ")
        print_shaped(printer, [Shaped(x.type, known_sizes(x)) for x in arguments])
        printer.print_string(" -> ")
        print_shaped(printer, _shaped_results(self, self.outs), is_bare=len(self.results) == 1)


def _shaped_results(op: Sized, tied: Sequence[Value] = ()) -> list[Shaped]:
    return [
        Shaped(type, op.dynamic_sizes(n), tied[n] if tied else None)
        for n, type in enumerate(op.result_types)
    ]


def _parse_workload(parser: Parser) -> list[Value]:
    square, operand = parser.Delimiter.SQUARE, parser.parse_unresolved_operand
    listed = parser.parse_optional_comma_separated_list(square, operand)
    return [resolve(parser, x) for x in listed or ()]


def _parse_call(cls: type[OpT], parser: Parser, attributes: dict[str, Attribute]) -> OpT:
    """Parses `[workload](arguments) {attributes} : signature`."""
    workload, operands = _parse_workload(parser), syntax.parse_operands_in_parens(parser)
    attributes |= syntax.parse_properties(parser) | parser.parse_optional_attr_dict()
    signature = parse_signature(parser, operands)
    groups = workload, signature.arguments, signature.argument_sizes, signature.result_sizes
    values = with_groups(cls, groups, attributes)
    return syntax.assemble(cls, values, signature.result_types, attributes | {TIED: signature.tied})


def _parse_count(parser: Parser, keyword: str) -> None:
    """Parses and drops the region that counts workgroups, since refc divides the work itself."""
    if parser.parse_optional_keyword(keyword):
        arguments = syntax.parse_arguments(parser) or []
        syntax.parse_result_types(parser)
        parser.parse_region(arguments).drop_all_references()
