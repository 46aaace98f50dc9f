"""This module compiles a large program's kernels in a process of their own.

The process imports Numba while the kernels are being scheduled, and takes Numba's memory with it
when it ends. It is a new interpreter: a fork is not safe beside JAX or torch, and `multiprocessing`
would run the user's script again.
"""

import pickle
import subprocess
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from refc.abi import bindings, commands, thread_pool
from refc.abi.processors import Processor, core_count
from refc.cache import digest
from refc.dialects.core.collector import collecting_seldom

FEWEST_KERNELS = 8  # Fewer kernels do not repay the start of a process.
_COMMAND = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__}; {__name__}.serve()"


@cache
def toolchain_digest() -> str:
    """Returns a digest of all that decides a kernel's object code, other than its source."""
    paths = [Path(commands.__file__), Path(thread_pool.__file__), Path(bindings.__file__)]
    paths += sorted(Path(__file__).parent.glob("*.py"))
    sources = (path.read_text("utf-8") for path in paths)
    return digest(version("numba"), version("llvmlite"), *sources)


class Worker:
    """A child process, which ends when it is stopped or collected, or when this process ends."""

    def __init__(self) -> None:
        command = [sys.executable, "-c", _COMMAND, *map(str, sys.path)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self.stop = weakref.finalize(self, _stop, self._process)

    @staticmethod
    def if_worthwhile(kernel_count: int) -> "Worker | None":
        if kernel_count < FEWEST_KERNELS or core_count() == 1 or "numba" in sys.modules:
            return None
        # In a program that embeds Python, the executable is that program.
        if Path(sys.executable or "").name.lower().startswith("python"):
            with suppress(OSError):
                return Worker()
        return None

    def compile(
        self, jobs: Sequence[tuple[str, str]], processor: Processor
    ) -> Iterator[tuple[str, bytes]]:
        """Yields each symbol with its object file, and stops short if the process fails at all."""
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        with suppress(OSError, ValueError, EOFError, pickle.UnpicklingError):
            # Another version of refc, or a site that prints, would answer otherwise.
            if answers.readline() == _greeting():
                requests.write(pickle.dumps((jobs, processor)))
                requests.flush()
                for _ in jobs:
                    yield pickle.load(answers)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), process:
        process.kill()


def _greeting() -> bytes:
    return f"{toolchain_digest()}\n".encode()


@collecting_seldom()
def serve() -> None:
    from refc.codegen.cpu.jobs import compile_all

    def answer(message: bytes) -> None:
        sys.stdout.buffer.write(message)
        sys.stdout.buffer.flush()

    answer(_greeting())
    jobs, processor = pickle.load(sys.stdin.buffer)
    compile_all(jobs, processor, lambda *result: answer(pickle.dumps(result)))
