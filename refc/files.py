"""Writing a file whole or not at all."""

import os
import uuid
from pathlib import Path


def write_atomically(path: Path, contents: bytes) -> None:
    if path.exists() and not path.is_file():  # such as /dev/null, which must not be replaced
        path.write_bytes(contents)
        return
    target = Path(os.path.realpath(path))  # `resolve` may raise for a loop of links
    temporary = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        temporary.write_bytes(contents)
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)
