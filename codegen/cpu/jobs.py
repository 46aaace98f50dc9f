"""Compiles kernels with Numba on this thread, while LLVM finishes earlier ones on another."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Thread

from refc.abi import commands
from refc.abi.processors import Processor
from refc.codegen.cpu.toolchain import Toolchain

_SWITCH_SECONDS = 0.0002


def compile_all(
    jobs: Iterable[tuple[str, str]], processor: Processor, deliver: Callable[[str, bytes], None]
) -> None:
    """A job is a symbol and its source. `deliver` gets each symbol and its object file."""
    toolchain = Toolchain(processor)

    def finish(symbol: str, text: str) -> None:
        deliver(symbol, toolchain.compile(text))

    with _in_background(finish) as hand_over:
        for symbol, source in jobs:
            is_replay = source == commands.REPLAY_SYMBOL
            hand_over(symbol, toolchain.replay() if is_replay else toolchain.kernel(source, symbol))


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
