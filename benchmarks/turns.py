"""Runs each engine in a process of its own, and times them in turns.

So a slow minute of the machine slows all alike, and no engine's threads spin while another runs.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import numpy as np

TURNS, SECONDS_A_TURN, PAUSE = 7, 0.2, 0.1
_call = None  # This calls the engine of this process.


def _start(engine, prepare, *arguments):
    """Starts an engine in this process. Returns the seconds to its first results, and those."""
    global _call
    prepared = prepare(*arguments)
    with tempfile.TemporaryDirectory() as os.environ["REFC_CACHE_DIR"]:
        before = time.perf_counter()
        _call = engine(*prepared)
        results = _call()
        results = [
            np.array(x) for x in (results if isinstance(results, tuple | list) else [results])
        ]
        return time.perf_counter() - before, results


def _take_turn():
    calls = max(3, int(SECONDS_A_TURN / timeit.timeit(_call, number=1)))
    seconds = statistics.median(timeit.repeat(_call, number=1, repeat=calls))
    time.sleep(PAUSE)
    return seconds


class Race(ExitStack):
    def __init__(self):
        super().__init__()
        self._processes, self._expected = {}, None
        self.first_seconds = {}  # Each includes a compile with an empty cache.

    def enter(self, name, engine, prepare, *arguments):
        """Adds `engine(*prepare(*arguments))`, which must give what the first engine does."""
        process = self.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        seconds, results = process.submit(_start, engine, prepare, *arguments).result()
        self._expected = self._expected or results
        for result, wanted in zip(results, self._expected, strict=True):
            np.testing.assert_allclose(result, wanted, atol=1e-4 * np.abs(wanted).max())
        self._processes[name], self.first_seconds[name] = process, seconds

    def seconds_a_call(self):
        processes = self._processes.values()
        turns = [[x.submit(_take_turn).result() for x in processes] for _ in range(TURNS)]
        return dict(zip(self._processes, np.median(turns, 0), strict=True))


def summary(speedups):
    mean, median = statistics.geometric_mean(speedups), statistics.median(speedups)
    return f"geometric mean {mean:.2f}, median {median:.2f}, worst {min(speedups):.2f}"
