"""This module defines globals, which are the values that a loaded module keeps between calls."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Attribute, BlockArgument, Operation
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.attributes import DenseAttr, Handle, Holding, NumberAttr
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, STRING, SYMBOL, Kind, list_kind, union_kind
from refc.dialects.core.op import Op, Operand, Option, Property, ops_of
from refc.dialects.core.traits import ISOLATED_SYMBOL, PURE, READS_MEMORY, WRITES_MEMORY
from refc.dialects.core.types import ElementType, TensorType, compatible, tensor_type
from refc.dialects.iree.hal import DeviceQuery, DeviceType
from refc.dialects.iree.parameters import WeightAttr
from refc.dialects.upstream.func import Function, symbol_named

Held = TensorType | ElementType | Handle
_HELD: Kind[Held] = union_kind("a ranked tensor type or a scalar type", Held)
Initial = DenseAttr | NumberAttr | WeightAttr
_VALUE: Kind[Initial] = union_kind(
    "a dense tensor, a number, a byte pattern or a named parameter", Initial
)
_NAMES = list_kind(SYMBOL)

# These attributes of a function name the globals that are its last arguments and last results.
TAKES, GIVES = "refc.takes_globals", "refc.gives_globals"
# This attribute marks a function that the runtime calls once, as it loads the artifact.
IS_INITIALIZER = "refc.initializer"


class PointerType(Holding):
    name = "util.ptr"


class Global(Op):
    name = "util.global"
    traits = ISOLATED_SYMBOL
    result_count = 0
    sym_name = Property(STRING)
    sym_visibility = Property(STRING, default="public")
    held = Property(_HELD, key="type")
    is_mutable = Property(FLAG, default=False)
    initial_value = Option(_VALUE)

    @property
    def tensor(self) -> TensorType:
        """Returns the type of its storage. A scalar is stored as a tensor of rank 0."""
        assert not isinstance(self.held, Handle)
        return self.held if isinstance(self.held, TensorType) else tensor_type((), self.held)

    @property
    def initial(self) -> DenseAttr:
        """Returns the initial value. By default that is zeros, with 0 for each dynamic size."""
        value = self.initial_value
        if isinstance(value, NumberAttr):
            return DenseAttr.of(np.asarray(value.value), value.element)
        if isinstance(value, DenseAttr):
            return value
        type = tensor_type((size or 0 for size in self.tensor.shape), self.tensor.element)
        return DenseAttr.zeros(type)

    @property
    def parameter(self) -> WeightAttr | None:
        """Returns the initial value if it is a parameter, which `initial` does not see."""
        return value if isinstance(value := self.initial_value, WeightAttr) else None

    def check(self) -> None:
        if isinstance(self.held, Handle):
            self.require(self.initial_value is None, f"a {self.held} comes from an initializer")
            return
        given = (self.parameter or self.initial).type
        if given.element != self.tensor.element or not compatible(given.shape, self.tensor.shape):
            raise self.error(f"@{self.sym_name} holds {self.held}, but its value is {given}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = _parse_declaration(parser) | syntax.parse_properties(parser)
        attributes |= parser.parse_optional_attr_dict()
        if parser.parse_optional_punctuation(":"):
            attributes["type"] = parser.parse_type()
        if parser.parse_optional_punctuation("="):
            value = attributes["initial_value"] = parser.parse_attribute()
            if parser.parse_optional_punctuation(":"):
                attributes.setdefault("type", parser.parse_type())
            elif isinstance(value, Initial):
                type = value.element if isinstance(value, NumberAttr) else value.type
                attributes.setdefault("type", type)
            elif isinstance(value, DeviceQuery):
                attributes.setdefault("type", DeviceType(None))
            if str(value) == "#stream.timepoint<immediate>":  # That is its type's first value.
                del attributes["initial_value"]
        return syntax.assemble(cls, [], [], attributes)

    def print(self, printer: Printer) -> None:
        printer.print_string(" public " if self.sym_visibility == "public" else " private ")
        printer.print_string("mutable " * self.is_mutable)
        printer.print_symbol_name(self.sym_name)
        syntax.print_attributes(self, printer, [field.key for field in self.property_fields])
        printer.print_string(f" : {self.held}")
        if self.initial_value is not None:
            printer.print_string(f" = {self.initial_value}")


def _parse_declaration(parser: Parser) -> dict[str, Attribute]:
    """Parses `private mutable @name`."""
    attributes: dict[str, Attribute] = {}
    if visibility := parser.parse_optional_visibility_keyword():
        attributes["sym_visibility"] = visibility
    if parser.parse_optional_keyword("mutable"):
        attributes["is_mutable"] = UnitAttr()
    return attributes | {"sym_name": parser.parse_symbol_name()}


class Reference(Op):
    """This is the base of the ops that name a global."""

    traits = READS_MEMORY
    result_accepts = Attribute
    symbol = Property(SYMBOL, key="global")

    @property
    def variable(self) -> Global:
        return symbol_named(self.symbol, self, Global)

    def require_type(self, type: Attribute, verb: str) -> None:
        if type != self.variable.held:
            raise self.error(f"{verb} {type}, but @{self.symbol} holds {self.variable.held}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        parser.parse_optional_keyword("immutable")  # The keyword is only a hint.
        attributes = {"global": parser.parse_attribute()} | parser.parse_optional_attr_dict()
        type = syntax.parse_colon_type(parser)
        return syntax.assemble(cls, [], [type], attributes | parser.parse_optional_attr_dict())

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        if self.operands:
            printer.print_ssa_value(self.operands[0])
            printer.print_string(", ")
        printer.print_symbol_name(self.symbol)
        syntax.print_attributes(self, printer, ["global"])
        printer.print_string(f" : {(*self.operand_types, *self.result_types)[0]}")


def _read(env: Interpreter, variable: Global) -> Any:
    if variable in env.globals:
        return env.globals[variable]
    if isinstance(variable.held, Handle):
        if (first := variable.held.first_value()) is None:
            raise variable.runtime_error(f"@{variable.sym_name} is loaded before it is stored")
        return first
    return (variable.parameter or variable.initial).array


class Load(Reference):
    name = "util.global.load"

    def check(self) -> None:
        self.require_type(self.result.type, "gives")

    def evaluate(self, env: Interpreter) -> Any:
        return _read(env, self.variable)


class Store(Reference):
    name = "util.global.store"
    traits = WRITES_MEMORY
    result_count = 0
    value = Operand(Attribute)

    def check(self) -> None:
        self.require_type(self.value.type, "stores")

    def evaluate(self, env: Interpreter) -> Any:
        env.globals[self.variable] = env[self.value]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = syntax.parse_operands(parser)
        return syntax.parse_rest(cls, parser, operands, {"global": parser.parse_attribute()})


class Address(Reference):
    name = "util.global.address"
    traits = PURE

    def check(self) -> None:
        if not isinstance(self.result.type, PointerType):
            raise self.error(f"gives a pointer, not {self.result.type}")
        self.require_type(self.result.type.data, "points to")

    def evaluate(self, env: Interpreter) -> Any:
        return self.variable


class IndirectLoad(Op):
    name = "util.global.load.indirect"
    traits = READS_MEMORY
    result_accepts = Attribute
    print = Operation.print
    pointer = Operand(PointerType)

    def check(self) -> None:
        if self.pointer.type != PointerType(self.result.type):
            raise self.error(f"gives {self.result.type} from a {self.pointer.type}")

    def evaluate(self, env: Interpreter) -> Any:
        return _read(env, env[self.pointer])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        parser.parse_optional_keyword("immutable")
        return super().parse(parser)


class IndirectStore(Op):
    name = "util.global.store.indirect"
    traits = WRITES_MEMORY
    result_count = 0
    print = Operation.print
    value = Operand(Attribute)
    pointer = Operand(PointerType)

    def check(self) -> None:
        if self.pointer.type != PointerType(self.value.type):
            raise self.error(f"stores {self.value.type} through a {self.pointer.type}")

    def evaluate(self, env: Interpreter) -> Any:
        env.globals[env[self.pointer]] = env[self.value]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands, attributes = syntax.parse_operands(parser), parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        position, types = parser.pos, [parser.parse_type(), *syntax.parse_result_types(parser)]
        values = parser.resolve_operands(operands, types, position)
        return syntax.assemble(cls, values, [], attributes)


# MLIR's `ml_program` dialect has the same ops under other names.


class ProgramGlobal(Global):
    name = "ml_program.global"
    print = Operation.print
    initial_value = Option(_VALUE, key="value")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = _parse_declaration(parser)
        if parser.parse_optional_punctuation("("):
            attributes["value"] = parser.parse_attribute()
            parser.parse_punctuation(")")
        attributes["type"] = syntax.parse_colon_type(parser)
        return syntax.assemble(cls, [], [], attributes | parser.parse_optional_attr_dict())


class ProgramLoad(Load):
    name = "ml_program.global_load"


class ProgramLoadConstant(Load):
    name = "ml_program.global_load_const"

    def check(self) -> None:
        super().check()
        self.require(not self.variable.is_mutable, f"@{self.symbol} is immutable")


class ProgramStore(Store):
    name = "ml_program.global_store"
    print = Operation.print

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        symbol = parser.parse_attribute()
        parser.parse_punctuation("=")
        op = syntax.parse_rest(cls, parser, syntax.parse_operands(parser), {"global": symbol})
        return syntax.parse_attributes_of(op, parser)


def globals_of(module: ModuleOp) -> list[Global]:
    return [op for op in ops_of(module.body.block) if isinstance(op, Global)]


def holds_handles(module: ModuleOp) -> bool:
    """Returns whether a global holds a resource or the like, as those of IREE's stream IR do.

    The runtime can keep only tensors, so all globals of such a module stay in the interpreter.
    """
    return any(isinstance(variable.held, Handle) for variable in globals_of(module))


def set_initial_value(variable: Global, value: DenseAttr | WeightAttr | None) -> None:
    key = "value" if isinstance(variable, ProgramGlobal) else "initial_value"
    if value is None:
        del variable.properties[key]
    else:
        variable.properties[key] = value


# After `thread-globals`, globals are the last arguments and results of functions.


def taken(function: Function) -> dict[BlockArgument, Global]:
    variables = _listed(function, TAKES, function.inputs)
    arguments = function.body.args[len(function.inputs) - len(variables) :]
    return dict(zip(arguments, variables, strict=True))


def given(function: Function) -> list[Global]:
    """Returns the globals whose new values are the function's last results."""
    return _listed(function, GIVES, function.outputs)


def list_globals(function: Function, key: str, variables: Sequence[Global]) -> None:
    function.attributes.pop(key, None)
    if variables:
        function.attributes[key] = _NAMES.encode(tuple(v.sym_name for v in variables))


def _listed(function: Function, key: str, types: Sequence[Attribute]) -> list[Global]:
    if key not in function.attributes:
        return []
    names = _NAMES.decode(function.attributes[key]) or ()
    variables = [symbol_named(name, function, Global) for name in names]
    fits = [variable.tensor for variable in variables] == list(types[-len(variables) :])
    function.require(fits and len(set(names)) == len(names), f"{key} matches its signature")
    return variables
