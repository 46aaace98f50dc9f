"""`refc bench`."""

import argparse
import math
import statistics
import time

import numpy as np

from refc.cli import calling
from refc.elements import Array
from refc.errors import ArgumentError
from refc.runtime.module import Function

_FEWEST_CALLS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    calling.add_arguments(parser)
    parser.add_argument(
        "--seconds", type=seconds, default=1.0, help="how long to keep calling (default: 1)"
    )
    parser.epilog = "Without --input, floats are random, and integers and booleans are zero."


def seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def run(arguments: argparse.Namespace) -> None:
    start = time.perf_counter()
    function, inputs = calling.prepare(arguments)
    inputs = inputs or _made_up_inputs(function)
    function(*inputs)
    first = time.perf_counter() - start

    times: list[float] = []
    end = time.perf_counter() + arguments.seconds
    while (before := time.perf_counter()) < end or len(times) < _FEWEST_CALLS:
        function(*inputs)
        times.append(1e3 * (time.perf_counter() - before))
    print(
        f"@{function.name}: median {statistics.median(times):.4g} ms, fastest {min(times):.4g} ms, "
        f"slowest {max(times):.4g} ms, over {len(times)} calls; first result after {first:.2f} s"
    )


def _made_up_inputs(function: Function) -> list[Array]:
    random, inputs = np.random.default_rng(0), []
    for spec in function.inputs:
        shape = [size for size in spec.shape if size is not None]
        if len(shape) < len(spec.shape):
            raise ArgumentError(f"{function} has dynamic sizes; give its arguments with --input")
        is_whole = np.can_cast(spec.dtype, np.int64) or np.can_cast(spec.dtype, np.uint64)
        values = np.zeros(shape) if is_whole else random.standard_normal(shape)
        inputs.append(values.astype(spec.dtype))
    return inputs
