"""This module unwraps the portable artifact in the bytes of `jax.export.Exported.serialize()`."""

import struct

from refc.lowering.read.bytecode.tables import MAGIC
from refc.lowering.read.flatbuffer import Table

_MODULE_FIELD = 13  # This is the field `mlir_module_serialized`.


def unwrap_exported(data: bytes) -> bytes | None:
    """Returns the artifact if `data` is such a buffer, which has no magic number of its own."""
    try:
        module = Table(data).items(_MODULE_FIELD, size=1)
    except struct.error:
        return None
    return data[module.start : module.stop] if data.startswith(MAGIC, module.start) else None
