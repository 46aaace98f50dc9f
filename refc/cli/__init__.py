"""This is the `refc` command.

A subcommand is a line of `SUBCOMMANDS`, and a module of that name with `add_arguments` and `run`.
Its `spellings()`, if it has one, gives a table of the flags of IREE's that it also takes.
"""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from refc import __version__
from refc.errors import CompileWarning, Error
from refc.files import all_or_none
from refc.host import launcher
from refc.options.parsing import Parser

_EXIT_ON_SIGINT, _EXIT_ON_SIGPIPE = 130, 141  # A shell reports 128 plus the signal's number.

SUBCOMMANDS = {
    "compile": "compile a program to an artifact",
    "run": "run a program or an artifact, and print its results",
    "opt": "run named passes on a program, and print its IR",
    "check": "run the conformance suite, or test files, on a target or an engine",
    "diff": "find the first op on which engines differ",
    "reduce": "shrink a program on which an engine goes wrong",
    "fuzz": "compare engines on random programs",
    "bench": "time a program or an artifact",
    "tune": "search for faster schedules, and write a tuning file",
    "explore": "write a page that shows each step of a compile",
    "devices": "list the targets and devices of this machine",
}


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with all_or_none(), warnings.catch_warnings():
            arguments = _parse(list(sys.argv[1:] if argv is None else argv))
            warnings.showwarning = _show_warning
            status: int | None = arguments.run(arguments)
        sys.stdout.flush()
    # The reader has gone, as `head` does. Unless stdout is redirected, Python complains at exit.
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_ON_SIGPIPE
    except (Error, OSError, MemoryError) as error:
        print(_report(error), file=sys.stderr)
        launcher.note_failure()
        return 1
    except KeyboardInterrupt:
        return _EXIT_ON_SIGINT
    return status or 0


def _parse(argv: list[str]) -> argparse.Namespace:
    if not argv or argv[0] not in SUBCOMMANDS:
        _overview().parse_args(argv[:1])  # This prints the overview or an error, and exits.
    name, *words = argv

    def fail(message: str) -> SystemExit:
        print(f"refc {name}: error: {message}", file=sys.stderr)
        return SystemExit(2)

    parser = Parser(fail, prog=f"refc {name}", description=f"{SUBCOMMANDS[name].capitalize()}.")
    # Only this one module is imported, so that `--help` is quick.
    module = import_module(f"refc.cli.{name}")
    module.add_arguments(parser)
    parser.set_defaults(run=module.run)
    return parser.parse(words, module.spellings() if hasattr(module, "spellings") else {})


def _overview() -> argparse.ArgumentParser:
    description = "An ML compiler and runtime in pure Python."
    parser = argparse.ArgumentParser(prog="refc", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"refc {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in SUBCOMMANDS.items():
        subparsers.add_parser(name, help=summary)
    return parser


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    own = message if isinstance(message, CompileWarning) else CompileWarning(str(message))
    print(f"{own.location or 'refc'}: warning: {own.message}", file=sys.stderr)


def _report(error: Exception) -> str:
    if isinstance(error, Error):
        return f"{error.location or 'refc'}: error: {error.message}"
    if isinstance(error, OSError):
        return f"{error.filename or 'refc'}: error: {error.strerror or error}"
    return f"refc: error: out of memory: {error}"
