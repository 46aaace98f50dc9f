"""Lets a compiled program call JAX's callbacks, such as `jax.debug.print` and `io_callback`.

JAX keeps the callbacks of a program in a list. Each such list gets a number here, by which the
program's custom calls find it (see `linking`).

refc makes custom calls in program order, so ordered callbacks need nothing more.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

from refc.elements import Array
from refc.host import peers
from refc.host.calls import register_custom_call

TARGET = "jax.callback"


class Callbacks:
    """The callbacks of one program. They can be called for as long as this object lives."""

    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        self.functions, self.number = functions, next(_numbers)
        _alive[self.number] = self


_numbers = count()
_alive = WeakValueDictionary[int, Callbacks]()


def _call_back(*operands: Array, index: int, program: int, once: int = 0) -> Any:
    call = partial(_alive[program].functions[index], *operands)
    return peers.from_first_rank(f"callback {index}", call) if once else call()


register_custom_call(TARGET, _call_back)
