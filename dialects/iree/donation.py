"""Arguments that a function may write: a global that it stores, and one that its caller donates."""

from typing import Any

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr

from refc.dialects import stream
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INT, INTS, list_kind
from refc.dialects.core.op import Operand, Operands, Value
from refc.dialects.core.types import type_of
from refc.dialects.stablehlo.tuples import leaf_types
from refc.dialects.stream.memory import Resource, ResourceType
from refc.dialects.upstream.func import Func

# For each donated argument: its position, and that of the one result that may take it, if any.
_DONATED, _DONATIONS = "refc.donated", list_kind(INTS)


def keep_donations(function: Func) -> None:
    """Reads JAX's hints on the arguments. Positions count the tensors of tuples one by one."""
    listed = (function.properties | function.attributes).get("arg_attrs")
    donations, position = list[tuple[int, ...]](), 0
    if not isinstance(listed, ArrayAttr) or not function.blocks:
        return
    for argument, hints in zip(function.blocks[0].args, listed.data, strict=False):
        given = hints.data if isinstance(hints, DictionaryAttr) else {}
        end = position + len(leaf_types([argument.type]))
        if (result := given.get("tf.aliasing_output")) and INT.decode(result) is not None:
            donations.append((position, INT.decode(result) or 0))
        elif (flag := given.get("jax.buffer_donor")) and FLAG.decode(flag):
            donations += [(leaf,) for leaf in range(position, end)]
        position = end
    if donations:
        function.attributes[_DONATED] = _DONATIONS.encode(tuple(donations))


def donated(function: Func) -> dict[Value, int | None]:
    """Each donated argument, with the position of the result that it is kept for."""
    listed = function.attributes.get(_DONATED, ArrayAttr([]))
    arguments, donations = function.body.args, _DONATIONS.decode(listed)
    if donations is None or not all(x and 0 <= x[0] < len(arguments) for x in donations):
        raise function.error(f"needs positions of its arguments in {_DONATED}")
    return {arguments[position]: next(iter(result), None) for position, *result in donations}


class Reuse(stream.Alloc):
    """Bytes for a result: those of a donated argument, if the driver finds that it may write them.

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
