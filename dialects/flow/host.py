"""This module defines the checks and the calls of Python that the host makes."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Attribute

from refc.abi.signatures import TensorSpec
from refc.dialects.core.config import CONFIG
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import STRING
from refc.dialects.core.op import (
    Op,
    Operand,
    Operands,
    Property,
)
from refc.dialects.core.traits import UNKNOWN_EFFECTS
from refc.dialects.core.types import (
    BOOL,
    ElementType,
    TensorType,
)
from refc.dialects.upstream.tensor import Sized
from refc.errors import failed_assertion
from refc.host import calls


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
