"""The compiler's entry points: a program in, an artifact out."""

import os
import sys
from argparse import Namespace
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.cpu.target import CpuProgram
from refc.codegen.gpu.target import GpuProgram
from refc.dialects import hal
from refc.dialects.core.kinds import INT
from refc.dialects.core.types import TensorType
from refc.dialects.func import Func, entry_points
from refc.dialects.globals import IS_INITIALIZER, Global, given, globals_of, taken
from refc.dialects.stablehlo.tuples import leaf_types
from refc.dialects.text import read, to_text
from refc.elements import NAMES
from refc.errors import CompileError
from refc.files import write_atomically
from refc.lowering.input.assign_ranks import ranks_of
from refc.lowering.input.demote import FLOATS, INTEGERS, demote
from refc.lowering.input.evaluate_constants import BUDGET
from refc.lowering.pipeline import (
    PHASES,
    Pass,
    as_interpreted,
    prepare_to_interpret,
    remaining,
    run_passes,
)
from refc.options import TARGETS, canonical, check_input_type, parse_extra_args
from refc.progress import Progress
from refc.runtime.artifact import ArtifactWriter


def compile_str(
    text: str | bytes,
    target_backends: Sequence[str] = ("cpu",),
    input_type: str = "auto",
    extra_args: Sequence[str] = (),
) -> bytes:
    """Compiles MLIR text, MLIR bytecode or a portable artifact to an artifact for `refc.load`.

    `extra_args` are flags of `refc compile`. With `--compile-to`, the result is IR as UTF-8.
    """
    return _compile(text, "<string>", target_backends, input_type, extra_args)


def compile_file(
    path: str | os.PathLike[str],
    target_backends: Sequence[str] = ("cpu",),
    input_type: str = "auto",
    extra_args: Sequence[str] = (),
) -> bytes:
    """As `compile_str`, for the program in a file."""
    try:
        contents = Path(path).read_bytes()
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None
    return _compile(contents, os.fspath(path), target_backends, input_type, extra_args)


def _compile(
    text: str | bytes,
    filename: str,
    targets: Sequence[str],
    input_type: str,
    extra_args: Sequence[str],
) -> bytes:
    check_input_type(input_type)
    flags = parse_extra_args(extra_args.split() if isinstance(extra_args, str) else [*extra_args])
    return compile_module(
        read_program(text, filename), [targets] if isinstance(targets, str) else targets, flags
    )


def read_program(text: str | bytes, filename: str) -> ModuleOp:
    """Text or bytecode, in any dialect and spelling that refc knows."""
    if not isinstance(text, str | bytes | bytearray | memoryview):
        raise CompileError(f"a program is text or bytes, not {type(text).__name__}")
    return read(text if isinstance(text, str) else bytes(text), filename)


def compile_module(module: ModuleOp, targets: Sequence[str], flags: Namespace) -> bytes:
    """Changes `module` as it goes."""
    targets = [canonical(name, TARGETS, "target", CompileError) for name in targets]
    if not targets:
        raise CompileError(f"no target is named; choose from {', '.join(TARGETS)}")
    if not entry_points(module):
        raise CompileError("the program has no public function")
    for function in entry_points(module):
        _check_signature(function)
    narrower = INTEGERS if flags.demote_i64_to_i32 else {}
    if narrower := narrower | (FLOATS if flags.demote_f64_to_f32 else {}):
        demote(module, narrower)
    if flags.const_eval_budget is not None:
        module.attributes[BUDGET] = INT.encode(min(max(flags.const_eval_budget, -1), 2**62))
    if not flags.compile_to:
        prepare_to_interpret(module)
    writer, manifests = ArtifactWriter(), dict[str, Any]()
    if "reference" in targets and not flags.compile_to:
        interpreted = as_interpreted(module)
        manifests["reference"] = {
            "ir": writer.add_blob(to_text(interpreted, locations=True).encode()),
            "devices": hal.device_names(interpreted),
            "signatures": _signatures(interpreted),
            "globals": _globals(interpreted, writer),
        }
    compiled = [target for target in dict.fromkeys(targets) if target != "reference"]
    if compiled or flags.compile_to:
        with Progress(not flags.mlir_print_ir_after_all) as progress:
            last_phase = flags.compile_to if flags.compile_to in PHASES else PHASES[-1]
            transform(module, remaining(module, last_phase), flags, progress)
            if flags.compile_to in PHASES:
                return spell(module, flags).encode()
            for target in compiled or ["cpu"]:
                program = _program_for(target, module, flags)
                if flags.dump_kernels:
                    folder = Path(flags.dump_kernels, target if len(compiled) > 1 else "")
                    _dump_kernels(program.listings(), folder)
                if flags.compile_to:
                    return spell(program.kernels.module, flags).encode()
                manifests[target] = program.build(
                    writer.add_blob, lambda names: progress.track("kernel", names, len(names))
                ) | {"globals": _globals(module, writer)}
    return writer.finish(_signatures(module), {name: manifests[name] for name in targets})


def _program_for(target: str, module: ModuleOp, flags: Namespace) -> CpuProgram | GpuProgram:
    if target == "cpu":
        return CpuProgram(module, flags.target_cpu)
    return GpuProgram(module, target, has_small_sizes=flags.demote_i64_to_i32)


def _check_signature(function: Func) -> None:
    for type in leaf_types([*function.inputs, *function.outputs]):
        if not isinstance(type, TensorType):
            cause = "a public function takes and gives ranked tensors, tuples and tokens"
            raise function.error(f"@{function.sym_name} has {type} in its signature; {cause}")


def transform(
    module: ModuleOp, passes: Sequence[Pass], flags: Namespace, progress: Progress
) -> None:
    for step in progress.track("pass", run_passes(module, passes), len(passes)):
        if flags.mlir_print_ir_after_all:
            print(
                f"// ----- IR after {step.name} ({step.phase})\n{spell(module, flags)}",
                file=sys.stderr,
            )


def spell(module: ModuleOp, flags: Namespace) -> str:
    return to_text(
        module, generic=flags.mlir_print_op_generic, locations=flags.mlir_print_debuginfo
    )


def _dump_kernels(listings: dict[str, bytes], folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, contents in listings.items():
            write_atomically(folder / name, contents)
    except OSError as error:
        raise CompileError(f"cannot write kernels to {folder}: {error.strerror}") from None


def _described(type: TensorType) -> dict[str, Any]:
    return {"shape": type.shape, "element": NAMES[type.element.dtype]}


def _signatures(module: ModuleOp) -> dict[str, Any]:
    def side(types: Sequence[Any], variables: Collection[Global]) -> list[dict[str, Any]]:
        own = leaf_types(types[: len(types) - len(variables)])
        return [
            *(_described(type) for type in own if isinstance(type, TensorType)),
            *(_described(v.tensor) | {"global": v.sym_name} for v in variables),
        ]

    return {
        f.sym_name: {
            "inputs": side(f.inputs, taken(f).values()),
            "outputs": side(f.outputs, given(f)),
            "is_initializer": IS_INITIALIZER in f.attributes,
            **ranks_of(module, f),
        }
        for f in entry_points(module)
    }


def _globals(module: ModuleOp, writer: ArtifactWriter) -> dict[str, Any]:
    return {
        variable.sym_name: {
            **_described(variable.tensor),
            "is_mutable": variable.is_mutable,
            "device": hal.device_of(variable),
            "initial_shape": variable.initial.type.shape,
            "value": writer.add_blob(variable.initial.data[0]),
        }
        for variable in globals_of(module)
    }
