"""This module defines IREE's executables at stream level, which work on bindings.

refc's own stream IR keeps the `flow.executable`, a function of tensors, for its code generators.
"""

from typing import Any, Self

from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.constraints import checked_shape
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import STRING
from refc.dialects.core.op import Operand, Operands, Property, walk
from refc.dialects.core.types import ElementType
from refc.dialects.flow.dispatches import Export
from refc.dialects.iree import tensor_ext
from refc.dialects.iree.assembly import Formatted
from refc.dialects.stream.types import BindingType
from refc.dialects.upstream.func import Func, Function, Return
from refc.dialects.upstream.mixed_lists import check_indices
from refc.elements import packed_bits


class WorkgroupCountReturn(Return):
    """Ends the region that counts an export's workgroups, which is dropped as it is parsed."""

    name = "stream.return"


class Executable(Function):
    """Holds one kernel, whose function takes bindings and scalars, and gives nothing."""

    name = "stream.executable"
    export = Property(STRING)

    def check(self) -> None:
        super().check()
        fits = all(isinstance(type, BindingType | ElementType) for type in self.inputs)
        self.require(fits and not self.outputs, "it takes bindings and scalars, and gives nothing")

    def written_bindings(self) -> list[int]:
        """Returns the positions, among its bindings, of those that it may write."""
        spans = (op for op in walk(self) if isinstance(op, Subspan))
        written = {op.binding for op in spans if op.spanned.access != tensor_ext.READONLY}
        bindings = [x for x in self.body.args if isinstance(x.type, BindingType)]
        return [n for n, binding in enumerate(bindings) if binding in written]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        position, visibility = parser.pos, parser.parse_optional_visibility_keyword()
        name, attributes = parser.parse_symbol_name(), syntax.parse_keyword_attributes(parser)
        with parser.in_braces():
            parser.parse_characters("stream.executable.export")
            export = Export.parse(parser)
            parser.parse_optional_location()
            if parser._current_token.text == "stream.executable.export":
                parser.raise_error("a stream.executable with several exports is not supported")
            inner = parser.parse_operation()
        functions = [op for op in walk(inner) if isinstance(op, Func)]
        if [op.sym_name for op in functions] != [export.function_ref]:
            parser.raise_error(
                f"{name} needs a module with one function, which it exports", position
            )
        attributes |= {
            "sym_name": name,
            "sym_visibility": visibility or StringAttr("public"),
            "function_type": functions[0].function_type,
            "export": StringAttr(export.sym_name),
        }
        return syntax.assemble(cls, [], [], attributes, [functions[0].detach_region(0)])

    def print(self, printer: Printer) -> None:
        export = SymbolRefAttr(self.export)
        printer.print_string(f" {self.sym_visibility} {SymbolRefAttr(self.sym_name)}")
        syntax.print_attributes(self, printer, [f.key for f in self.property_fields], keyword=True)
        printer.enter_scope()
        printer.print_string(" {")
        with printer.indented():
            printer.print_string(f"\nstream.executable.export public {export}\nbuiltin.module {{")
            with printer.indented():
                printer.print_string(f"\nfunc.func {export}(")
                printer.print_list(self.body.args, printer.print_block_argument)
                printer.print_string(") ")
                printer.print_region(self.regions[0], print_entry_block_args=False)
            printer.print_string("\n}")
        printer.print_string("\n}")
        printer.exit_scope()


class Subspan(Formatted):
    """Gives the tensor that starts at a byte offset of a binding."""

    name = "stream.binding.subspan"
    form = "$binding [ $offset ] attr-dict : type($binding) -> type(results) dims($sizes)"
    result_accepts = tensor_ext.BindingType
    binding = Operand(BindingType)
    offset = Operand(ElementType)
    sizes = Operands(ElementType)

    @property
    def spanned(self) -> tensor_ext.BindingType:
        assert isinstance(self.result.type, tensor_ext.BindingType)
        return self.result.type

    def check(self) -> None:
        tensor = self.spanned.tensor
        check_indices(self, self.sizes, tensor.shape.count(None), "the tensor's sizes")

    def evaluate(self, env: Interpreter) -> Any:
        tensor, sizes = self.spanned.tensor, iter(env.ints(self.sizes))
        shape = checked_shape(self, [next(sizes) if n is None else n for n in tensor.shape])
        binding, is_packed = env[self.binding], packed_bits(tensor.element.dtype) < 8
        span = binding.packed_span if is_packed else binding.span
        return span(self, int(env[self.offset]), shape, tensor.element)
