"""Translates the flags of `iree-compile` to refc's own."""

import re

from refc.options.compiling import PHASES
from refc.options.ignored_iree_flags import IGNORED_COMPILE_FLAGS
from refc.options.spellings import Given, Spelling, choice, switch, value

_LOCAL_BACKENDS = "the backends of the local device"
_PHASES = {  # Each phase of IREE's maps to the nearest one of refc's.
    **dict.fromkeys(("start", "abi", "preprocessing"), "input"),
    **{"global-optimization": "linalg", "dispatch-creation": "flow"},
    **dict.fromkeys(("executable-sources", "executable-configurations"), "stream"),
    **dict.fromkeys(("executable-targets", "hal", "vm"), "kernel"),
    **{phase: phase for phase in PHASES},
}
_PASSES = {
    "canonicalize": "simplify",
    "cse": "simplify",
    "iree-stablehlo-to-iree-input": "convert-to-linalg",
    "iree-mhlo-to-linalg-on-tensors": "convert-to-linalg",
    "iree-consteval-jit-globals": "evaluate-constants",
    "iree-dispatch-creation-elementwise-op-fusion": "fuse-elementwise",
    "iree-flow-fusion-of-tensor-ops": "fuse-elementwise",
    "iree-dispatch-creation-form-dispatch-regions": "form-dispatches",
    "iree-flow-form-dispatch-regions": "form-dispatches",
    "iree-flow-outline-dispatch-regions": "outline-dispatches",
    "iree-flow-deduplicate-executables": "deduplicate-executables",
    "iree-stream-conversion": "convert-to-stream",
    "iree-stream-materialize-copy-on-write": "copy-on-write",
    "iree-stream-elide-async-copies": "elide-copies",
    "iree-stream-refine-usage": "assign-lifetimes",
    "iree-stream-schedule-execution": "schedule-execution",
    "iree-stream-schedule-allocation": "allocate",
}


def _backends(given: Given) -> list[str]:
    return [f"--target={name}" for name in given.value.split(",")]


def _devices(given: Given) -> list[str]:
    """A device is spelled `[NAME=]KIND[ORDINAL]`, and only its kind matters to the compiler."""
    kinds = [re.sub(r"^\w+=|\[\d+\]$", "", device) for device in given.value.split(",")]
    local = [] if _LOCAL_BACKENDS in given.beside else ["cpu"]
    return [f"--target={name}" for kind in kinds for name in (local if kind == "local" else [kind])]


def _passes(flag: str) -> Spelling:
    def plain(given: Given) -> list[str] | None:
        names = [_PASSES.get(name, name) for name in given.value.split(",")]
        return [f"{flag}={name}" for name in names if not name.startswith("iree-")] or None

    return Spelling(flag, plain, adds_up=True)


def _output_format(given: Given) -> list[str]:
    if given.value in ("vm-bytecode", "flatbuffer-binary"):
        return []
    if given.value in ("vm-asm", "mlir-text", "annotated-mlir-text", "flatbuffer-text"):
        return [] if "--compile-to" in given.beside else ["--compile-to=stream"]
    raise ValueError(
        f"--{given.name} is vm-bytecode or vm-asm, not '{given.value}'; "
        "for a C program, use --iree-llvmcpu-static-library-output-path"
    )


def _refused(given: Given) -> list[str]:
    if given.is_on:
        raise ValueError(f"--{given.name} is not supported; export the program with that type")
    return []


def _families(prefixes: str, flags: dict[str, Spelling]) -> dict[str, Spelling]:
    return {prefix + name: flags[name] for prefix in prefixes.split() for name in flags}


_CPU_PREFIXES = "iree-llvmcpu- iree-llvm-"
_TYPE_PREFIXES = "iree-input- iree-opt- iree-flow- iree-mhlo- iree-stablehlo-"
_DEMOTIONS = {name: switch(f"--{name}") for name in ("demote-i64-to-i32", "demote-f64-to-f32")}
_OTHER_TYPE_CHANGES = ("demote-f32-to-f16", "promote-f16-to-f32", "promote-bf16-to-f32")
_PROCESSOR = ("target-triple", "target-cpu", "target-cpu-features")
_PRINTING_SWITCHES = (
    *("print-ir-before-all", "print-ir-after-all", "print-ir-after-failure"),
    *("print-op-generic", "print-debuginfo", "timing"),
)

PRINTING_FLAGS = {
    **{name: x for name, x in IGNORED_COMPILE_FLAGS.items() if name.startswith("mlir-")},
    **{f"mlir-{name}": switch(f"--mlir-{name}") for name in _PRINTING_SWITCHES},
    **{name: _passes(f"--{name}") for name in ("mlir-print-ir-before", "mlir-print-ir-after")},
}
COMPILER_FLAGS = {  # Every command that compiles takes these.
    **IGNORED_COMPILE_FLAGS,
    **PRINTING_FLAGS,
    "iree-input-type": value("--input-type"),
    "iree-hal-target-backends": Spelling("--target", _backends, adds_up=True),
    "iree-hal-target-device": Spelling("--target", _devices, adds_up=True),
    "iree-hal-local-target-device-backends": Spelling(_LOCAL_BACKENDS, _backends, adds_up=True),
    **_families(_CPU_PREFIXES, {name: value(f"--{name}") for name in _PROCESSOR}),
    **_DEMOTIONS,
    **_families(_TYPE_PREFIXES, _DEMOTIONS),
    **_families(_TYPE_PREFIXES, {x: Spelling(x, _refused, False) for x in _OTHER_TYPE_CHANGES}),
    "iree-parameter-export": value("--export-parameters"),
    "iree-opt-export-parameters": value("--export-parameters"),
    "iree-parameter-export-minimum-size": value("--export-parameters-minimum-size"),
    "iree-opt-export-parameter-minimum-size": value("--export-parameters-minimum-size"),
    "iree-hal-dump-executable-files-to": value("--dump-kernels"),
    "iree-hal-dump-executable-sources-to": value("--dump-kernels"),
    "iree-hal-dump-executable-intermediates-to": value("--dump-kernels"),
    # refc always optimises, and finds the width of indices for each kernel.
    "iree-opt-level": choice("level", dict.fromkeys(("O0", "O1", "O2", "O3"))),
    "iree-stream-resource-index-bits": choice("device indices", dict.fromkeys(("32", "64"))),
    "iree-vm-target-index-bits": choice("host indices", dict.fromkeys(("32", "64"))),
}
COMPILE_FLAGS = {  # `refc compile` and `extra_args` take these.
    **COMPILER_FLAGS,
    "compile-to": choice(
        "--compile-to", {name: [f"--compile-to={to}"] for name, to in _PHASES.items()} | {"end": []}
    ),
    **_families(_CPU_PREFIXES, {"static-library-output-path": value("--static-library")}),
    "output-format": Spelling("format", _output_format),
    "iree-vm-bytecode-module-output-format": Spelling("module format", _output_format),
}
