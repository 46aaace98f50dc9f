"""This module compiles CUDA source with NVRTC. It needs no device and no driver."""

from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from refc.cache import cached, digest
from refc.errors import CompileError

INSTALL = "pip install 'cuda-bindings==13.*' 'cuda-toolkit[nvrtc]==13.0.*'"
_IEEE = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


class Compiled(NamedTuple):
    ptx: str
    cubin: bytes  # It is empty for a virtual architecture, such as compute_90.
    report: str  # This is the log of ptxas.


@cache
def _library() -> Any:
    try:
        library = import_module("cuda.bindings.nvrtc")
        library.nvrtcVersion()
    except (ImportError, RuntimeError):  # The second comes if only the bindings are installed.
        raise CompileError(f"CUDA needs cuda-bindings and NVRTC: {INSTALL}") from None
    return library


def _call(name: str, *arguments: Any) -> list[Any]:
    status, *results = getattr(_library(), name)(*arguments)
    if status:
        raise CompileError(f"{name} failed with {status.name}")
    return list(results)


def version() -> tuple[int, int]:
    major, minor = _call("nvrtcVersion")
    return major, minor


def architecture_for(capability: int) -> str | None:
    """Returns what to compile for at a capability such as 90, or None if that is too old."""
    [known] = _call("nvrtcGetSupportedArchs")
    if capability in known:
        return f"sm_{capability}" + "a" * (capability == 90)  # Only sm_90a has `wgmma`.
    older = [number for number in known if number < capability]
    return f"compute_{max(older)}" if older else None


def _output(program: Any, kind: str) -> bytes:
    [size] = _call(f"nvrtcGet{kind}Size", program)
    output = bytearray(size)
    if size:
        _call(f"nvrtcGet{kind}", program, output)
    return bytes(output)


def _text(program: Any, kind: str) -> str:
    return _output(program, kind).rstrip(b"\0").decode(errors="replace")


def compile_source(source: bytes, architecture: str = "sm_90a") -> Compiled:
    # A hit in NVRTC's own cache would come without the report.
    flags = [f"--gpu-architecture={architecture}", *_IEEE, "--ptxas-options=-v", "--no-cache"]
    [program] = _call("nvrtcCreateProgram", source, b"kernel.cu", 0, [], [])
    try:
        [status] = _library().nvrtcCompileProgram(program, len(flags), [x.encode() for x in flags])
        log = _text(program, "ProgramLog")
        if status:
            raise CompileError(f"NVRTC cannot compile a kernel for {architecture}: {log.strip()}")
        return Compiled(_text(program, "PTX"), _output(program, "CUBIN"), log)
    finally:
        _call("nvrtcDestroyProgram", program)


def image(source: bytes, architecture: str) -> bytes:
    """Returns what the driver loads: a cubin, or else PTX for it to finish."""

    def build() -> bytes:
        compiled = compile_source(source, architecture)
        return compiled.cubin or compiled.ptx.encode() + b"\0"

    return cached(digest(str(version()), architecture, *_IEEE, source.hex()), build)
