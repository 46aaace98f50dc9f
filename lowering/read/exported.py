"""The FlatBuffer that `jax.export.Exported.serialize()` writes around a portable artifact."""

import struct

from refc.lowering.read.bytecode.tables import MAGIC
from refc.lowering.read.flatbuffer import Table

_MODULE_FIELD = 13  # `mlir_module_serialized`


def unwrap_exported(data: bytes) -> bytes | None:
    """The artifact, if `data` is such a buffer. It has no mark of its own to tell it by."""
    try:
        module = Table(data).items(_MODULE_FIELD, size=1)
    except struct.error:
        return None
    return data[module.start : module.stop] if data.startswith(MAGIC, module.start) else None
