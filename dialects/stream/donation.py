"""These ops let a function write an argument: a global, or one that its caller donates."""

from typing import Any

import numpy as np

from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Operand, Operands
from refc.dialects.core.traits import UNKNOWN_EFFECTS, WRITES_MEMORY
from refc.dialects.core.types import type_of
from refc.dialects.stream.memory import Resource, ResourceType
from refc.dialects.stream.resources import Alloc, Export, Import
from refc.dialects.upstream.func import Func


class Reuse(Alloc):
    """Gives a result the bytes of a donated argument, if the driver finds that it may write them.

    It comes before any import of that argument.
    """

    name = "stream.resource.reuse"
    tensor = Operand()

    def check(self) -> None:
        function = self.parent_op()
        is_argument = isinstance(function, Func) and self.tensor.owner is function.body
        self.require(is_argument, "it takes an argument of its function")

    def evaluate(self, env: Interpreter) -> Any:
        resource, array = super().evaluate(env), env[self.tensor]
        if array.nbytes == len(resource.bytes):
            # Later imports see what the result overwrites, but the caller's array is spared.
            own = env[self.tensor] = np.array(array, order="C")
            resource.bytes = own.reshape(-1).view(np.uint8)
        return resource


class Borrow(Import):
    """Gives the bytes of an argument, which the function may write."""

    name = "stream.tensor.borrow"
    traits = UNKNOWN_EFFECTS  # It stays even if unused, as a later pass writes the global there.

    def evaluate(self, env: Interpreter) -> Any:
        resource: Resource = super().evaluate(env)
        resource.bytes = resource.bytes.copy()
        return resource


class WriteBack(Export):
    """Says that a borrowed argument is left holding `source`."""

    name = "stream.tensor.write_back"
    traits = WRITES_MEMORY
    result_count = 0
    source = Operand(ResourceType)
    sizes = Operands()  # This field is always empty.
    tensor = Operand()

    def check(self) -> None:
        self.require(not self.sizes and type_of(self.tensor).is_static, "its tensor is static")

    def evaluate(self, env: Interpreter) -> Any:
        array = env[self.tensor]
        array[...] = env[self.source].ready(self).view(array.dtype).reshape(array.shape)
