"""The instruction sets that the `cpu` target compiles for. The driver imports this too."""

import os
import platform
from functools import cache
from typing import NamedTuple

from llvmlite import binding as llvm

from refc.errors import CompileError, Error


class InstructionSet(NamedTuple):
    architecture: str
    llvm_cpu: str
    features: tuple[str, ...]  # that a processor needs, by LLVM's names
    vector_bytes: int
    vector_registers: int
    cache_bytes: int  # the second-level cache of a typical core


_V3 = ("avx2", "fma", "bmi", "bmi2", "lzcnt", "movbe", "f16c")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
INSTRUCTION_SETS = {  # the best first
    "avx512": InstructionSet("x86_64", "x86-64-v4", _V4, 64, 32, 1 << 20),
    "avx2": InstructionSet("x86_64", "x86-64-v3", _V3, 32, 16, 1 << 19),
    "neon": InstructionSet("aarch64", "generic", (), 16, 32, 1 << 19),
}


@cache
def host_instruction_sets() -> list[str]:
    """Those that this processor runs, the best first."""
    name = platform.machine().lower()
    architecture = {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)
    return [
        name
        for name, candidate in INSTRUCTION_SETS.items()
        if candidate.architecture == architecture
        and all(llvm.get_host_cpu_features().get(feature) for feature in candidate.features)
    ]


def resolve(name: str) -> str:
    if name != "host":
        return name
    if not host_instruction_sets():
        raise CompileError("the cpu target needs AVX2 and FMA, or NEON; try the reference target")
    return host_instruction_sets()[0]


def triple(name: str) -> str:
    """This operating system, on the instruction set's architecture."""
    return (
        INSTRUCTION_SETS[name].architecture + "-" + str(llvm.get_process_triple()).partition("-")[2]
    )


def target_machine(name: str) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple(name))
    return target.create_target_machine(
        INSTRUCTION_SETS[name].llvm_cpu, reloc="pic", codemodel="small", jit=True
    )


def thread_count() -> int:
    """`REFC_THREADS`, or else the number of cores that this process may use."""
    if text := os.environ.get("REFC_THREADS"):
        if not text.isdecimal() or not 1 <= int(text) <= 1024:
            raise Error(f"REFC_THREADS must be a number from 1 to 1024, not '{text}'")
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
