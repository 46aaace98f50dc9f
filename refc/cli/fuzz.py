"""`refc fuzz` compares engines with the reference on random programs, and reduces its findings."""

import argparse
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from refc.cli import engine_flags, stdio
from refc.conformance.engines import Engine
from refc.conformance.faults.files import save
from refc.conformance.faults.locate import locate
from refc.conformance.faults.program import Program
from refc.conformance.faults.reducer import reduce
from refc.conformance.faults.verdict import Verdict, judge
from refc.conformance.fuzzing import generate
from refc.errors import ArgumentError
from refc.lowering.text import parse
from refc.options.parsing import count, flags_of, number, size
from refc.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    engine_flags.add_engine_flags(parser)
    flag = flags_of(parser)
    flag("--seed SEED", "the first seed; each program takes the next", type=size, default=0)
    flag("-n --count N", "programs (default: 100)", type=count, default=100)
    flag("--seconds SECONDS", "start no further program after this long", type=number)
    help = "the share of programs with large sizes (default: 0.3)"
    flag("--large SHARE", help, type=share, default=0.3)
    flag("--reduce-seconds SECONDS", "for each finding (default: 60)", type=number, default=60)
    flag("-o --output FOLDER", "default: %(default)s", type=Path, default=Path("findings"))
    flag("--keep", "write every program there, and not only findings")
    parser.epilog = "Each engine is compared with the reference. Repeat --engine for several."


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ValueError(text)
    return float(text)


def run(arguments: argparse.Namespace) -> int:
    if arguments.output.is_file():
        raise ArgumentError("findings need a folder, but this is a file", str(arguments.output))
    seeds, started = range(arguments.seed, arguments.seed + arguments.count), time.monotonic()
    tallies = {engine: Counter[str]() for engine in engine_flags.engines(arguments)}
    done = 0
    try:
        with ExitStack() as stack, Progress() as progress:
            for engine in tallies:
                stack.enter_context(engine)
            for seed in progress.track("program", seeds, len(seeds)):
                _fuzz(seed, tallies, arguments)
                done += 1
                if arguments.seconds is not None and time.monotonic() - started > arguments.seconds:
                    break
    finally:  # The totals are printed after Ctrl-C too.
        for engine, tally in tallies.items():
            print(
                f"{engine.name}: {tally['same']} the same, {tally['rounding']} rounded otherwise, "
                f"{tally['fault']} wrong, {tally['failure']} failed"
            )
        print(f"{_counted(done, 'program')}; go on with --seed {arguments.seed + done}")
    return int(any(tally["fault"] or tally["failure"] for tally in tallies.values()))


def _fuzz(seed: int, tallies: dict[Engine, Counter[str]], arguments: argparse.Namespace) -> None:
    text, inputs = generate(seed, arguments.large)
    program = Program(parse(text, f"seed {seed}"), inputs)
    if arguments.keep:
        _save(program, arguments.output / f"{seed}.mlir")
    for position, (engine, tally) in enumerate(tallies.items()):
        small, verdict = _examine(program, engine, arguments.reduce_seconds)
        tally[verdict.kind] += 1
        if verdict.is_bad:
            suffix = f"-{position}" if len(tallies) > 1 else ""
            path = arguments.output / f"{seed}-reduced{suffix}.mlir"
            _save(program, arguments.output / f"{seed}.mlir")
            _save(small, path)
            finding = f"{path} ({_counted(small.size, 'op')}): {engine.name}: {verdict.message}"
            stdio.print_over_progress(finding)


def _examine(program: Program, engine: Engine, seconds: float) -> tuple[Program, Verdict]:
    """Judges the engine on a program, and returns the program reduced if the engine goes wrong."""
    verdict = judge(program, engine)
    if not verdict.is_bad:
        return program, verdict
    found = None if verdict.kind == "failure" else locate(program, engine, verdict)
    # Every op is right, so rounding has only tipped a comparison.
    if found and not found.verdict.is_bad:
        return program, found.verdict
    return reduce(program, engine, verdict, found, seconds)


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _save(program: Program, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    save(program, path)
