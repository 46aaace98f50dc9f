"""Shows how the models of models.py divide their work on a machine with more cores than this one.

It evaluates each artifact's commands for that many threads, and weighs each dispatch by its time
here. The bound is the speed-up over one thread if tasks were equal, and memory and barriers free.
"""

import argparse
import statistics

import models
import numpy as np
from beside_runtimes import module_and_tensors

import refc
from refc.abi import commands
from refc.abi.processors import thread_count
from refc.profiling.timing import Timed
from refc.runtime.artifact import Artifact
from refc.runtime.replay.command_loop import advance

CALLS = 5


def task_counts(artifact, threads):
    """Returns the number of tasks of each dispatch in `main`, which has no loop or dynamic size."""
    opened = Artifact(artifact)
    plan = opened.plans(opened.targets["cpu"])["main"]
    decoded, registers, counts, at = commands.decode(plan.commands), list(plan.registers), [], 0
    registers[commands.THREADS] = threads
    while True:
        command, at = decoded[advance(decoded, registers, at)]
        if isinstance(command, commands.Return):
            return np.array(counts)
        if isinstance(command, commands.Dispatch):
            counts.append(registers[command.tasks])


def main():
    known = [make.__name__ for make in (*models.COMMON, *models.WORKLOADS)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(known))
    parser.add_argument("--threads", type=int, default=64)
    options = parser.parse_args()
    threads = options.threads
    print("| Model | Dispatches | Tasks, median | Time with a task for each thread | Bound |")
    print("| --- |" + " ---: |" * 4)
    for name in options.names or known:
        module, tensors = module_and_tensors(name)
        artifact = refc.export(module, tensors)
        timed = Timed(artifact, [x.numpy() for x in tensors])
        seconds = np.median([[x.seconds for x in timed.call().runs] for _ in range(CALLS)], 0)
        here, there = (task_counts(artifact, n) for n in (thread_count(), threads))
        work = seconds * np.minimum(here, thread_count())
        bound = work.sum() / (work * np.ceil(there / threads) / there).sum()
        share, median = work[there >= threads].sum() / work.sum(), statistics.median(there)
        print(f"| `{name}` | {len(there)} | {median:.0f} | {share:.0%} | {bound:.0f} |", flush=True)


if __name__ == "__main__":
    main()
