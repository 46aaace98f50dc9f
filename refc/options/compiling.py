"""Defines the compiler's flags, for the command line and for `extra_args`."""

import argparse

from refc.errors import CompileError
from refc.options.parsing import NAME_LIST, Parser, flags_of, size
from refc.options.targets import TARGET_NAMES

PHASES = ("input", "linalg", "flow", "stream", "kernel")
# A program's own contents say what it is, so these all mean the same. Some are IREE's names.
INPUT_TYPES = (
    *("auto", "none", "stablehlo", "mhlo", "vhlo", "chlo", "xla", "linalg", "tosa", "tflite"),
    *("stablehlo_xla", "mhlo_legacy", "xla_legacy", "tm_tensor", "torch", "onnx"),
)


def check_input_type(name: str) -> None:
    if name not in INPUT_TYPES:
        raise CompileError(f"unknown input type '{name}'; choose from {', '.join(INPUT_TYPES)}")


def add_printing_flags(parser: argparse.ArgumentParser) -> None:
    flag = flags_of(parser.add_argument_group("looking inside"))
    for when in ("before", "after"):
        help = f"print the IR to stderr {when} these passes"
        flag(f"--mlir-print-ir-{when} PASS,...", help, **NAME_LIST)
        flag(f"--mlir-print-ir-{when}-all", f"or {when} each pass")
    flag("--mlir-print-ir-after-failure", "or when a pass fails")
    flag("--mlir-print-op-generic", "print IR in MLIR's generic syntax")
    flag("--mlir-print-debuginfo", "print IR with source locations")
    flag("--mlir-timing", "print the time of each pass to stderr")


def add_compiler_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of every command that compiles."""
    flag = flags_of(parser.add_argument_group("compiling"))
    flag(
        "--input-type NAME",
        "the program's dialect, which is only checked for being one that refc reads",
        default="auto",
    )
    flag(
        "--target-triple TRIPLE",
        "the system that the cpu target is for, such as arm64-apple-darwin (default: this)",
    )
    flag(
        "--target-cpu NAME",
        "host (default), generic, avx512, avx2, sse2, neon, or LLVM's name, such as znver4",
    )
    flag("--target-cpu-features LIST", "host, or changes to that processor, such as +avx2,+fma")
    for wide, narrow in (("i64", "i32"), ("f64", "f32")):
        help = f"compute, take and give {narrow} wherever the program has {wide}"
        flag(f"--demote-{wide}-to-{narrow}", help)
    flag("--round-activations", "let a product with narrow weights round its factors to bf16")
    flag(
        "--const-eval-budget BYTES",
        "what constant evaluation may compute while compiling; the rest runs at load",
        type=int,
    )
    flag(
        "--export-parameters [SCOPE=]FILE",
        "move the weights to this safetensors file, to be given at load",
    )
    flag(
        "--export-parameters-minimum-size BYTES",
        "move only the weights of at least this size",
        type=size,
    )
    flag("--tuning FILE", "take schedules from this file, which `refc tune` makes")
    flag(
        "--disable NAME,...",
        "switch these optimisations off; an unknown name gets a list of all",
        **NAME_LIST,
    )
    flag("--dump-kernels FOLDER", "write each generated kernel there")
    add_printing_flags(parser)
    parser.set_defaults(compile_to=None, static_library=None)


def add_product_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that choose what `refc compile` and `compile_str` make."""
    flag = flags_of(parser)
    flag("--target NAME", f"{TARGET_NAMES} (default: cpu); repeat it for several", action="append")
    flag("--compile-to", "stop after this phase, and give its IR", choices=PHASES)
    help = "also write the cpu target as an object file for a C program, and a header beside it"
    flag("--static-library FILE", help)
    help = "a safetensors file of named parameters, for the static library to hold"
    flag("--parameters [SCOPE=]FILE", help, action="append")


def extra_args_parser() -> Parser:
    parser = Parser(lambda message: CompileError(f"in extra_args: {message}"), add_help=False)
    add_product_flags(parser)
    add_compiler_flags(parser)
    return parser
