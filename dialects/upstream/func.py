"""This module defines functions and calls, and finds the symbols that ops name."""

from collections.abc import Sequence
from typing import Any, Self

from xdsl.dialects.builtin import ArrayAttr, FunctionType, ModuleOp, StringAttr, UnregisteredAttr
from xdsl.dialects.utils import parse_func_op_like, print_func_op_like
from xdsl.ir import Attribute, Block, Operation
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.declaration import Body, Operands, Property
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INTS, STRING, SYMBOL, attribute_kind, list_kind
from refc.dialects.core.op import Op, OpT, Terminator, Value, last_op, ops_of, walk, yielded
from refc.dialects.core.traits import ISOLATED_SYMBOL, ISOLATED_UNNAMED, UNKNOWN_EFFECTS
from refc.errors import CompileError

MAX_CALL_DEPTH = 128
# This attribute of a function lists each donated argument: its position, and then that of the one
# result that may take its storage, if there is one.
DONATED, DONATIONS = "refc.donated", list_kind(INTS)
# These attributes of a function list the names by which its callers know its arguments and results.
NAMES = "refc.input_names", "refc.output_names"


class Return(Terminator):
    name = "func.return"


class MissingBody(Op):
    """Stands for the body of a function that is only declared. It is an error to reach it."""

    name = "func.missing_body"
    traits = UNKNOWN_EFFECTS
    result_count = None
    result_accepts = Attribute

    def refusal(self) -> CompileError:
        return CompileError("this function is called, but is declared without a body", self.where)

    def evaluate(self, env: Interpreter) -> Any:
        raise self.refusal()


class Function(Op):
    """Functions, executables and kernels all have a name, a signature and an isolated body."""

    traits = ISOLATED_SYMBOL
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

    def update_signature(self) -> None:
        """Makes the signature match what the body now takes and returns."""
        types = self.body.arg_types, last_op(self.body).operand_types
        self.properties["function_type"] = FunctionType.from_lists(*types)

    @property
    def inputs(self) -> Sequence[Attribute]:
        return self.function_type.inputs.data

    @property
    def outputs(self) -> Sequence[Attribute]:
        return self.function_type.outputs.data

    def check(self) -> None:
        self.require(self.body.arg_types == self.inputs, "its arguments have the declared types")
        returning, declared = last_op(self.body), syntax.spell_types(self.outputs)
        fits = returning.operand_types == self.outputs
        returning.require(fits, f"it gives the declared types, ({declared})")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        visibility = parser.parse_optional_visibility_keyword()
        name, inputs, outputs, body, extra, on_inputs, on_outputs = parse_func_op_like(
            parser, reserved_attr_names=()
        )
        fields = {
            "sym_visibility": visibility,
            "sym_name": StringAttr(name),
            "function_type": FunctionType.from_lists(inputs, outputs),
            "arg_attrs": on_inputs,
            "res_attrs": on_outputs,
            **(extra.data if extra else {}),
        }
        given = {key: value for key, value in fields.items() if value is not None}
        return syntax.assemble(cls, [], [], given, [body])

    def print(self, printer: Printer) -> None:
        printer.enter_scope()  # Each function numbers its values from 0.
        printer.print_string("" if self.sym_visibility == "public" else " private")
        print_func_op_like(
            printer,
            StringAttr(self.sym_name),
            self.function_type,
            self.regions[0],
            self.properties | self.attributes,
            reserved_attr_names=("sym_name", "sym_visibility", "function_type"),
        )
        printer.exit_scope()


class Func(Function):
    name = "func.func"

    def check(self) -> None:
        super().check()
        for type in (*self.inputs, *self.outputs):
            if isinstance(type, UnregisteredAttr):
                raise self.error(f"has the unknown type {type} in its signature")
        _call_depth(self, (), {})


class Initializer(Func):
    """Runs once, before any call, to give globals their values. Several run in their order."""

    name = "util.initializer"
    traits = ISOLATED_UNNAMED
    sym_name = Property(STRING, default="initializer")
    sym_visibility = Property(STRING, default="private")
    function_type = Property(attribute_kind(FunctionType), default=FunctionType.from_lists([], []))

    def check(self) -> None:
        self.require(not (self.inputs or self.outputs), "it takes and gives nothing")
        self.require({"sym_name", "sym_visibility"}.isdisjoint(self.properties), "it has no name")
        super().check()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = syntax.parse_keyword_attributes(parser)
        return syntax.assemble(cls, [], [], attributes, [parser.parse_region()])

    def print(self, printer: Printer) -> None:
        printer.enter_scope()
        syntax.print_attributes(self, printer, ["function_type"], keyword=True)
        printer.print_string(" ")
        printer.print_region(self.regions[0])
        printer.exit_scope()


