"""Loads object files into this process."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from llvmlite import binding as llvm

from refc.abi.processors import (
    Platform,
    Processor,
    host_extensions,
    host_instruction_sets,
    host_platform,
)
from refc.errors import ArtifactError, CompileError


def runnable_instruction_set(manifest: Mapping[str, Any]) -> str:
    """Returns the manifest's instruction set, or refuses code that this machine cannot run."""
    name, triple = str(manifest["instruction_set"]), str(manifest["triple"])
    with suppress(CompileError):
        if Platform.of(triple) == host_platform() and name in host_instruction_sets():
            if lacking := set(manifest.get("extensions", ())) - set(host_extensions()):
                cause = (
                    f"this artifact needs {', '.join(sorted(lacking))}, which this processor lacks"
                )
                raise ArtifactError(f"{cause}; compile it here, or with --target-cpu={name}")
            return name
    here = f"{', '.join(host_instruction_sets()) or 'no'} code for {host_platform().triple}"
    raise ArtifactError(f"this artifact holds {name} code for {triple}; this machine runs {here}")


class NativeCode:
    """The addresses of its symbols are valid for as long as this object lives."""

    def __init__(self, instruction_set: str, objects: Collection[bytes]) -> None:
        machine = Processor(instruction_set, host_platform().system).target_machine()
        # This uses LLVM's global context, as one of its own could be collected before the engine.
        # llvmlite's memory manager keeps an object's constants within reach of its code.
        empty = llvm.parse_assembly("")
        self._engine = llvm.create_mcjit_compiler(empty, machine, use_lmm=True)
        self._engine.remove_module(empty)  # LLVM would start its code generator for it.
        for code in objects:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        if objects:  # With none, LLVM has no linker to ask, and crashes.
            self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return int(self._engine.get_function_address(symbol))
