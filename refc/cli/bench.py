"""`refc bench` times or profiles calls of a program or an artifact."""

import argparse
import json
import statistics
import time
from pathlib import Path

from refc.cli import calling, stdio
from refc.elements import Array
from refc.errors import ArgumentError
from refc.files import write_atomically
from refc.iree.benchmark_report import FORMATS, UNITS, Repetition, as_json, rows_of
from refc.iree.run_flags import BENCH_FLAGS
from refc.options.parsing import count, flags_of, number
from refc.options.spellings import Spelling
from refc.profiling import profile_of
from refc.profiling.counting import counts_of
from refc.profiling.report import Counts, Profile
from refc.profiling.timing import Timed, made_up_inputs
from refc.runtime.module import Function

_FEWEST_CALLS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    calling.add_arguments(parser)
    calling.add_load_flags(parser)
    flag = flags_of(parser.add_argument_group("timing"))
    flag("--seconds SECONDS", "how long to keep calling (default: 1)", type=number, default=1.0)
    flag("--calls N", "make this many calls instead", type=count)
    flag("--repetitions N", "how often to measure", type=count, default=1)
    flag("--format", "the format to print", choices=("text", *FORMATS), default="text")
    flag("--time-unit", choices=UNITS, default="ms")
    flag("--report FILE", "also write the times there as JSON", type=Path)
    flag("--profile", "time each dispatch, beside the device's limits")
    flag("--trace FILE", "profile, and write a trace for Perfetto there", type=Path)
    flag("--counters", "count bank conflicts, sectors and idle threads")
    parser.epilog = (
        "Without --input, floats are random, and integers and booleans are zero. "
        "It also takes the flags of iree-benchmark-module, and then prints as that does."
    )


def spellings() -> dict[str, Spelling]:
    return BENCH_FLAGS


def run(arguments: argparse.Namespace) -> None:
    stdio.require_apart(arguments, ("report", arguments.report), ("trace", arguments.trace))
    if arguments.profile or arguments.trace or arguments.counters:
        _profile(arguments)
        return
    start = time.perf_counter()
    function, inputs = calling.prepare(arguments)
    inputs = inputs or made_up_inputs(function)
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


def _length(arguments: argparse.Namespace) -> tuple[int, float]:
    """Returns the fewest calls and the fewest seconds that one repetition takes."""
    return (arguments.calls, 0) if arguments.calls else (_FEWEST_CALLS, arguments.seconds)


def _measure(function: Function, inputs: list[Array], arguments: argparse.Namespace) -> Repetition:
    calls, seconds = _length(arguments)
    times, cpu_start, end = list[float](), time.process_time(), time.perf_counter() + seconds
    while (before := time.perf_counter()) < end or len(times) < calls:
        function(*inputs)
        times.append(time.perf_counter() - before)
    return Repetition(times, time.process_time() - cpu_start)


def _summary(seconds: list[float], unit: str) -> str:
    figures = (("median", statistics.median), ("fastest", min), ("slowest", max))
    parts = [f"{name} {UNITS[unit] * of(seconds):.4g} {unit}" for name, of in figures]
    return f"{', '.join(parts)}, over {len(seconds)} calls"


def _profile(arguments: argparse.Namespace) -> None:
    if arguments.format not in ("text", "json"):
        raise ArgumentError(f"a profile is printed as text or json, not as {arguments.format}")
    if arguments.counters and (arguments.profile or arguments.trace):
        cause = "--counters takes no times; --profile alone gives both on cuda-emulator"
        raise ArgumentError(cause)
    if arguments.counters and not (arguments.device or arguments.target):
        arguments.device = "cuda-emulator"
    inputs = calling.inputs_for(arguments)
    artifact, device, parameters = calling.to_load(arguments)
    timed = Timed(artifact, inputs, arguments.function, device, parameters)
    if arguments.counters:
        _report(counts_of(timed), arguments)
        return
    calls, seconds = _length(arguments)
    profile = profile_of(timed, seconds * arguments.repetitions, calls * arguments.repetitions)
    _report(profile, arguments)
    if arguments.trace:
        write_atomically(arguments.trace, json.dumps(profile.trace()).encode())


def _report(found: Profile | Counts, arguments: argparse.Namespace) -> None:
    data = json.dumps(found.as_dict(), indent=2)
    print(data if arguments.format == "json" else found)
    if arguments.report:
        write_atomically(arguments.report, data.encode())
