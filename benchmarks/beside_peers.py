"""Times refc beside XLA and IREE, and prints a Markdown table. It needs the `bench` extra.

Each engine has a process to itself, and they take turns, so that a slow minute of the machine
slows all alike. Results are checked against XLA's first.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import jax
import numpy as np
from programs import PROGRAMS, instantiate
from science import WORKLOADS

import refc

TURNS, SECONDS_A_TURN = 7, 0.2
SCIENCE = {make.__name__: make for make in WORKLOADS}
_call = None  # This calls the engine of this process.


def on_refc(lowered, arguments):
    main = refc.load(refc.compile_str(lowered.as_text())).main
    return lambda: main(*arguments)


def on_xla(lowered, arguments):
    executable, placed = lowered.compile(), jax.device_put(arguments)
    return lambda: jax.block_until_ready(executable(*placed))


def on_iree(lowered, arguments, *flags):
    import iree.compiler
    import iree.runtime

    flags = ["--iree-llvmcpu-target-cpu=host", *flags]
    code = iree.compiler.compile_str(
        lowered.as_text(), target_backends=["llvm-cpu"], extra_args=flags
    )
    module = iree.runtime.load_vm_flatbuffer(code, driver="local-task")
    device = iree.runtime.get_device("local-task")
    placed = [iree.runtime.asdevicearray(device, x) for x in arguments]
    return lambda: module.main(*placed)


def on_iree_optimised(lowered, arguments):
    return on_iree(lowered, arguments, "--iree-opt-level=O3", "--iree-opt-data-tiling")


ENGINES = {"XLA": on_xla, "IREE": on_iree, "IREE O3": on_iree_optimised, "refc": on_refc}


def start(engine, name):
    """Starts an engine in this process. Returns the seconds to its first results, and those."""
    global _call
    function, arguments = SCIENCE[name]() if name in SCIENCE else instantiate(name)
    lowered = jax.jit(function).lower(*arguments)
    with tempfile.TemporaryDirectory() as os.environ["REFC_CACHE_DIR"]:
        before = time.perf_counter()
        _call = ENGINES[engine](lowered, arguments)
        results = [np.array(x) for x in jax.tree.leaves(_call())]
        return time.perf_counter() - before, results


def take_turn():
    calls = max(3, int(SECONDS_A_TURN / timeit.timeit(_call, number=1)))
    return statistics.median(timeit.repeat(_call, number=1, repeat=calls))


def measure(name):
    """Returns the seconds a call, and to the first result, of each engine that agrees with XLA."""
    with ExitStack() as stack:
        processes, firsts, expected = {}, {}, None
        for engine in ("XLA", "refc") if name in SCIENCE else ENGINES:
            process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            try:
                firsts[engine], results = (
                    stack.enter_context(process).submit(start, engine, name).result()
                )
                expected = expected or results
                for result, wanted in zip(results, expected, strict=True):
                    np.testing.assert_allclose(result, wanted, atol=1e-4 * np.abs(wanted).max())
                processes[engine] = process
            except Exception as error:
                if engine in ("XLA", "refc"):
                    raise
                print(f"{engine} fails on {name}: {type(error).__name__}", file=sys.stderr)
        turns = [[p.submit(take_turn).result() for p in processes.values()] for _ in range(TURNS)]
    return dict(zip(processes, np.median(turns, 0), strict=True)), firsts["refc"]


def plot(speedups, path):
    from matplotlib import pyplot

    names = sorted(speedups, key=speedups.get)
    figure, axes = pyplot.subplots(figsize=(7, 0.25 * len(names) + 1), layout="constrained")
    bars = axes.barh(names, [speedups[name] - 1 for name in names], left=1)
    axes.bar_label(bars, [f" {speedups[name]:.1f}" for name in names])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="refc's speed over the faster of XLA and IREE")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5", "1", "2", "5", "10", "20", "50"])
    axes.margins(x=0.1, y=0.01)
    with pyplot.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROGRAM", help=", ".join(PROGRAMS))
    parser.add_argument("--plot", metavar="FILE.svg", help="also draw the speed-ups")
    parser.add_argument("--science", action="store_true", help="time science.py, beside XLA alone")
    options = parser.parse_args()
    programs = SCIENCE if options.science else PROGRAMS
    names = options.names or programs
    if unknown := set(names) - set(programs):
        parser.error(f"there is no program {unknown.pop()}")

    engines = ["XLA", "refc"] if options.science else ["XLA", "IREE", "refc"]
    titles = "".join(f"{engine}, ms | " for engine in engines)
    print(f"| Program | {titles}Speed-up | refc's first result, s |")
    print("| --- |" + " ---: |" * (len(engines) + 2))
    speedups = {}
    for name in names:
        seconds, first = measure(name)
        xla, ours = seconds.pop("XLA"), seconds.pop("refc")
        iree = min(seconds.values(), default=np.inf)
        speedups[name] = min(xla, iree) / ours
        shown = (xla, ours) if options.science else (xla, iree, ours)
        times = " | ".join(f"{1e3 * x:.3g}" if x < np.inf else "fails" for x in shown)
        print(f"| `{name}` | {times} | {speedups[name]:.2f} | {first:.1f} |", flush=True)
    print(f"\nGeometric mean of the speed-ups: {statistics.geometric_mean(speedups.values()):.2f}")
    if options.plot:
        plot(speedups, options.plot)


if __name__ == "__main__":
    main()
