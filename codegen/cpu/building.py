"""This module gets a program's object files from the cache, from a worker, or by compiling here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from refc.abi import commands
from refc.abi.processors import Processor
from refc.cache import digest, lookup, store
from refc.codegen.cpu.worker import Worker, toolchain_digest

# A tracker shows progress through the names that it is given.
Track = Callable[[Sequence[str]], Iterable[str]]

_PREFIX = "refc_"  # A kernel's symbol is this, followed by its key in the cache.


class Built(NamedTuple):
    replay: bytes
    objects: dict[str, bytes]  # The key is the symbol that the object file defines.
    symbols: dict[str, str]  # The key is the kernel's name.


def build(
    kernels: Mapping[str, str], processor: Processor, track: Track, worker: Worker | None = None
) -> Built:
    """Builds the `kernels`, which are sources by name, and stops the worker.

    Equal sources share one object file.
    """
    symbols = {
        source: _PREFIX + digest(toolchain_digest(), repr(processor), source)
        for source in (commands.REPLAY_SYMBOL, *kernels.values())
    }
    # The longest come first, so that LLVM has little left to do when Numba is done.
    sources = {symbols[source]: source for source in sorted(symbols, key=len, reverse=True)}
    cached = ((symbol, lookup(symbol.removeprefix(_PREFIX))) for symbol in sources)
    code = {symbol: found for symbol, found in cached if found is not None}

    def keep(symbol: str, found: bytes) -> None:
        store(symbol.removeprefix(_PREFIX), found)
        code[symbol] = found

    missing = [symbol for symbol in sources if symbol not in code]
    if worker:
        try:
            results = worker.compile([(symbol, sources[symbol]) for symbol in missing], processor)
            for _, result in zip(track(missing), results, strict=False):
                keep(*result)
        finally:
            worker.stop()
    # If a worker has failed through a kernel's fault, compiling that here raises the error.
    if missing := [symbol for symbol in missing if symbol not in code]:
        from refc.codegen.cpu.jobs import compile_all  # A warm cache needs no Numba.

        compile_all(((symbol, sources[symbol]) for symbol in track(missing)), processor, keep)
    return Built(
        code[symbols[commands.REPLAY_SYMBOL]],
        {symbols[source]: code[symbols[source]] for source in kernels.values()},
        {name: symbols[source] for name, source in kernels.items()},
    )
