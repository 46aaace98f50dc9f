"""This module gets a program's object files from the cache, or compiles them as they are scheduled.

A kernel goes through two stages: Numba lowers its Python to LLVM's text, and LLVM compiles that.
One thread drives Numba and others drive LLVM, so the stages overlap each other and the scheduling:

    schedules -> sources -> Numba -> texts -> LLVM, LLVM, ... -> object files

Each thread of a large program hands its jobs to a `Worker`. They are plain threads, since a
`ThreadPoolExecutor` refuses work once the main thread has ended.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from queue import PriorityQueue, SimpleQueue
from threading import Thread
from typing import Any, Self

from refc.abi import commands
from refc.abi.processors import Processor, core_count
from refc.cache import digest, lookup, store
from refc.codegen.cpu.worker import Worker, can_start_workers, run_stage, toolchain_digest

# A tracker shows progress through the names that it is given.
Track = Callable[[Sequence[str]], Iterable[str]]
FEWEST_KERNELS = 8  # Fewer kernels do not repay the start of a worker.
_MOST_LLVM_WORKERS = 3  # Numba cannot keep more of them busy.
# After each job, a thread waits this long for the GIL. Python's default is 5 ms.
_SWITCH_SECONDS = 0.0002
_PREFIX = "refc_"  # A kernel's symbol is this, followed by its key in the cache.
_DEFINITION = re.compile(r"^(@(\w+)\ndef (\w+).*\n(?: .*\n)+)", re.MULTILINE)
_CALL = re.compile(r"(\w+)\(")
_NO_MORE_TEXTS = (0, "", "")  # It sorts after every text.


class Builder:
    """Builds the kernels of one program. Leaving its `with` block stops all that it has started."""

    def __init__(self, processor: Processor) -> None:
        self._processor, self._cleanup = processor, ExitStack()
        self._code: dict[str, bytes | None] = {}  # The key is the symbol that the code defines.
        self._sources = SimpleQueue[tuple[str, str, dict[str, str]] | None]()
        # The longest text comes first, so that all threads finish at about the same time.
        self._texts = PriorityQueue[tuple[int, str, str]]()
        self._outcomes = SimpleQueue[tuple[str, bytes] | BaseException]()
        self._threads: list[Thread] = []
        self._workers: list[Worker] = []
        self._is_stopped = False
        self.subroutines: dict[str, None] = {}  # These are the symbols that kernels import.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._is_stopped = True
        self._sources.put(None)
        self._texts.put(_NO_MORE_TEXTS)
        with self._cleanup:
            for worker in self._workers:
                worker.kill()
            for thread in self._threads:
                thread.join()

    def expect_many(self) -> None:
        """Starts a worker for Numba, which imports it while this process goes on."""
        if not (self._workers or self._threads) and can_start_workers():
            self._new_worker(uses_numba=True)
            self.add(commands.REPLAY_SYMBOL)

    def add(self, source: str) -> str:
        """Starts to build a kernel, and returns its symbol. Equal sources share an object file."""
        shared = _subroutines_in(source) if self._processor.output == "loadable" else {}
        imports = {name: self._add(own, {}) for name, own in shared.items()}
        self.subroutines.update(dict.fromkeys(imports.values()))
        return self._add(source, imports)

    def _add(self, source: str, imports: dict[str, str]) -> str:
        key = digest(toolchain_digest(), repr(self._processor), source, *imports)
        if (symbol := _PREFIX + key) not in self._code:
            self._code[symbol] = lookup(key)
            if self._code[symbol] is None:
                self._sources.put((source, symbol, imports))
                if not self._threads:
                    self._start_threads()
        return symbol

    def finish(self, track: Track) -> dict[str, bytes]:
        """Waits for all that has been added, and returns the object files by their symbols."""
        self._sources.put(None)
        done = {symbol: code for symbol, code in self._code.items() if code is not None}
        for _ in track([symbol for symbol in self._code if symbol not in done]):
            if isinstance(outcome := self._outcomes.get(), BaseException):
                raise outcome
            done.update([outcome])
        return done

    def _new_worker(self, uses_numba: bool) -> Worker:
        self._workers.append(worker := Worker(uses_numba))
        self._cleanup.callback(worker.stop)
        return worker

    def _start_threads(self) -> None:
        self._cleanup.enter_context(_short_switch_interval())
        if not self._workers:
            # llvmlite lets only one thread of a process into LLVM, so more would not help.
            self._start(self._lower_all, None)
            self._start(self._compile_all, None)
            return
        self._start(self._lower_all, self._workers[0])
        for _ in range(min(core_count() - 1, _MOST_LLVM_WORKERS)):
            self._start(self._compile_all, self._new_worker(uses_numba=False))

    def _start(self, work: Callable[[Worker | None], None], worker: Worker | None) -> None:
        def run() -> None:
            try:
                work(worker)
            except BaseException as error:
                self._outcomes.put(error)

        thread = Thread(target=run, name="refc-compile")
        thread.start()
        self._threads.append(thread)

    def _lower_all(self, worker: Worker | None) -> None:
        while (job := self._sources.get()) and not self._is_stopped:
            source, symbol, imports = job
            text = self._run(worker, "lower", source, symbol, imports)
            self._texts.put((-len(text), symbol, text))
        self._texts.put(_NO_MORE_TEXTS)
        if worker:
            self._compile_all(worker)

    def _compile_all(self, worker: Worker | None) -> None:
        while (job := self._texts.get()) is not _NO_MORE_TEXTS and not self._is_stopped:
            _, symbol, text = job
            code = self._run(worker, "compile", text)
            store(symbol.removeprefix(_PREFIX), code)
            self._outcomes.put((symbol, code))
        self._texts.put(_NO_MORE_TEXTS)  # The other threads wait for it too.

    def _run(self, worker: Worker | None, stage: str, *arguments: object) -> Any:
        """Runs a stage. If a worker fails through a kernel's fault, this raises the error."""
        if worker and (result := worker.run(stage, self._processor, *arguments)):
            return result
        if self._is_stopped:
            raise InterruptedError
        return run_stage(stage, self._processor, *arguments)


def _subroutines_in(source: str) -> dict[str, str]:
    """Returns the source of each shared subroutine, with that of the helpers which it calls."""
    needs, found = dict[str, dict[str, None]](), {}
    for text, kind, name in _DEFINITION.findall(source):
        callees = [x for x in _CALL.findall(text) if x in needs]
        needs[name] = {**{x: None for callee in callees for x in needs[callee]}, text: None}
        if kind == "shared":
            found[name] = "".join(needs[name])
    return found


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
