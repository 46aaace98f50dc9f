"""Object files, loaded into this process."""

from collections.abc import Iterable

from llvmlite import binding as llvm

from refc.codegen.cpu import processors


class NativeCode:
    """Its addresses are valid for as long as it lives."""

    def __init__(self, instruction_set: str, objects: Iterable[bytes]) -> None:
        machine = processors.target_machine(instruction_set)
        # In the global context: one of its own could be collected before the engine is.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        for code in objects:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return int(self._engine.get_function_address(symbol))
