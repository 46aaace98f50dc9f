"""A static library's C header: its interface, its functions, and the driver behind them."""

import re
import zlib
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files

from refc.abi import commands, thread_pool
from refc.abi.signatures import Signature
from refc.compiler.library.tables import MOST_DIMENSIONS, REQUEST_KINDS
from refc.runtime.artifact import ALIGNMENT

_FROM_ABI = {
    commands: ("POSITION", "ARGUMENTS", "FINISHED", "PAUSED", "OVERFLOWED"),
    thread_pool: ("THREADS", "IS_IN_USE", "YIELD", "QUEUES", "LINE"),
}
_HEADER = """\
/* {prefix}, compiled by refc for {target}. It is C99, and C++ too. */

#ifndef REFC_HEADER_{prefix}
#define REFC_HEADER_{prefix}

#ifndef REFC_VERSION
#define REFC_VERSION {version}
#include <stddef.h>
#include <stdint.h>

{interface}\
#elif REFC_VERSION != {version}
#error "headers from different versions of refc cannot share a source file"
#endif

#ifdef __cplusplus
extern "C" {{
#endif
extern const struct refc_program {prefix}_program;
extern const struct refc_code {prefix}_code;
#ifdef __cplusplus
}}
#endif

/* Gives the globals their first values. `host` may be NULL. */
static inline refc_status {prefix}_open(refc_model *model, const refc_host *host) {{
  return refc_open(model, host, &{prefix}_program, &{prefix}_code);
}}

{functions}
/* All that follows is private. */

#ifndef REFC_DRIVER
#define REFC_DRIVER

{driver}
#endif
#endif
"""
_FUNCTION = """\
/* {comment} */
static inline refc_status {identifier}(refc_model *model, const refc_tensor *inputs,
{indent}refc_tensor *outputs) {{
  return refc_call(model, "{name}", inputs, {inputs}, outputs, {outputs});
}}
"""


@cache
def _shared_parts() -> tuple[str, str]:
    """Returns the interface and the driver, which are the same in every header."""
    interface, *driver = (
        files(__package__).joinpath(f"{part}.h").read_text("utf-8")
        for part in ("interface", "tables", "processor", "driver")
    )
    numbers = {name: getattr(home, name) for home, names in _FROM_ABI.items() for name in names}
    numbers["ALIGNMENT"] = ALIGNMENT
    numbers |= {f"ASK_{kind.upper()}": number for number, kind in enumerate(REQUEST_KINDS)}
    lines = "".join(f"  REFC_{name} = {number},\n" for name, number in numbers.items())
    interface = f"#define REFC_MOST_DIMENSIONS {MOST_DIMENSIONS}\n\n{interface}"
    return interface, "\n".join([f"enum {{\n{lines}}};\n", *driver])


def version() -> int:
    """Returns a digest of the driver, which refuses an object that was made for another."""
    return zlib.crc32("".join(_shared_parts()).encode())


def prefix_for(stem: str) -> str:
    """Returns the prefix of a library's C names, given the stem of its file's name."""
    prefix = _identifier(stem)
    return prefix if re.match("(?!refc(_|$))[a-z]", prefix, re.I) else f"model_{prefix}"


def header_text(prefix: str, target: str, signatures: Mapping[str, Signature]) -> str:
    interface, driver = _shared_parts()
    functions = "\n".join(_functions(prefix, signatures))
    parts = {"interface": interface, "functions": functions, "driver": driver}
    return _HEADER.format(prefix=prefix, target=target, version=version(), **parts)


def _functions(prefix: str, signatures: Mapping[str, Signature]) -> Iterator[str]:
    taken = {f"{prefix}_{name}" for name in ("open", "program", "code")}
    # A name that is an identifier already has the first claim to it.
    for name in sorted(signatures, key=lambda name: name != _identifier(name)):
        if (signature := signatures[name]).is_initializer:
            continue
        identifier = f"{prefix}_{_identifier(name)}"
        while identifier in taken:
            identifier += "_"
        taken.add(identifier)
        sides = {"inputs": signature.arguments, "outputs": signature.results}
        lines = [f"{side}[{n}]: {x}" for side in sides for n, x in enumerate(sides[side])]
        yield _FUNCTION.format(
            comment="\n   ".join([f"@{_escaped(name)}", *lines]),
            identifier=identifier,
            indent=" " * len(f"static inline refc_status {identifier}("),
            name=_escaped(name),
            **{side: len(tensors) for side, tensors in sides.items()},
        )


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def _escaped(name: str) -> str:
    """Escapes a name so that it is safe both in a C string and in a comment."""
    encoded = name.encode(errors="backslashreplace")
    return re.sub(rb"[^\w.-]", lambda found: b"\\%03o" % found[0][0], encoded).decode()
