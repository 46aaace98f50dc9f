"""This package defines the ops of the flow level, which says what is one kernel.

`spec/flow.md` describes the level.
"""

from collections.abc import Sequence
from enum import Flag, auto
from typing import Any, ClassVar, Self

import numpy as np
from xdsl.dialects.builtin import FunctionType, StringAttr
from xdsl.ir import Attribute
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.abi.signatures import TensorSpec
from refc.dialects.core import syntax
from refc.dialects.core.config import CONFIG
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import STRING, Kind
from refc.dialects.core.op import (
    Body,
    Op,
    Operand,
    Operands,
    Option,
    Property,
    Terminator,
    Value,
    last_op,
)
from refc.dialects.core.traits import UNKNOWN_EFFECTS
from refc.dialects.core.types import (
    BOOL,
    INDEX,
    ElementType,
    TensorType,
    compatible,
    element_of,
    type_of,
)
from refc.dialects.iree.hal import DEVICE
from refc.dialects.upstream.func import Caller, Function
from refc.dialects.upstream.tensor import Sized, dynamic_sizes
from refc.errors import failed_assertion
from refc.host import calls


def _parse_dims(parser: Parser) -> list[Value]:
    """Parses the `{%a, %b}` that IREE writes after a dynamic type."""
    if not parser.parse_optional_punctuation("{"):
        return []
    operands = syntax.parse_operands(parser)
    parser.parse_punctuation("}")
    return [parser.resolve_operand(operand, INDEX) for operand in operands]


class Reshape(Sized):
    """Gives the same elements, in row-major order, another shape. It moves no data."""

    name = "flow.tensor.reshape"
    source = Operand()
    sizes = Operands(ElementType)

    def check(self) -> None:
        self.check_sizes()
        self.require(element_of(self.source) is self.element_type, "the element type is kept")
        counts = [type_of(self.source).count], [self.type.count]
        self.require(compatible(*counts), "the number of elements is kept")

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.source].reshape(self.shape(env))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """Also takes IREE's `%x : A{sizes}` and `%x : A{sizes} -> B{sizes}`."""
        operands, attributes = syntax.parse_operands(parser), parser.parse_optional_attr_dict()
        if len(operands) != 1:
            return syntax.parse_rest(cls, parser, operands, attributes)
        parser.parse_punctuation(":")
        if isinstance(type := parser.parse_type(), FunctionType):
            values = parser.resolve_operands(operands, list(type.inputs), parser.pos)
            return syntax.assemble(cls, values, list(type.outputs), attributes)
        source, sizes = parser.resolve_operand(operands[0], type), _parse_dims(parser)
        if parser.parse_optional_punctuation("->"):
            type, sizes = parser.parse_type(), _parse_dims(parser)
        return syntax.assemble(cls, [source, *sizes], [type], attributes)


class Bitcast(Reshape):
    """Gives the same bytes another element type and shape. It moves no data."""

    name = "flow.tensor.bitcast"

    def check(self) -> None:
        self.check_sizes()
        types = type_of(self.source), self.type
        self.require(
            min(element_of(self.source).bits, self.element_type.bits) >= 8, "bytes are full"
        )
        sizes = ([type.count and type.count * type.element.bytes] for type in types)
        self.require(compatible(*sizes), "the number of bytes is kept")

    def evaluate(self, env: Interpreter) -> Any:
        flat = np.ascontiguousarray(env[self.source]).reshape(-1)
        return flat.view(self.element_type.dtype).reshape(self.shape(env))


class TieShape(Reshape):
    """Says which values hold the dynamic sizes of an argument, or of a result of control flow."""

    name = "flow.tensor.tie_shape"


class Transfer(Sized):
    """Moves a tensor to another device. It keeps its source's sizes, so `sizes` are only hints."""

    name = "flow.tensor.transfer"
    preposition: ClassVar[str] = "to"
    source = Operand()
    sizes = Operands(ElementType)
    target = Property(DEVICE)

    @classmethod
    def key_of_target(cls) -> str:
        return cls.property_fields[0].key

    def check(self) -> None:
        self.require(self.source.type == self.result.type, "the type is kept")

    def dynamic_sizes(self, position: int) -> Sequence[Value]:
        return dynamic_sizes(self.source)

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.source]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand = parser.parse_unresolved_operand()
        parser.parse_punctuation(":")
        source = parser.resolve_operand(operand, parser.parse_type())
        _parse_dims(parser)
        parser.parse_keyword(cls.preposition)
        attributes = {cls.key_of_target(): parser.parse_attribute()}
        parser.parse_optional_keyword("attributes")
        attributes |= parser.parse_optional_attr_dict()
        return syntax.assemble(cls, [source], [source.type], attributes)

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, [self.source])
        target = self.properties[self.key_of_target()]
        printer.print_string(f" : {self.type} {self.preposition} {target}")
        syntax.print_attributes(self, printer, [self.key_of_target()])


class Barrier(Transfer):
    """Says that a tensor is on a device. After `place`, each argument has one."""

    name = "flow.tensor.barrier"
    preposition = "on"
    target = Property(DEVICE, key="affinity")


class Assert(Op):
    """Ends the call with `message` unless `condition` holds. `{0}` stands for the first value."""

    name = "flow.assert"
    traits = UNKNOWN_EFFECTS
    result_count = 0
    condition = Operand(ElementType)
    values = Operands(ElementType)
    message = Property(STRING, "message")

    def check(self) -> None:
        self.require(self.condition.type is BOOL, "the condition is an i1")

    def evaluate(self, env: Interpreter) -> Any:
        if not env[self.condition]:
            raise failed_assertion(self.message, env.ints(self.values), self.where)


class HostCall(Sized):
    """Calls a Python function: a built-in target, or one that the user has registered."""

    name = "flow.host_call"
    traits = UNKNOWN_EFFECTS
    result_count = None
    ins = Operands()
    sizes = Operands(ElementType)
    target = Property(STRING, "target")
    config = Property(CONFIG, default={})

    def check(self) -> None:
        self.check_sizes()

    def evaluate(self, env: Interpreter) -> Any:
        wanted = with_sizes(self.result_types, env.ints(self.sizes))
        return calls.call(self.target, env.all(self.ins), self.config, wanted, self.where)


def with_sizes(types: Sequence[Attribute], sizes: Sequence[int]) -> list[TensorSpec]:
    """Returns each tensor type's shape and dtype. The dynamic dimensions take `sizes` in turn."""
    dynamic = iter(sizes)
    return [
        TensorSpec(tuple(next(dynamic) if n is None else n for n in t.shape), t.element.dtype)
        for t in types
        if isinstance(t, TensorType)
    ]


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


class Executable(Function):
    """Holds one kernel's ops. It takes scalars, then tensors to read, then tensors to update."""

    name = "flow.executable"
    kind = Option(DISPATCH_KIND)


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
