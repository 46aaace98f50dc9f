"""The flow level says what is one kernel. `spec/flow.md` describes it."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Attribute

from refc.dialects.config import CONFIG
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import STRING
from refc.dialects.core.op import Body, Op, Operand, Operands, Property, Terminator, last_op
from refc.dialects.core.types import BOOL, ElementType, TensorType, compatible, element_of, type_of
from refc.dialects.func import Caller, Function
from refc.dialects.tensor import Sized
from refc.errors import failed_assertion
from refc.host import calls


class Reshape(Sized):
    """The same elements in the same row-major order, under another shape. It moves no data."""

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


class TieShape(Reshape):
    """Says which values hold the dynamic sizes of an argument, or of a result of control flow."""

    name = "flow.tensor.tie_shape"


class Assert(Op):
    """Ends the call with `message` unless `condition` holds. `{0}` stands for the first value."""

    name = "flow.assert"
    is_pure = False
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
    is_pure = False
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


def with_sizes(types: Sequence[Attribute], sizes: Sequence[int]) -> list[calls.Wanted]:
    """The shape and dtype of each tensor type, whose dynamic dimensions take `sizes` in turn."""
    dynamic = iter(sizes)
    return [
        calls.Wanted(tuple(next(dynamic) if n is None else n for n in t.shape), t.element.dtype)
        for t in types
        if isinstance(t, TensorType)
    ]


class Return(Terminator):
    name = "flow.return"


class DispatchRegion(Sized):
    """Ops that will be one kernel, still in place among their neighbours."""

    name = "flow.dispatch.region"
    result_count = None
    terminator = Return
    sizes = Operands(ElementType)
    body = Body()

    def check(self) -> None:
        self.check_sizes()
        gives = not self.body.args and last_op(self.body).operand_types == self.result_types
        self.require(gives, "its region takes nothing and returns the results' types")

    def evaluate(self, env: Interpreter) -> Any:
        return env.run(self.body)


class Executable(Function):
    """The ops of one kernel. It takes scalars, then tensors to read, then tensors to update."""

    name = "flow.executable"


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

    def evaluate(self, env: Interpreter) -> Any:
        return env.run(self.function.body, env.all(self.scalars + self.ins + self.outs))
