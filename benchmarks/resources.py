"""Measures what a module takes of the machine: peak memory, CPU when idle, and time when crowded.

It needs Linux, two cores and the `bench` extra. Each figure comes from a process of its own.
"""

import argparse
import multiprocessing
import os
import resource
import runpy
import statistics
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
from beside_peers import on_refc, on_xla
from programs import PROGRAMS, instantiate

CALLS = 9
_ORIGINALS = []  # A caller keeps its arguments.


def on_refc_with_a_copy(lowered, arguments):
    """XLA works on a copy of NumPy's arrays. This compares what the two need beyond that."""
    return on_refc(lowered, list(map(np.array, arguments)))


def prepared(engine, name, workloads):
    """Returns a function that makes one call."""
    if workloads:
        makers = {make.__name__: make for make in runpy.run_path(workloads)["WORKLOADS"]}
    function, arguments = makers[name]() if workloads else instantiate(name)
    _ORIGINALS.append(arguments)
    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    return engine(lowered, arguments if engine is on_xla else jax.tree.leaves(arguments))


def seconds_a_call(call):
    return statistics.median(timeit.repeat(call, number=1, repeat=CALLS))


def peak_megabytes(engine, *program):
    """Returns the process's peak memory, over a compile with an empty cache and some calls."""
    with tempfile.TemporaryDirectory() as os.environ["REFC_CACHE_DIR"]:
        seconds_a_call(prepared(engine, *program))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def idle_share(*program):
    """Returns the share of one core that an idle module uses, over a second."""
    call = prepared(on_refc, *program)
    call()
    time.sleep(0.1)
    before = time.process_time()
    time.sleep(1)
    return time.process_time() - before


def seconds_with(threads, cores, *program):
    """The cores are taken away after loading, as by a container's quota, so refc cannot know."""
    os.environ["REFC_THREADS"] = str(threads)
    call = prepared(on_refc, *program)
    os.sched_setaffinity(0, cores)  # The pool's threads start later, and inherit this.
    return seconds_a_call(call)


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", metavar="PROGRAM", help=", ".join(PROGRAMS))
    parser.add_argument("--workloads", help="a file whose WORKLOADS make other programs")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    half = cores[: len(cores) // 2]

    print(
        "| Program | XLA's peak, MB | refc's | With a copy of the arguments | CPU when idle ",
        end="",
    )
    print("| Slow-down with 4 threads a core | With half of the cores taken away |")
    print("| --- " + "| ---: " * 6 + "|")
    for name in options.names:
        program = name, options.workloads
        engines = on_xla, on_refc, on_refc_with_a_copy
        peaks = [f"{apart(peak_megabytes, engine, *program):.0f}" for engine in engines]
        slowdowns = (
            apart(seconds_with, threads, used, *program)
            / apart(seconds_with, len(used), used, *program)
            for threads, used in [(4 * len(cores), cores), (len(cores), half)]
        )
        cells = [*peaks, f"{apart(idle_share, *program):.2%}"]
        print(
            f"| `{name}` |", *(f"{cell} |" for cell in [*cells, *map("{:.2f}".format, slowdowns)])
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["REFC_CACHE_DIR"]:
        main()
