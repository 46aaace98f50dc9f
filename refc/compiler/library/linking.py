"""Links a program into an object file, which runs with its C header and no Python."""

import hashlib
from pathlib import Path

from llvmlite import binding as llvm

from refc.abi import commands
from refc.abi.processors import Processor
from refc.abi.requests import Call, Lapack
from refc.codegen.cpu import objects
from refc.compiler.library.header import header_text, prefix_for, version
from refc.compiler.library.tables import Tables
from refc.errors import CompileError
from refc.files import write_atomically
from refc.runtime.artifact import ALIGNMENT, Artifact

_MOST_BYTES = 2_000_000_000  # A program's code reaches its data by offsets of 32 bits.


def write_library(artifact: Artifact, processor: Processor, path: Path) -> None:
    """`artifact` holds bitcode for the processor. The header goes beside `path`."""
    if not path.name or path.suffix.lower() == ".h":
        raise CompileError(f"a static library needs a name such as model.o, not '{path}'")
    _require_fit_for_c(artifact)
    prefix, target = prefix_for(path.stem), f"{processor.instruction_set} on {processor.triple}"
    used = tuple(artifact.targets["cpu"].get("extensions", ()))
    code = _object_file(artifact, processor._replace(output="linkable", extensions=used), prefix)
    try:
        write_atomically(path, code)
        header = header_text(prefix, target, artifact.functions)
        write_atomically(path.with_suffix(".h"), header.encode())
    except OSError as error:
        raise CompileError(f"cannot write {error.filename}: {error.strerror}") from None


def _require_fit_for_c(artifact: Artifact) -> None:
    manifest = artifact.targets["cpu"]
    if len(devices := manifest["devices"]) > 1:
        raise CompileError(f"a static library runs on one device, not on {', '.join(devices)}")
    for name in (*manifest["functions"], *manifest["globals"]):
        if "\0" in name:
            raise CompileError(f"C cannot spell the name {name!a}, which holds a NUL")
    for name, plan in artifact.plans(manifest).items():
        for request in plan.requests:
            if isinstance(request, Call | Lapack):
                cause = "needs Python to serve it, so a static library cannot hold it"
                raise CompileError(f"the call of @{request.target} {cause}", request.location)
        if plan.signature.ranks:
            raise CompileError(f"@{name} runs on several ranks, which a static library cannot")


def _object_file(artifact: Artifact, processor: Processor, prefix: str) -> bytes:
    tables = Tables(artifact, version(), processor.facts.vector_bytes)
    if (size := len(tables.contents)) > _MOST_BYTES:
        raise CompileError(f"a static library holds at most 2 GB of constants, not {size} bytes")
    # LLVM reads constants as text, which is slow for weights. It only leaves room for them here.
    mark = hashlib.sha256(tables.contents).digest()
    manifest, context = artifact.targets["cpu"], llvm.create_context()
    module = llvm.parse_assembly(_exports(prefix, list(tables.kernels), mark, size), context)
    machine = processor.target_machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for blob in (manifest["replay"], *manifest["objects"]):
        module.link_in(llvm.parse_bitcode(artifact.blob(blob), context))
    for function in module.functions:
        if not function.is_declaration:
            function.linkage = llvm.Linkage.internal  # A program may link several libraries.
    code = memoryview(emitted := objects.emit(module, processor, machine))
    start = emitted.index(mark)
    return b"".join([code[:start], tables.contents, code[start + size :]])


def _exports(prefix: str, kernels: list[str], mark: bytes, size: int) -> str:
    """Returns LLVM IR for the library's two symbols. The program starts with `mark`."""
    replay, work = commands.REPLAY_SYMBOL, commands.WORK_SYMBOL
    declarations = "\n".join(f"declare void @{symbol}()" for symbol in (replay, work, *kernels))
    pointers = ", ".join(f"ptr @{symbol}" for symbol in kernels)
    rest = f"[{size - len(mark)} x i8]"
    return f"""
        {declarations}
        @refc_kernels = private constant [{len(kernels)} x ptr] [{pointers}]
        @{prefix}_code = constant [3 x ptr] [ptr @{replay}, ptr @{work}, ptr @refc_kernels]
        @{prefix}_program = constant {{ [{len(mark)} x i8], {rest} }}
            {{ {objects.byte_array(mark)}, {rest} zeroinitializer }}, align {ALIGNMENT}
    """
