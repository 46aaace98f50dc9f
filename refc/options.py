"""The names of targets and devices, and the compiler's flags. It imports nothing heavy."""

import argparse
from collections.abc import Mapping
from typing import NoReturn

from refc.errors import CompileError, Error

TARGETS = {"cpu": ("llvm-cpu", "dylib-llvm-aot"), "reference": ("vmvx",)}  # with their other names
DEVICES = {"cpu": ("local-task", "local-sync", "dylib", *TARGETS["cpu"]), "reference": ("vmvx",)}
PHASES = ("input", "linalg", "flow", "stream", "kernel")
# A program's own contents say what it is, so these all mean the same. Some are IREE's names.
INPUT_TYPES = (
    *("auto", "none", "stablehlo", "mhlo", "vhlo", "chlo", "xla", "linalg"),
    *("stablehlo_xla", "mhlo_legacy", "xla_legacy"),
)
_OTHER_INPUT_TYPES = ("tosa", "torch", "tm_tensor", "onnx")


def canonical(
    name: str, known: Mapping[str, tuple[str, ...]], what: str, error: type[Error]
) -> str:
    for main_name, other_names in known.items():
        if name == main_name or name in other_names:
            return main_name
    raise error(f"unknown {what} '{name}'; choose from {', '.join(known)}")


def check_input_type(name: str) -> None:
    if name in _OTHER_INPUT_TYPES:
        raise CompileError(f"the input type '{name}' is not supported; export as StableHLO")
    if name not in INPUT_TYPES:
        raise CompileError(f"unknown input type '{name}'; choose from {', '.join(INPUT_TYPES)}")


def add_printing_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag(
        "--mlir-print-ir-after-all",
        action="store_true",
        help="print the IR to stderr after each pass",
    )
    flag("--mlir-print-op-generic", action="store_true", help="print IR in MLIR's generic syntax")
    flag("--mlir-print-debuginfo", action="store_true", help="print IR with source locations")


def add_compiler_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag(
        "--target-cpu",
        default="host",
        choices=("host", "avx512", "avx2", "neon"),
        help="the instruction set of the cpu target (default: the host's best)",
    )
    flag("--dump-kernels", metavar="FOLDER", help="write each generated kernel there, as Python")
    add_printing_flags(parser)


def add_phase_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--compile-to", choices=PHASES, help="stop after this phase, and give its IR"
    )


class _LibraryParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CompileError(f"in extra_args: {message}")


def parse_extra_args(extra_args: list[str]) -> argparse.Namespace:
    parser = _LibraryParser(add_help=False, allow_abbrev=False)
    add_compiler_flags(parser)
    add_phase_flag(parser)
    return parser.parse_args(extra_args)
