"""The FlatBuffer that `jax.export.Exported.serialize()` writes around a portable artifact."""

import struct

from refc.dialects.reading.bytecode.tables import MAGIC

_MODULE_FIELD = 30  # where `mlir_module_serialized` is in the root's table of field offsets


def unwrap_exported(data: bytes) -> bytes | None:
    """The artifact, if `data` is such a buffer. It has no mark of its own to tell it by."""

    def at(format: str, position: int) -> int:
        return int(struct.unpack_from(format, data, position)[0])

    try:
        root = at("<I", 0)
        field = root + at("<H", root - at("<i", root) + _MODULE_FIELD)
        vector = field + at("<I", field)
        start, size = vector + 4, at("<I", vector)
    except struct.error:
        return None
    return data[start : start + size] if data.startswith(MAGIC, start) else None
