"""Lets a compiled program call JAX's callbacks, such as `jax.debug.print` and `io_callback`.

JAX keeps the callbacks of a program in a list, and a custom call names one by its index. Here
each such call gets a target of refc's, and the number of the list that it means:

    custom_call @xla_ffi_python_cpu_callback(%x) {index = 0}
        ->    custom_call @jax.callback(%x) {index = 0, program = 7}

refc makes custom calls in program order, so ordered callbacks need nothing more.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

from xdsl.dialects.builtin import DictionaryAttr, ModuleOp, StringAttr

from refc.dialects.core.kinds import INT
from refc.dialects.core.op import walk
from refc.dialects.sharding import sdy
from refc.dialects.stablehlo import CustomCall
from refc.elements import Array
from refc.host import peers
from refc.host.calls import register_custom_call

_TARGET = "jax.callback"
_JAX_TARGETS = ("xla_ffi_python_cpu_callback", "xla_ffi_partitioned_python_cpu_callback")


class Callbacks:
    """The callbacks of one program. They can be called for as long as this object lives."""

    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        self.functions, self._number = functions, next(_numbers)
        _alive[self._number] = self

    def link(self, module: ModuleOp) -> None:
        """Makes the module's callbacks call these functions."""
        ops = walk(module)
        has_ranks = any(isinstance(op, sdy.ManualComputation) for op in ops)
        for op in ops:
            if isinstance(op, CustomCall) and op.call_target_name in _JAX_TARGETS:
                config = {"index": op.config["index"], "program": self._number}
                if has_ranks and _is_for_one_device(op):
                    config["once"] = 1
                entries = {key: INT.encode(number) for key, number in config.items()}
                op.properties["call_target_name"] = StringAttr(_TARGET)
                op.properties["api_version"] = INT.encode(4)
                op.properties["backend_config"] = DictionaryAttr(entries)
                op.attributes.pop("mhlo.backend_config", None)


def _is_for_one_device(op: CustomCall) -> bool:
    """Outside a `shard_map`, JAX gives a callback a maximal sharding, which names one device."""
    return "maximal" in str(op.attributes.get("sdy.sharding"))


_numbers = count()
_alive = WeakValueDictionary[int, Callbacks]()


def _call_back(*operands: Array, index: int, program: int, once: int = 0) -> Any:
    call = partial(_alive[program].functions[index], *operands)
    return peers.from_first_rank(f"callback {index}", call) if once else call()


register_custom_call(_TARGET, _call_back)
