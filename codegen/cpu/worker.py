"""This module runs Numba and LLVM in processes of their own, for a large program.

A worker has a core and a GIL to itself, and takes the memory of both libraries with it when it
ends. It is a new interpreter: a fork is not safe beside JAX or torch, and `multiprocessing` would
run the user's script again.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from refc.abi import bindings, commands, dots, thread_pool
from refc.abi.processors import Processor, core_count
from refc.cache import digest
from refc.collector import collecting_seldom

_COMMAND = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__}; {__name__}.serve()"
# Each stage is a function in a module that is imported on first use, since Numba is slow to import.
_STAGES = {
    "lower": ("refc.codegen.cpu.toolchain", "llvm_text"),
    "compile": ("refc.codegen.cpu.objects", "compile_text"),
}


@cache
def toolchain_digest() -> str:
    """Returns a digest of all that decides a kernel's object code, other than its source."""
    paths = [Path(str(module.__file__)) for module in (bindings, commands, dots, thread_pool)]
    paths += sorted(Path(__file__).parent.glob("*.py"))
    sources = (path.read_text("utf-8") for path in paths)
    return digest(version("numba"), version("llvmlite"), *sources)


def run_stage(stage: str, processor: Processor, *arguments: object) -> Any:
    module, function = _STAGES[stage]
    return getattr(import_module(module), function)(processor, *arguments)


def can_start_workers() -> bool:
    # In a program that embeds Python, the executable is that program.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    return is_python and core_count() > 1 and "numba" not in sys.modules


class Worker:
    """A child process, which ends when it is stopped or when this process ends."""

    def __init__(self, uses_numba: bool) -> None:
        first_stage = "lower" if uses_numba else "compile"
        command = [sys.executable, "-c", _COMMAND, first_stage, *map(str, sys.path)]
        self._process: subprocess.Popen[bytes] | None = None
        self._has_greeted = False
        with suppress(OSError):
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )

    def run(self, stage: str, processor: Processor, *arguments: object) -> Any:
        """Returns what `run_stage` gives, or None if the process has failed in any way."""
        if not self._process or self._process.returncode is not None:
            return None
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        with suppress(OSError, ValueError, EOFError, pickle.UnpicklingError):
            # Another version of refc, or a site that prints, would answer otherwise.
            if self._has_greeted or answers.readline() == _greeting():
                self._has_greeted = True
                requests.write(pickle.dumps((stage, processor, *arguments)))
                requests.flush()
                return pickle.load(answers)
        self.stop()
        return None

    def kill(self) -> None:
        """Ends the process, even while another thread waits in `run`."""
        if self._process:
            self._process.kill()

    def stop(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                self.kill()


def _greeting() -> bytes:
    return f"{toolchain_digest()}\n".encode()


@collecting_seldom()
def serve() -> None:
    # Under PYTHONUNBUFFERED, `sys.stdout` would drop the rest of a write that a signal cuts short.
    answers = os.fdopen(sys.stdout.fileno(), "wb", closefd=False)

    def answer(message: bytes) -> None:
        answers.write(message)
        answers.flush()

    import_module(_STAGES[sys.argv[1]][0])
    answer(_greeting())
    while True:  # When the parent goes, reading fails.
        answer(pickle.dumps(run_stage(*pickle.load(sys.stdin.buffer))))
