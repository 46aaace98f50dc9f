"""Object files for a program's kernels: from the cache, from a worker, or compiled here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from refc.abi import commands
from refc.abi.processors import Processor
from refc.cache import digest, lookup, store
from refc.codegen.cpu.worker import Worker, toolchain_digest

# Shows progress through the names that it is given.
Track = Callable[[Sequence[str]], Iterable[str]]

_PREFIX = "refc_"  # a kernel's symbol is this and its key in the cache


class Built(NamedTuple):
    replay: bytes
    objects: dict[str, bytes]  # by the symbol that each defines
    symbols: dict[str, str]  # by the name of a kernel


def build(
    kernels: Mapping[str, str], processor: Processor, track: Track, worker: Worker | None = None
) -> Built:
    """`kernels` are sources by name. Equal ones share an object file. It stops the worker."""
    symbols = {
        source: _PREFIX + digest(toolchain_digest(), repr(processor), source)
        for source in (commands.REPLAY_SYMBOL, *kernels.values())
    }
    # The longest first, so that LLVM has little left to do when Numba is done.
    missing = {symbols[source]: source for source in sorted(symbols, key=len, reverse=True)}
    code: dict[str, bytes] = {}

    def keep(symbol: str, found: bytes) -> None:
        store(symbol.removeprefix(_PREFIX), found)
        code[symbol] = found
        del missing[symbol]

    for symbol in list(missing):
        if (found := lookup(symbol.removeprefix(_PREFIX))) is not None:
            code[symbol] = found
            del missing[symbol]
    if worker:
        try:
            results = worker.compile(list(missing.items()), processor)
            for _, result in zip(track(list(missing)), results, strict=False):
                keep(*result)
        finally:
            worker.stop()
    if missing:  # whatever made a worker fail is raised here, if it is the kernel's fault
        from refc.codegen.cpu.jobs import compile_all  # a warm cache needs no Numba

        compile_all(((symbol, missing[symbol]) for symbol in track(list(missing))), processor, keep)
    return Built(
        code[symbols[commands.REPLAY_SYMBOL]],
        {symbols[source]: code[symbols[source]] for source in kernels.values()},
        {name: symbols[source] for name, source in kernels.items()},
    )
