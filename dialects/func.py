"""Functions and calls."""

from collections.abc import Sequence
from typing import Any, Self

from xdsl.dialects.builtin import FunctionType, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Block, Operation
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import STRING, SYMBOL, attribute_kind
from refc.dialects.core.op import Body, Op, Operands, Property, Terminator, ops_of, walk, yielded
from refc.dialects.core.types import TensorType


class Return(Terminator):
    name = "func.return"


class Function(Op):
    """What functions, executables and kernels share: a name, a signature and an isolated body."""

    is_pure = False
    is_isolated = True
    result_count = 0
    terminator = Return
    sym_name = Property(STRING)
    sym_visibility = Property(STRING, default="public")
    function_type = Property(attribute_kind(FunctionType))
    body = Body()

    @classmethod
    def define(cls, name: str, body: Block, **fields: Any) -> Self:
        signature = FunctionType.from_lists(body.arg_types, [v.type for v in yielded(body)])
        return cls.build(sym_name=name, function_type=signature, body=body, **fields)

    @property
    def inputs(self) -> Sequence[Attribute]:
        return self.function_type.inputs.data

    @property
    def outputs(self) -> Sequence[Attribute]:
        return self.function_type.outputs.data

    def check(self) -> None:
        self.require(self.body.arg_types == self.inputs, "its arguments have the declared types")
        returned = tuple(value.type for value in yielded(self.body))
        self.require(returned == self.outputs, "it returns the declared types")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def undecorated(item: Any) -> Any:
            parser.parse_optional_attr_dict()  # hints such as `jax.result_info`
            parser.parse_optional_location()
            return item

        attributes: dict[str, Attribute] = {}
        if visibility := parser.parse_optional_visibility_keyword():
            attributes["sym_visibility"] = visibility
        attributes["sym_name"] = parser.parse_symbol_name()
        parens = parser.Delimiter.PAREN
        arguments = parser.parse_comma_separated_list(
            parens, lambda: undecorated(parser.parse_argument())
        )
        outputs: list[Attribute] | None = []
        if parser.parse_optional_punctuation("->"):
            outputs = parser.parse_optional_comma_separated_list(
                parens, lambda: undecorated(parser.parse_type())
            )
        attributes["function_type"] = FunctionType.from_lists(
            [argument.type for argument in arguments],
            [parser.parse_type()] if outputs is None else outputs,
        )
        if extra := parser.parse_optional_attr_dict_with_keyword():
            attributes |= extra.data
        return syntax.assemble(cls, [], [], attributes, [parser.parse_region(arguments)])

    def print(self, printer: Printer) -> None:
        printer.enter_scope()  # so that each function numbers its values from 0
        printer.print_string(" " if self.sym_visibility == "public" else " private ")
        printer.print_symbol_name(self.sym_name)
        with printer.in_parens():
            printer.print_list(self.body.args, printer.print_block_argument)
        if self.outputs:
            types = syntax.spell_types(self.outputs)
            printer.print_string(f" -> {types}" if len(self.outputs) == 1 else f" -> ({types})")
        shown = ("sym_name", "sym_visibility", "function_type")
        syntax.print_attributes(self, printer, shown, keyword=True)
        printer.print_string(" ")
        printer.print_region(self.regions[0], print_entry_block_args=False)
        printer.exit_scope()


class Func(Function):
    name = "func.func"

    def check(self) -> None:
        super().check()
        types = (*self.inputs, *self.outputs)
        self.require(all(isinstance(t, TensorType) for t in types), "it takes and gives tensors")
        _refuse_recursion(self, (), set())


class Caller(Op):
    """An op that names a function of its module."""

    result_count = None
    callee = Property(SYMBOL, "callee")

    @property
    def function(self) -> Function:
        module: Operation = self
        while parent := module.parent_op():
            module = parent
        name = StringAttr(self.callee)
        for op in module.regions[0].block.ops:
            if isinstance(op, Function) and op.properties.get("sym_name") == name:
                return op
        raise self.error(f"names @{self.callee}, which is not defined")


class Call(Caller):
    name = "func.call"
    is_pure = False  # the callee may assert
    result_accepts = Attribute
    arguments = Operands(Attribute)

    def check(self) -> None:
        self.require(self.operand_types == self.function.inputs, "operands match the callee")
        self.require(self.result_types == self.function.outputs, "results match the callee")

    def evaluate(self, env: Interpreter) -> Any:
        return env.run(self.function.body, env.all(self.arguments))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        callee = SymbolRefAttr(parser.parse_symbol_name())
        operands = syntax.parse_operands_in_parens(parser)
        return syntax.parse_rest(cls, parser, operands, {"callee": callee})

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.callee)
        printer.print_operands(self.operands)
        syntax.print_rest(self, printer, ["callee"], short=False)


def _refuse_recursion(function: Function, callers: tuple[Function, ...], done: set[Op]) -> None:
    for op in walk(function):
        if isinstance(op, Call) and op.function not in done:
            if op.function in (*callers, function):
                raise op.error(f"of @{op.callee} is recursive, which is not supported")
            _refuse_recursion(op.function, (*callers, function), done)
    done.add(function)


def functions(module: ModuleOp) -> list[Func]:
    return [op for op in ops_of(module.body.block) if isinstance(op, Func)]


def entry_points(module: ModuleOp) -> list[Func]:
    return [function for function in functions(module) if function.sym_visibility == "public"]
