"""This package caches whole artifacts, so that a second process need not even import the compiler.

A caller names its program by a digest, and passes a function that compiles it. `keys` adds all else
that shapes the artifact. An entry of `refc.cache` then holds the artifact, less the weights that
lie in the program's own files (`weights`), and the warnings that the compile gave.
"""

import json
import zlib
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from refc import cache
from refc.artifact_cache import keys
from refc.artifact_cache.weights import Contents, Sources, restored
from refc.collector import collecting_seldom
from refc.errors import recording_warnings, warn
from refc.options.files import declare_files

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

T = TypeVar("T")
# A larger entry would hold weights that could not be found in the program's files.
_MOST_ENTRY_BYTES = 8 << 20


@collecting_seldom()
def cached_artifact(
    program: str | None,
    targets: Sequence[str],
    flags: Namespace,
    compile: Callable[[], bytes],
    *,
    sources: Sources | None = None,
    may_keep: Callable[[], bool] = lambda: True,
) -> bytes:
    """Returns what `compile` gives, or gave earlier. `program` is a digest, or None for no cache.

    `sources` hold the program's weights. After a compile, `may_keep` tells whether the artifact and
    the warnings are all that came of it.
    """
    key = keys.for_artifact(program, targets, flags) if program else None
    if key is None:
        return compile()
    sources = sources or Sources()
    if entry := cache.lookup(key):
        text, _, rest = zlib.decompress(entry).partition(b"\n")
        header = json.loads(text)
        if artifact := restored(rest, header["weights"], sources):
            declare_files(flags)
            for message, location in header["warnings"]:
                warn(message, location)
            return artifact
    with recording_warnings() as warnings, sources.recording():
        artifact = compile()
    # The tuning file, or refc's own code, may have been edited meanwhile.
    if may_keep() and program and keys.for_artifact(program, targets, flags) == key:
        parts, weights = sources.cut_from(artifact)
        if weights is not None and sum(map(len, parts)) <= _MOST_ENTRY_BYTES:
            text = json.dumps({"warnings": warnings, "weights": weights}).encode()
            cache.store(key, zlib.compress(b"".join([text, b"\n", *parts]), 1))
    return artifact


def cached_program(
    contents: Callable[[], Contents],
    read: Callable[[Contents], "ModuleOp"],
    reader: str,
    targets: Sequence[str],
    flags: Namespace,
) -> bytes:
    """Compiles a program's text or bytes. `reader` names all else that `read` depends on.

    `contents` is a function, so that a large program can be freed once it is read.
    """
    sources = Sources(contents())

    def compile() -> bytes:
        from refc.compiler import compile_module  # A warm start needs no compiler.
        from refc.dialects.core.attributes import DenseAttr
        from refc.dialects.core.op import walk

        module = read(sources.program)
        held = (x for op in walk(module) for x in op.properties.values())
        sources.locate(x.data[0] for x in held if isinstance(x, DenseAttr))
        return compile_module(module, targets, flags)

    is_cached = keys.for_artifact(reader, targets, flags) is not None
    program = cache.digest(ascii(reader), keys.digest_of(sources.program)) if is_cached else None
    return cached_artifact(program, targets, flags, compile, sources=sources)


@collecting_seldom()
def cached_answer(
    question: str | None, answer: Callable[[], T], may_keep: Callable[[], bool] = lambda: True
) -> T:
    """Caches what a front end asks the compiler before it has a program. JSON must hold it."""
    if (key := keys.for_answer(question) if question else None) is None:
        return answer()
    found: Any
    if entry := cache.lookup(key):
        found = json.loads(entry)
    else:
        found = answer()
        if may_keep() and question and keys.for_answer(question) == key:
            cache.store(key, json.dumps(found).encode())
    return found  # type: ignore[no-any-return]
