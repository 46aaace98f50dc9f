"""Times refc beside XLA and IREE, and prints a Markdown table. It needs the `bench` extra.

Results are checked against XLA's first.
"""

import argparse
import sys

import jax
import numpy as np
from programs import PROGRAMS, instantiate
from science import WORKLOADS
from turns import Race, summary

import refc

SCIENCE = {make.__name__: make for make in WORKLOADS}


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


def lower(name):
    function, arguments = SCIENCE[name]() if name in SCIENCE else instantiate(name)
    return jax.jit(lambda *xs: jax.tree.leaves(function(*xs))).lower(*arguments), arguments


def measure(name):
    """Returns the seconds a call of each engine that agrees with XLA, and refc's first result."""
    with Race() as race:
        for engine in ("XLA", "refc") if name in SCIENCE else ENGINES:
            try:
                race.enter(engine, ENGINES[engine], lower, name)
            except Exception as error:
                if engine in ("XLA", "refc"):
                    raise
                print(f"{engine} fails on {name}: {type(error).__name__}", file=sys.stderr)
        return race.seconds_a_call(), race.first_seconds["refc"]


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
    print(f"\nSpeed-ups: {summary(speedups.values())}")
    if options.plot:
        plot(speedups, options.plot)


if __name__ == "__main__":
    main()
