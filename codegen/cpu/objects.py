"""This module optimises LLVM IR, and turns it into an object file that needs no library."""

from functools import cache

from llvmlite import binding as llvm

from refc.abi.dots import extensions_for
from refc.abi.processors import Processor

# On Windows a stack grows a page at a time, so a large frame first calls a routine that touches
# its pages in order. This is that routine, as machine code: llvmlite assembles only for the host.
_STACK_PROBES = {
    "x86_64": (
        "___chkstk_ms",
        "4989e2"  # mov r10, rsp
        "4989c3"  # mov r11, rax: the frame's size
        "4981ea00100000"  # again: sub r10, 4096
        "4d8512"  # test [r10], r10
        "4981eb00100000"  # sub r11, 4096
        "77ed"  # ja again
        "c3",  # ret
    ),
    "aarch64": (
        "__chkstk",
        "f0ed7cd3"  # lsl x16, x15, 4: the frame's size
        "f1030091"  # mov x17, sp
        "310640d1"  # again: sub x17, x17, 4096
        "3f0240f9"  # ldr xzr, [x17]
        "100640f1"  # subs x16, x16, 4096
        "acffff54"  # b.gt again
        "c0035fd6",  # ret
    ),
}


_machine_for = cache(Processor.target_machine)  # It keeps tables that are slow to make.


def compile_text(processor: Processor, text: str) -> bytes:
    module = llvm.parse_assembly(text, llvm.create_context())
    # With any other extension, LLVM could use an instruction that the artifact does not name.
    processor = processor._replace(extensions=extensions_for(lambda dot: dot.intrinsic in text))
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # The schedule has vectorised the kernel already.
    options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine := _machine_for(processor), options)
    manager = passes.getModulePassManager()
    manager.run(module, passes)
    # llvmlite never frees a pass manager, since another base class hides the method for that.
    llvm.newpassmanagers.NewPassManager._dispose(manager)
    manager.detach()
    return emit(module, processor, machine)


def emit(module: llvm.ModuleRef, processor: Processor, machine: llvm.TargetMachine) -> bytes:
    if processor.output == "bitcode":
        return bytes(module.as_bitcode())
    if processor.system == "windows":
        name, code = _STACK_PROBES[processor.architecture]
        module = llvm.parse_assembly(
            f"{module}\ndefine internal void @{name}() naked nounwind"
            f" prologue {byte_array(bytes.fromhex(code))} {{ unreachable }}",
            llvm.create_context(),
        )
    return bytes(machine.emit_object(module))


def byte_array(contents: bytes) -> str:
    """Returns the bytes as a typed constant in LLVM's syntax."""
    escaped = "".join(f"\\{byte:02x}" for byte in contents)
    return f'[{len(contents)} x i8] c"{escaped}"'
