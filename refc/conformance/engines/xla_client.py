"""Compiles and runs StableHLO on XLA's CPU backend, as JAX would. It needs only JAX."""

import re
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import jax
import numpy as np
from jax._src.interpreters import mlir
from jax.extend import backend
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import stablehlo

# XLA takes no dynamic size, and no op that has its sizes as operands, even if they are constant.
_NEEDS_REFINING = re.compile(
    r"[?*]x|real_dynamic|dynamic_(?!slice|update)|shape_assertion|\bshape\."
)


def compiled(text: str, arguments: Sequence[Any]) -> Any:
    client: Any = backend.get_backend("cpu")
    # With default options in place of JAX's own, `minimum` drops NaN.
    options = backend.get_compile_options(num_replicas=1, num_partitions=1)
    if "lapack_" in text:  # JAX loads LAPACK as it lowers such a call, which it does not do here.
        import_module("jax._src.lax.linalg")
        import_module("jaxlib.lapack").prepare_lapack_call("getrf_ffi", np.dtype("float32"))
    program = refined(text, arguments) if _NEEDS_REFINING.search(text) else text
    with jax.enable_x64():
        return client.compile_and_load(program, client.devices()[:1], options)


def refined(text: str, arguments: Sequence[Any]) -> bytes:
    """Makes all shapes static, from those of the arguments."""
    stablehlo.register_stablehlo_passes()
    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        if arguments:
            types = (
                ir.RankedTensorType.get(x.shape, mlir.dtype_to_ir_type(x.dtype)) for x in arguments
            )
            stated = ",".join(map(str, types))
            pipeline = f"builtin.module(stablehlo-refine-arguments{{types='{stated}'}})"
            passmanager.PassManager.parse(pipeline).run(module.operation)
        return bytes(mlir.module_to_bytecode(mlir.refine_polymorphic_shapes(module)))


def results(executable: Any, arguments: Sequence[Any]) -> list[Any]:
    with jax.enable_x64():
        placed = [jax.device_put(x, jax.devices("cpu")[0]) for x in arguments]
        return list(map(np.array, executable.execute(placed)))
