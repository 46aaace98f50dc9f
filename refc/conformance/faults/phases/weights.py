"""Lends a program's weights to dumps that were printed without them.

Weights are nearly all of a model's text, and every dump repeats them. Those that are a
`dense_resource` keep their names through IREE's passes, so a dump can leave their bytes out.
"""

import re

from xdsl.dialects.builtin import ModuleOp

from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.blobs import MARK, MIN_DIGITS
from refc.dialects.core.op import walk

WITHOUT_WEIGHTS = f"--mlir-elide-resource-strings-if-larger={MIN_DIGITS}"
_USED = re.compile(rb'dense_resource<"?([^<>"]+)')
_DEFINED = re.compile(rb'\n *"?([^\s"]+)"?: "0x')
_SECTION = b"dialect_resources"


class Weights:
    def __init__(self, module: ModuleOp) -> None:
        values = (x for op in walk(module) for x in op.properties.values())
        self._named = {
            x.resource.encode(): x for x in values if isinstance(x, DenseAttr) and x.resource
        }

    def has_all_of(self, contents: bytes) -> bool:
        return self._named.keys() >= set(_USED.findall(contents))

    def lent_to(self, contents: bytes) -> tuple[bytes, list[bytes]]:
        """Returns the dump with a mark for each weight that it lacks, and the blobs for `parse`."""
        section = contents.rfind(_SECTION)
        defined = set(_DEFINED.findall(contents, section)) if section >= 0 else set()
        missing = sorted(self._named.keys() & set(_USED.findall(contents)) - defined)
        if not missing:
            return contents, []
        entries = (b'"%b": "0x00000000%b%d"' % (x, MARK.encode(), n) for n, x in enumerate(missing))
        added = b"\n{-# %b\n%b\n#-}" % (_SECTION * (section < 0), b",\n".join(entries))
        weights = (self._named[name] for name in missing)
        return contents + added, [x.array.tobytes() if x.is_splat else x.data[0] for x in weights]
