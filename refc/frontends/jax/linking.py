"""Gives the StableHLO that JAX has lowered the meaning that XLA gives it.

A custom call names one of JAX's callbacks by its index in a list. Here each such call gets a target
of refc's, and the number of the list that it means:

    custom_call @xla_ffi_python_cpu_callback(%x) {index = 0}
        ->    custom_call @jax.callback(%x) {index = 0, program = 7}
"""

from xdsl.dialects.builtin import DictionaryAttr, ModuleOp, StringAttr

from refc.dialects.core.kinds import FLAG, INT
from refc.dialects.core.op import walk
from refc.dialects.sharding import sdy
from refc.dialects.stablehlo import CustomCall, Scatter
from refc.frontends.jax.callbacks import TARGET

_JAX_TARGETS = ("xla_ffi_python_cpu_callback", "xla_ffi_partitioned_python_cpu_callback")


def link(module: ModuleOp, callbacks: int) -> None:
    """Makes the module call the callbacks of that number, and scatter as XLA does."""
    ops = walk(module)
    has_ranks = any(isinstance(op, sdy.ManualComputation) for op in ops)
    for op in ops:
        # XLA drops the whole of a window that lies partly out of bounds, and JAX relies on that.
        if isinstance(op, Scatter):
            op.properties["refc.drops_windows"] = FLAG.encode(True)
        if isinstance(op, CustomCall) and op.call_target_name in _JAX_TARGETS:
            config = {"index": op.config["index"], "program": callbacks}
            if has_ranks and _is_for_one_device(op):
                config["once"] = 1
            entries = {key: INT.encode(number) for key, number in config.items()}
            op.properties["call_target_name"] = StringAttr(TARGET)
            op.properties["api_version"] = INT.encode(4)
            op.properties["backend_config"] = DictionaryAttr(entries)
            op.attributes.pop("mhlo.backend_config", None)


def _is_for_one_device(op: CustomCall) -> bool:
    """Outside a `shard_map`, JAX gives a callback a maximal sharding, which names one device."""
    return "maximal" in str(op.attributes.get("sdy.sharding"))
