"""The `refc` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from refc import __version__
from refc.errors import Error
from refc.host import launcher

SUBCOMMANDS = {
    "compile": "compile a program to an artifact",
    "run": "run a program or an artifact, and print its results",
    "opt": "run named passes on a program, and print its IR",
    "check": "run test files on a target",
    "bench": "time a program or an artifact",
    "devices": "list the targets and devices of this machine",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(list(sys.argv[1:] if argv is None else argv))
    try:
        status: int | None = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Error, OSError, MemoryError) as error:
        print(_report(error), file=sys.stderr)
        launcher.note_failure()
        return 1
    except KeyboardInterrupt:
        return 130
    return status or 0


def _parse(argv: list[str]) -> argparse.Namespace:
    description = "An ML compiler and runtime in pure Python."
    parser = argparse.ArgumentParser(prog="refc", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"refc {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False
        )
        if argv[:1] == [name]:  # the others are not imported, so that `--help` is quick
            module = import_module(f"refc.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser.parse_args(argv)


def _report(error: Exception) -> str:
    if isinstance(error, Error):
        return f"{error.location or 'refc'}: error: {error.message}"
    if isinstance(error, OSError):
        return f"{error.filename or 'refc'}: error: {error.strerror}"
    return f"refc: error: out of memory: {error}"
