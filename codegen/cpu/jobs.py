"""This module compiles kernels with Numba, while LLVM optimises earlier ones on another thread.

LLVM runs without the GIL, so that thread has a core to itself. It is a plain thread, since a
`ThreadPoolExecutor` refuses work once the main thread has ended.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Thread

from refc.abi import commands
from refc.abi.processors import Processor
from refc.codegen.cpu.toolchain import Toolchain

# After each call of LLVM, its thread waits this long for the GIL. Python's default is 5 ms.
_SWITCH_SECONDS = 0.0002


def compile_all(
    jobs: Iterable[tuple[str, str]], processor: Processor, deliver: Callable[[str, bytes], None]
) -> None:
    """Compiles each job, a symbol and its source, and delivers the symbol and its object file."""
    toolchain = Toolchain(processor)
    lowered, errors = SimpleQueue[tuple[str, str] | None](), list[BaseException]()

    def optimise() -> None:
        try:
            while (job := lowered.get()) and not errors:
                symbol, text = job
                deliver(symbol, toolchain.compile(text))
        except BaseException as error:
            errors.append(error)

    thread = Thread(target=optimise, name="refc-llvm")
    thread.start()
    try:
        with _short_switch_interval():
            for symbol, source in jobs:
                is_replay = source == commands.REPLAY_SYMBOL
                text = toolchain.replay() if is_replay else toolchain.kernel(source, symbol)
                lowered.put((symbol, text))
            lowered.put(None)
            thread.join()
    except BaseException as error:  # After Ctrl-C, for example, the remaining jobs are dropped.
        errors.append(error)
        lowered.put(None)
        thread.join()
    if errors:
        raise errors[0]


@contextmanager
def _short_switch_interval() -> Iterator[None]:
    before = sys.getswitchinterval()
    if before <= _SWITCH_SECONDS:  # When compiles overlap, only the first sets and restores it.
        yield
        return
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(before)
