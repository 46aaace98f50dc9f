"""This module defines `composite`, whose meaning is a function of the program."""

import re
from typing import Self

from xdsl.dialects.builtin import StringAttr
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.kinds import STRING, SYMBOL
from refc.dialects.core.op import Property
from refc.dialects.upstream.func import Call

_NAMESPACED = re.compile(r"[a-zA-Z][a-zA-Z0-9_]*(\.[a-zA-Z0-9_$]+)+")


class Composite(Call):
    """Calls its decomposition. Its attributes and regions only inform other compilers."""

    name = "stablehlo.composite"
    has_more_regions = True
    callee = Property(SYMBOL, key="decomposition")
    composite_name = Property(STRING, key="name")

    def check(self) -> None:
        self.require(_NAMESPACED.fullmatch(self.composite_name), "(C1) its name has a namespace")
        function = self.function
        self.require(self.operand_types == function.inputs, "(C3) operands match the decomposition")
        self.require(self.result_types == function.outputs, "(C4) results match the decomposition")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name, operands = StringAttr(parser.parse_str_literal()), syntax.parse_operands(parser)
        regions = parser.parse_region_list()
        op = syntax.parse_rest(cls, parser, operands, {"name": name})
        for region in regions:
            op.add_region(region)
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_string_literal(self.composite_name)
        syntax.print_operands(printer, self.operands)
        printer.print_regions(self.regions)
        syntax.print_attributes(self, printer, ["name"])
        printer.print_string(" : ")
        printer.print_function_type(self.operand_types, self.result_types)
