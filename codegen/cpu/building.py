"""Object files for a program's kernels: from the cache, or from Numba and LLVM side by side."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import NamedTuple

from refc.codegen import abi
from refc.codegen.cache import digest, lookup, store
from refc.codegen.cpu.processors import Processor

# Shows progress through the names that it is given.
Track = Callable[[Sequence[str]], Iterable[str]]

_SWITCH_SECONDS = 0.0002


class Built(NamedTuple):
    replay: bytes
    objects: dict[str, bytes]  # by the symbol that each defines
    symbols: dict[str, str]  # by the name of a kernel


@cache
def _toolchain_digest() -> str:
    paths = [Path(abi.__file__), *sorted(Path(__file__).parent.glob("*.py"))]
    sources = (path.read_text("utf-8") for path in paths)
    return digest(version("numba"), version("llvmlite"), *sources)


def build(kernels: Mapping[str, str], processor: Processor, track: Track) -> Built:
    """`kernels` are sources by name. Equal ones share an object file."""
    keys = {
        source: digest(_toolchain_digest(), repr(processor), source)
        for source in (abi.REPLAY_SYMBOL, *kernels.values())
    }
    code = {key: found for key in keys.values() if (found := lookup(key)) is not None}
    if missing := {key: source for source, key in keys.items() if key not in code}:
        code |= _compile(missing, processor, track)
    return Built(
        code[keys[abi.REPLAY_SYMBOL]],
        {_symbol(keys[source]): code[keys[source]] for source in kernels.values()},
        {name: _symbol(keys[source]) for name, source in kernels.items()},
    )


def _symbol(key: str) -> str:
    return f"refc_{key}"


def _compile(sources: Mapping[str, str], processor: Processor, track: Track) -> dict[str, bytes]:
    # Numba is slow to import, and a warm cache needs none of it.
    from refc.codegen.cpu.toolchain import Toolchain

    toolchain, code = Toolchain(processor), {}

    def finish(key: str, text: str) -> None:
        code[key] = toolchain.compile(text)
        store(key, code[key])

    with _in_background(finish) as hand_over:
        # The longest first, so that LLVM has little left to do when Numba is done.
        for key in track(sorted(sources, key=lambda key: -len(sources[key]))):
            is_replay = sources[key] == abi.REPLAY_SYMBOL
            text = toolchain.replay() if is_replay else toolchain.kernel(sources[key], _symbol(key))
            hand_over(key, text)
    return code


@contextmanager
def _in_background(work: Callable[[str, str], None]) -> Iterator[Callable[[str, str], None]]:
    """Gives a function that leaves its call of `work` to a thread. All are done at the end.

    LLVM runs without Python's lock, so that thread has a core to itself.
    """
    jobs, errors = SimpleQueue[tuple[str, str] | None](), list[BaseException]()

    def serve() -> None:
        try:
            while (job := jobs.get()) and not errors:
                work(*job)
        except BaseException as error:
            errors.append(error)

    thread = Thread(target=serve, name="refc-llvm")
    thread.start()
    try:
        with _switching_soon():
            yield lambda *job: jobs.put(job)
            jobs.put(None)
            thread.join()
    except BaseException as error:  # such as Ctrl-C: the jobs that are left are dropped
        errors.append(error)
        jobs.put(None)
        thread.join()
    if errors:
        raise errors[0]


@contextmanager
def _switching_soon() -> Iterator[None]:
    """After each call of LLVM a thread waits for Python's lock, by default for 5 ms."""
    before = sys.getswitchinterval()
    if before <= _SWITCH_SECONDS:  # of several that overlap, the first changes it and restores it
        yield
        return
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(before)
