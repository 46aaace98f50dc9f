"""The stream ops for an argument that a function updates in place: a global that it stores."""

from typing import Any

from refc.dialects import stream
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Operand, Operands
from refc.dialects.core.types import type_of
from refc.dialects.stream.memory import Resource, ResourceType


class Borrow(stream.Import):
    """The bytes of an argument, which the function may write."""

    name = "stream.tensor.borrow"
    is_pure = False  # a global that is only stored needs its storage later

    def evaluate(self, env: Interpreter) -> Any:
        resource: Resource = super().evaluate(env)
        resource.bytes = resource.bytes.copy()
        return resource


class WriteBack(stream.Export):
    """Says that a borrowed argument is left holding `source`."""

    name = "stream.tensor.write_back"
    is_pure = False
    result_count = 0
    source = Operand(ResourceType)
    sizes = Operands()  # there are none
    tensor = Operand()

    def check(self) -> None:
        self.require(not self.sizes and type_of(self.tensor).is_static, "its tensor is static")

    def evaluate(self, env: Interpreter) -> Any:
        array = env[self.tensor]
        array[...] = env[self.source].ready(self).view(array.dtype).reshape(array.shape)
