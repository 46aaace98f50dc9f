"""Compiled code on disk, by the digest of all that it depends on."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from refc.files import write_atomically


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """An entry starts with a checksum. A missing, damaged or unwritable one is only slower."""
    folder = Path(os.environ.get("REFC_CACHE_DIR") or user_cache_path("refc"))
    with suppress(OSError):
        entry = (folder / key).read_bytes()
        if hashlib.sha256(entry[32:]).digest() == entry[:32]:
            return entry[32:]
    code = build()
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(folder / key, hashlib.sha256(code).digest() + code)
    return code
