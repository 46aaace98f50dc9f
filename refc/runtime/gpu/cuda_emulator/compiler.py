"""This module builds and loads the emulator's C++, through the disk cache."""

import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
from functools import cache
from importlib import resources
from pathlib import Path

from refc.abi import processors
from refc.cache import cached, digest
from refc.errors import ArtifactError
from refc.runtime.gpu.device import Unavailable

_FLAGS = (
    *("-std=c++17", "-w", "-pipe", "-shared", "-fPIC", "-fvisibility=hidden"),
    *("-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno", "-fno-exceptions"),
    *("-fno-threadsafe-statics", "-fno-rtti"),
)


def compiler() -> list[str]:
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    advice = f"CXX names '{named[0]}', which is not one" if named else "apt-get install g++"
    raise Unavailable(f"the CUDA emulator needs a C++ compiler: {advice}")


@cache
def packaged(*names: str) -> str:
    folder = resources.files(__package__)
    return "".join(f'#line 1 "{x}"\n{folder.joinpath(x).read_text("utf-8")}' for x in names)


def built(source: str, *flags: str, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    has_fma = "avx2" in processors.host_instruction_sets()
    command = [*compiler(), "-x", "c++", "-", *_FLAGS, *["-mavx2", "-mfma"] * has_fma, *flags]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "library.so")

        def build() -> bytes:
            done = subprocess.run(
                [*command, "-o", path], input=source.encode(), capture_output=True
            )
            if done.returncode:
                log = done.stderr.decode(errors="replace").strip()
                raise ArtifactError(f"{command[0]} cannot compile for the CUDA emulator: {log}")
            return path.read_bytes()

        path.write_bytes(cached(digest(os.uname().machine, *command, source), build))
        try:
            return ctypes.CDLL(str(path), mode)
        except OSError as error:  # The temporary folder may be mounted noexec.
            raise ArtifactError(f"the CUDA emulator cannot load its code: {error}") from None
