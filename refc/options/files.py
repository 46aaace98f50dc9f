"""Declares the files that the compiler's flags name."""

import os
from argparse import Namespace

from refc.files import claim, note_read


def scope_and_path(flag: str) -> tuple[str, str]:
    """Splits `[scope=]file`. The name of a file that exists may hold a `=`."""
    scope, equals, path = flag.partition("=")
    return (scope, path) if equals and not os.path.exists(flag) else ("", flag)


def declare_files(flags: Namespace, *outputs: tuple[str, str | os.PathLike[str]]) -> None:
    """Declares the files to read and write before the work, so that a clash costs no compile.

    Each of the further `outputs` says what it is, and where it goes.
    """
    exported = flags.export_parameters and scope_and_path(flags.export_parameters)[1]
    if flags.tuning:
        note_read(flags.tuning, "tuning file")
    for _, path in map(scope_and_path, vars(flags).get("parameters") or ()):
        # A command may read the parameters that it has just exported.
        if path != exported or os.path.exists(path):
            note_read(path, "parameters")
    for what, output in outputs:
        claim(output, what)
    if exported:
        claim(exported, "exported parameters")
    if flags.static_library:
        claim(flags.static_library, "static library")
        claim(os.path.splitext(flags.static_library)[0] + ".h", "header")
