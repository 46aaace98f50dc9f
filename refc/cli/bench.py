"""`refc bench`."""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

from refc.cli import calling
from refc.elements import Array
from refc.errors import ArgumentError
from refc.files import write_atomically
from refc.iree.benchmark_report import FORMATS, UNITS, Repetition, as_json, rows_of
from refc.iree.run_flags import BENCH_FLAGS
from refc.options.parsing import count, number
from refc.options.spellings import Spelling
from refc.runtime.module import Function

_FEWEST_CALLS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    calling.add_arguments(parser)
    flag = parser.add_argument_group("timing").add_argument
    flag("--seconds", type=number, default=1.0, help="how long to keep calling (default: 1)")
    flag("--calls", type=count, metavar="N", help="or how many calls to make")
    flag("--repetitions", type=count, default=1, metavar="N", help="of the whole measurement")
    flag("--format", choices=("text", *FORMATS), default="text", help="of what is printed")
    flag("--time-unit", choices=UNITS, default="ms")
    flag("--report", type=Path, metavar="FILE", help="also write the times there as JSON")
    parser.epilog = (
        "Without --input, floats are random, and integers and booleans are zero. "
        "It also takes the flags of iree-benchmark-module, and then prints as that does."
    )


def spellings() -> dict[str, Spelling]:
    return BENCH_FLAGS


def run(arguments: argparse.Namespace) -> None:
    start = time.perf_counter()
    function, inputs = calling.prepare(arguments)
    inputs = inputs or _made_up_inputs(function)
    function(*inputs)
    first = time.perf_counter() - start

    repetitions = [_measure(function, inputs, arguments) for _ in range(arguments.repetitions)]
    rows = rows_of(function.name, repetitions, arguments.time_unit)
    if arguments.format in FORMATS:
        print(FORMATS[arguments.format](rows))
    else:
        for repetition in repetitions:
            summary = _summary(repetition.seconds, arguments.time_unit)
            print(f"@{function.name}: {summary}; first result after {first:.2f} s")
    if arguments.report:
        write_atomically(arguments.report, as_json(rows).encode())


def _measure(function: Function, inputs: list[Array], arguments: argparse.Namespace) -> Repetition:
    calls, seconds = (arguments.calls, 0) if arguments.calls else (_FEWEST_CALLS, arguments.seconds)
    times, cpu_start, end = list[float](), time.process_time(), time.perf_counter() + seconds
    while (before := time.perf_counter()) < end or len(times) < calls:
        function(*inputs)
        times.append(time.perf_counter() - before)
    return Repetition(times, time.process_time() - cpu_start)


def _summary(seconds: list[float], unit: str) -> str:
    figures = (("median", statistics.median), ("fastest", min), ("slowest", max))
    parts = [f"{name} {UNITS[unit] * of(seconds):.4g} {unit}" for name, of in figures]
    return f"{', '.join(parts)}, over {len(seconds)} calls"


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
