"""This engine runs XLA's CPU backend, as JAX ships it."""

from collections.abc import Sequence
from importlib import import_module

import numpy as np

from refc.conformance.processes import Failure
from refc.elements import Array, describe


def run(text: str, arguments: Sequence[Array]) -> list[Array]:
    jax, backend = import_module("jax"), import_module("jax.extend.backend")
    client = backend.get_backend("cpu")
    # With default options in place of JAX's own, `minimum` drops NaN.
    options = backend.get_compile_options(num_replicas=1, num_partitions=1)
    device = client.devices()[0]
    try:
        program = _with_static_shapes(text, arguments) if "?x" in text else text
        with jax.enable_x64():
            executable = client.compile_and_load(program, [device], options)
            placed = [jax.device_put(x, device) for x in arguments]
            return list(map(np.array, executable.execute(placed)))
    except (RuntimeError, ValueError, import_module("jaxlib.mlir.ir").MLIRError) as error:
        raise Failure(" ".join(str(error).split())[:400]) from None


def _with_static_shapes(text: str, arguments: Sequence[Array]) -> bytes:
    """Refines all shapes from those of the arguments, since XLA needs static ones."""
    mlir, ir = import_module("jax._src.interpreters.mlir"), import_module("jaxlib.mlir.ir")
    import_module("jaxlib.mlir.dialects.stablehlo").register_stablehlo_passes()
    types = ",".join(f"tensor<{describe(x.shape, x.dtype)}>" for x in arguments)
    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        pipeline = f"builtin.module(stablehlo-refine-arguments{{types='{types}'}})"
        import_module("jaxlib.mlir.passmanager").PassManager.parse(pipeline).run(module.operation)
        return bytes(mlir.module_to_bytecode(mlir.refine_polymorphic_shapes(module)))
