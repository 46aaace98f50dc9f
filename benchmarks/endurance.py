"""Calls one module from many threads, checks every result, and watches the process's memory."""

import argparse
import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import refc

# The program has a result of each kind: small, dynamic, in a donated argument, and from a global.
PROGRAM = """
util.global private mutable @calls = dense<0> : tensor<i32>

func.func @count() -> tensor<i32> {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %old = util.global.load @calls : tensor<i32>
  %new = stablehlo.add %old, %one : tensor<i32>
  util.global.store %new, @calls : tensor<i32>
  return %new : tensor<i32>
}

func.func @square(%x: tensor<?x16xi32>) -> tensor<?x16xi32> {
  %y = stablehlo.multiply %x, %x : tensor<?x16xi32>
  return %y : tensor<?x16xi32>
}

func.func @store(%cache: tensor<2048xi32> {tf.aliasing_output = 0 : i32}, %x: tensor<1xi32>,
                 %at: tensor<i32>) -> tensor<2048xi32> {
  %new = stablehlo.dynamic_update_slice %cache, %x, %at
      : (tensor<2048xi32>, tensor<1xi32>, tensor<i32>) -> tensor<2048xi32>
  return %new : tensor<2048xi32>
}
"""
FUNCTIONS = 3
ROWS = np.arange(16 << 14, dtype=np.int32).reshape(-1, 16) % 1009


def call_each(module, seed, turns):
    """Gives the number of wrong results, and the counts that this thread drew."""
    random, wrong, counts = np.random.default_rng(seed), 0, []
    cache, expected = np.zeros((2, 2048), np.int32)
    for turn in range(turns):
        # Now and then a call is large enough for the thread pool.
        rows = len(ROWS) if turn % 64 == 0 else random.integers(200)
        x, at = ROWS[random.integers(99) :][:rows], int(random.integers(2048))
        squares = module.square(x)
        cache, expected[at] = module.store(cache, np.int32([turn]), at), turn
        counts.append(int(module.count()))
        wrong += (not np.array_equal(squares, x * x)) + (not np.array_equal(cache, expected))
    return wrong, counts


def wrong_results(module, threads, calls):
    """Makes about `calls` calls, and counts the wrong results. Each count must be drawn once."""
    turns, first = -(-calls // (threads * FUNCTIONS)), int(module.count()) + 1
    with ThreadPoolExecutor(threads) as callers:
        found = list(callers.map(lambda n: call_each(module, [first, n], turns), range(threads)))
    missed = set(range(first, first + threads * turns)).difference(*(x for _, x in found))
    return sum(wrong for wrong, _ in found) + len(missed)


def resident_megabytes():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) / 1024


def main():
    parser = argparse.ArgumentParser(description=f"{__doc__} It needs Linux.")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=8)
    options = parser.parse_args()
    module, wrong = refc.load(refc.compile_str(PROGRAM, [options.target])), 0
    print("| Calls | Wrong results | Resident MB | Python's blocks |\n" + "| ---: " * 4 + "|")
    for tenth in range(1, 11):
        wrong += wrong_results(module, options.threads, options.calls // 10)
        gc.collect()
        memory = f"{resident_megabytes():.1f} | {sys.getallocatedblocks()}"
        print(f"| {tenth * options.calls // 10} | {wrong} | {memory} |", flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
