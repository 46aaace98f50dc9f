"""The processors and systems that the `cpu` target compiles for, and its driver runs on."""

import os
import platform
import re
from functools import cache
from typing import Literal, NamedTuple

from llvmlite import binding as llvm

from refc.abi.cgroups import cpu_quotas
from refc.errors import CompileError, Error


class InstructionSet(NamedTuple):
    architecture: str
    llvm_cpu: str
    features: tuple[str, ...]  # A processor needs these, which have LLVM's names.
    vector_bytes: int
    vector_registers: int
    cache_bytes: int  # This is the second-level cache of a typical core.
    has_fma: bool = True
    has_ieee_extrema: bool = False  # One instruction takes a minimum in which NaN and -0 win.
    extensions: tuple[str, ...] = ()  # Some such processors have these dot products too.


MOST_THREADS = 1024

_V3 = ("avx2", "fma", "bmi", "bmi2", "lzcnt", "movbe", "f16c")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
INSTRUCTION_SETS = {  # The best comes first, so an architecture's last is its baseline.
    "avx512": InstructionSet(
        "x86_64", "x86-64-v4", _V4, 64, 32, 1 << 20, extensions=("avx512vnni", "avx512bf16")
    ),
    "avx2": InstructionSet("x86_64", "x86-64-v3", _V3, 32, 16, 1 << 19, extensions=("avxvnni",)),
    "sse2": InstructionSet("x86_64", "x86-64", (), 16, 16, 1 << 18, has_fma=False),
    "neon": InstructionSet(
        *("aarch64", "generic", (), 16, 32, 1 << 19),
        has_ieee_extrema=True,
        extensions=("dotprod", "bf16"),
    ),
}
_ARCHITECTURES = {"x86_64": "x86_64h?|amd64", "aarch64": "aarch64|arm64"}
_SYSTEMS = {  # Each matches a part of a triple. Bare metal and the BSDs count as Linux.
    "windows": "windows|win32|mingw",
    "macos": "darwin|macos",
    "linux": "linux|elf|[a-z]+bsd",
}
_TRIPLES = {
    "linux": "unknown-linux-gnu",
    "macos": "apple-macosx11.0.0",
    "windows": "pc-windows-gnu",  # MSVC links it too, but its own flavour needs `_fltused`.
}


class Platform(NamedTuple):
    """Holds all that matters of a triple, since the code calls no library."""

    architecture: str
    system: str

    @staticmethod
    def of(triple: str) -> "Platform":
        first, _, rest = triple.lower().partition("-")
        architectures = [key for key, x in _ARCHITECTURES.items() if re.fullmatch(x, first)]
        systems = [key for key, x in _SYSTEMS.items() if re.search(f"(^|-)({x})", rest)]
        if not architectures or not systems or re.search("x32|ilp32", rest):
            known = "x86-64 and AArch64, on Linux, macOS and Windows"
            raise CompileError(f"the cpu target cannot compile for {triple[:80]!r}; it has {known}")
        return Platform(architectures[0], systems[0])

    @property
    def triple(self) -> str:
        return f"{self.architecture}-{_TRIPLES[self.system]}"


class Processor(NamedTuple):
    """The processor and system to compile for, and the form of the output."""

    instruction_set: str
    system: str
    is_elsewhere: bool = False  # If so, nothing about this machine may shape the code.
    output: Literal["loadable", "bitcode", "linkable"] = "loadable"
    extensions: tuple[str, ...] = ()  # Kernels may use these, of its instruction set's extensions.

    @property
    def facts(self) -> InstructionSet:
        return INSTRUCTION_SETS[self.instruction_set]

    @property
    def architecture(self) -> str:
        return self.facts.architecture

    @property
    def triple(self) -> str:
        return Platform(self.architecture, self.system).triple

    def target_machine(self) -> llvm.TargetMachine:
        if self.architecture == host_platform().architecture:  # This maps 8 MB less of LLVM.
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
        else:
            llvm.initialize_all_targets()
            llvm.initialize_all_asmprinters()
        # LLVM's loader is dependable for ELF but not for COFF. The calling convention is Windows'.
        is_elf = self.system == "windows" and self.output == "loadable"
        # Apple, Windows and Android each keep the register x18 for themselves.
        reserved = ("reserve-x18",) if self.architecture == "aarch64" else ()
        features = ",".join(f"+{name}" for name in (*reserved, *self.extensions))
        return llvm.Target.from_triple(self.triple + "-elf" * is_elf).create_target_machine(
            self.facts.llvm_cpu, features, reloc="pic", codemodel="small"
        )


@cache
def host_platform() -> Platform:
    """Returns the platform of this process, which under emulation is not the machine's."""
    try:
        return Platform.of(llvm.get_process_triple())
    except CompileError:
        return Platform(platform.machine(), "linux")


@cache
def host_instruction_sets() -> list[str]:
    """Returns the instruction sets that this processor runs, the best first."""
    return [
        name
        for name, candidate in INSTRUCTION_SETS.items()
        if candidate.architecture == host_platform().architecture
        and all(llvm.get_host_cpu_features().get(feature) for feature in candidate.features)
    ]


@cache
def host_extensions() -> list[str]:
    """Returns the extensions of any instruction set that this processor has."""
    known = (name for facts in INSTRUCTION_SETS.values() for name in facts.extensions)
    return [name for name in known if llvm.get_host_cpu_features().get(name)]


def thread_count() -> int:
    """Returns `REFC_THREADS`, or else the number of cores that this process may use."""
    if text := os.environ.get("REFC_THREADS"):
        if not text.isdecimal() or not 1 <= int(text) <= MOST_THREADS:
            raise Error(f"REFC_THREADS must be a number from 1 to {MOST_THREADS}, not '{text}'")
        return int(text)
    return core_count()


def core_count() -> int:
    """Returns how many cores this process may keep busy."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    return min(len(os.sched_getaffinity(0)), *cpu_quotas(), MOST_THREADS)