class Caller(Op):
    """This is the base of the ops that name a function of their module."""

    result_count = None
    callee = Property(SYMBOL, "callee")

    @property
    def function(self) -> Function:
        return function_named(self.callee, self)


def function_named(name: str, user: Op) -> Function:
    return symbol_named(name, user, Function)


def symbol_named(name: str, user: Op, kind: type[OpT]) -> OpT:
    """Returns the op of that name in the module that holds `user`."""
    module: Operation = user
    while parent := module.parent_op():
        module = parent
    # The module keeps an index, which is made again whenever it proves to be stale.
    index: dict[Attribute | None, Op] = vars(module).get("_symbols", {})
    key = StringAttr(name)
    known = index.get(key)
    if not (known and known.parent_op() is module and known.properties["sym_name"] == key):
        index = {op.properties.get("sym_name"): op for op in ops_of(module.regions[0].block)}
        # The index is replaced whole, since other threads may be interpreting.
        vars(module)["_symbols"] = index
    if key not in index:
        raise user.error(f"names @{name}, which is not defined")
    if not isinstance(found := index[key], kind):
        raise user.error(f"names @{name}, which is a {found.name}")
    return found


class Call(Caller):
    name = "func.call"
    traits = UNKNOWN_EFFECTS  # The callee may assert.
    result_accepts = Attribute
    arguments = Operands(Attribute)

    def check(self) -> None:
        self.require(self.operand_types == self.function.inputs, "operands match the callee")
        self.require(self.result_types == self.function.outputs, "results match the callee")

    def evaluate(self, env: Interpreter) -> Any:
        return env.run(self.function.body, env.all(self.arguments))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        callee = parser.parse_attribute()
        operands = syntax.parse_operands_in_parens(parser)
        return syntax.parse_rest(cls, parser, operands, {"callee": callee})

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.callee)
        printer.print_operands(self.operands)
        syntax.print_rest(self, printer, ["callee"], short=False)


def _call_depth(function: Function, callers: tuple[Function, ...], known: dict[Op, int]) -> int:
    """Returns how deep the calls from `function` go, and refuses recursion."""
    if function not in known:
        path, depth = (*callers, function), 0
        for op in walk(function):
            if not isinstance(op, Call):
                continue
            if op.function in path:
                raise op.error(f"of @{op.callee} is recursive, which is not supported")
            if len(path) + known.get(op.function, 0) > MAX_CALL_DEPTH:
                raise op.error(f"is nested more than {MAX_CALL_DEPTH} calls deep")
            depth = max(depth, 1 + _call_depth(op.function, path, known))
        known[function] = depth
    return known[function]


def functions(module: ModuleOp) -> list[Func]:
    return [op for op in ops_of(module.body.block) if isinstance(op, Func)]


def initializers(module: ModuleOp) -> list[Initializer]:
    return [op for op in functions(module) if isinstance(op, Initializer)]


def entry_points(module: ModuleOp) -> list[Func]:
    return [function for function in functions(module) if function.sym_visibility == "public"]


def donated(function: Func) -> dict[Value, int | None]:
    """Returns each donated argument, with the position of the result that it is kept for."""
    listed = function.attributes.get(DONATED, ArrayAttr([]))
    arguments, donations = function.body.args, DONATIONS.decode(listed)
    if donations is None or not all(x and 0 <= x[0] < len(arguments) for x in donations):
        raise function.error(f"needs positions of its arguments in {DONATED}")
    return {arguments[position]: next(iter(result), None) for position, *result in donations}


def names_of(function: Func) -> tuple[list[str], list[str]]:
    """Returns the names of a function's arguments and of its results. Either may be empty."""

    def listed(key: str) -> list[str]:
        names = list_kind(STRING).decode(function.attributes.get(key, ArrayAttr([])))
        if names is None:
            raise function.error(f"needs a list of strings in {key}")
        return list(names)

    return listed(NAMES[0]), listed(NAMES[1])
