"""Reads which arguments the caller donates, from the attributes that JAX puts on them."""

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr

from refc.dialects.core.kinds import FLAG, INT
from refc.dialects.stablehlo.tuples import leaf_types
from refc.dialects.upstream.func import DONATED, DONATIONS, Func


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
        function.attributes[DONATED] = DONATIONS.encode(tuple(donations))
