"""This module reads FlatBuffers by the numbers of their fields. Damage raises `struct.error`.

TFLite models are FlatBuffers, and so are the bytes of `jax.export.Exported.serialize()`.
"""

import struct

from refc.lowering.read.bytecode.tables import MAGIC


class Table:
    """Reads one table, by default the root. A field that is absent reads as 0, or as empty."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data = data
        self._start = pointer + self._at("<I", pointer)

    def _at(self, format: str, position: int) -> int:
        return int(struct.unpack_from(format, self._data, position)[0])

    def _position(self, field: int) -> int:
        offsets, entry = self._start - self._at("<i", self._start), 4 + 2 * field
        offset = self._at("<H", offsets + entry) if entry < self._at("<H", offsets) else 0
        return offset and self._start + offset

    def items(self, field: int, size: int = 4) -> range:
        """Returns the positions of the items of a vector, each of which takes `size` bytes."""
        if not (pointer := self._position(field)):
            return range(0)
        vector = pointer + self._at("<I", pointer)
        return range(vector + 4, vector + 4 + size * self._at("<I", vector), size)

    def number(self, field: int, format: str) -> int:
        return self._at(format, position) if (position := self._position(field)) else 0

    def numbers(self, field: int) -> list[int]:
        return [self._at("<i", item) for item in self.items(field)]

    def tables(self, field: int) -> list["Table"]:
        return [Table(self._data, item) for item in self.items(field)]


_MODULE_FIELD = 13  # This is the field `mlir_module_serialized`.


def unwrap_exported(data: bytes) -> bytes | None:
    """Returns the portable artifact if `data` is JAX's `Exported`, which has no magic number."""
    try:
        module = Table(data).items(_MODULE_FIELD, size=1)
    except struct.error:
        return None
    return data[module.start : module.stop] if data.startswith(MAGIC, module.start) else None
