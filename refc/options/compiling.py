"""Defines the compiler's flags, for the command line and for `extra_args`."""

import argparse
from typing import NoReturn

from refc.errors import CompileError
from refc.options.parsing import NAME_LIST, Parser, size
from refc.options.targets import TARGET_NAMES

PHASES = ("input", "linalg", "flow", "stream", "kernel")
# A program's own contents say what it is, so these all mean the same. Some are IREE's names.
INPUT_TYPES = (
    *("auto", "none", "stablehlo", "mhlo", "vhlo", "chlo", "xla", "linalg", "tosa", "tflite"),
    *("stablehlo_xla", "mhlo_legacy", "xla_legacy", "tm_tensor", "torch"),
)


def check_input_type(name: str) -> None:
    if name == "onnx":
        advice = "export as linalg, StableHLO or TOSA"
        raise CompileError(f"the input type '{name}' is not supported; {advice}")
    if name not in INPUT_TYPES:
        raise CompileError(f"unknown input type '{name}'; choose from {', '.join(INPUT_TYPES)}")


def add_printing_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group("looking inside").add_argument
    for when in ("before", "after"):
        flag(
            f"--mlir-print-ir-{when}",
            **NAME_LIST,
            metavar="PASS,...",
            help=f"print the IR to stderr {when} these passes",
        )
        flag(f"--mlir-print-ir-{when}-all", action="store_true", help=f"or {when} each pass")
    flag("--mlir-print-ir-after-failure", action="store_true", help="or when a pass fails")
    flag("--mlir-print-op-generic", action="store_true", help="print IR in MLIR's generic syntax")
    flag("--mlir-print-debuginfo", action="store_true", help="print IR with source locations")
    flag("--mlir-timing", action="store_true", help="print the time of each pass to stderr")


def add_compiler_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of every command that compiles."""
    flag = parser.add_argument_group("compiling").add_argument
    flag(
        "--input-type",
        default="auto",
        metavar="NAME",
        help="the program's dialect, which is only checked for being one that refc reads",
    )
    flag(
        "--target-triple",
        metavar="TRIPLE",
        help="the system that the cpu target is for, such as arm64-apple-darwin (default: this)",
    )
    flag(
        "--target-cpu",
        metavar="NAME",
        help="host (default), generic, avx512, avx2, sse2, neon, or LLVM's name, such as znver4",
    )
    flag(
        "--target-cpu-features",
        metavar="LIST",
        help="host, or changes to that processor, such as +avx2,+fma",
    )
    for wide, narrow in (("i64", "i32"), ("f64", "f32")):
        help = f"compute, take and give {narrow} wherever the program has {wide}"
        flag(f"--demote-{wide}-to-{narrow}", action="store_true", help=help)
    flag(
        "--const-eval-budget",
        type=int,
        metavar="BYTES",
        help="what constant evaluation may compute while compiling; the rest runs at load",
    )
    flag(
        "--export-parameters",
        metavar="[SCOPE=]FILE",
        help="move the weights to this safetensors file, to be given at load",
    )
    flag(
        "--export-parameters-minimum-size",
        type=size,
        metavar="BYTES",
        help="move only the weights of at least this size",
    )
    flag("--tuning", metavar="FILE", help="take schedules from this file, which `refc tune` makes")
    flag(
        "--disable",
        **NAME_LIST,
        metavar="NAME,...",
        help="switch these optimisations off; an unknown name gets a list of all",
    )
    flag("--dump-kernels", metavar="FOLDER", help="write each generated kernel there")
    add_printing_flags(parser)
    parser.set_defaults(compile_to=None, static_library=None)


def add_product_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that choose what `refc compile` and `compile_str` make."""
    flag = parser.add_argument
    flag(
        "--target",
        action="append",
        metavar="NAME",
        help=f"{TARGET_NAMES} (default: cpu); repeat it for several",
    )
    flag("--compile-to", choices=PHASES, help="stop after this phase, and give its IR")
    flag(
        "--static-library",
        metavar="FILE",
        help="also write the cpu target as an object file for a C program, and a header beside it",
    )
    flag(
        "--parameters",
        action="append",
        metavar="[SCOPE=]FILE",
        help="a safetensors file of named parameters, for the static library to hold",
    )


def extra_args_parser() -> Parser:
    def fail(message: str) -> NoReturn:
        raise CompileError(f"in extra_args: {message}")

    parser = Parser(fail, add_help=False)
    add_product_flags(parser)
    add_compiler_flags(parser)
    return parser
