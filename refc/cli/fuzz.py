"""`refc fuzz` compares engines with the reference on random programs, and reduces its findings."""

import argparse
import time
from contextlib import ExitStack
from pathlib import Path

from refc.cli import engine_flags, stdio
from refc.conformance.faults.files import save
from refc.conformance.faults.program import Program
from refc.conformance.findings.campaign import Campaign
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
    engines = engine_flags.engines(arguments)
    campaigns = [Campaign(x, arguments.output, arguments.reduce_seconds) for x in engines]
    done = 0
    try:
        with ExitStack() as stack, Progress() as progress:
            for engine in engines:
                stack.enter_context(engine)
            for seed in progress.track("program", seeds, len(seeds)):
                _fuzz(seed, campaigns, arguments)
                done += 1
                if arguments.seconds is not None and time.monotonic() - started > arguments.seconds:
                    break
    finally:  # The totals are printed after Ctrl-C too.
        for campaign in campaigns:
            _print_totals(campaign)
        print(f"{_counted(done, 'program')}; go on with --seed {arguments.seed + done}")
    return int(any(campaign.groups for campaign in campaigns))


def _fuzz(seed: int, campaigns: list[Campaign], arguments: argparse.Namespace) -> None:
    text, inputs = generate(seed, arguments.large)
    program = Program(parse(text, f"seed {seed}"), inputs)
    if arguments.keep:
        arguments.output.mkdir(parents=True, exist_ok=True)
        save(program, arguments.output / f"{seed}.mlir", program.text)
    for campaign in campaigns:
        if new := campaign.examine(program, f"--seed {seed} --large {arguments.large:g}"):
            where = f"{arguments.output / new.name} ({_counted(new.program.size, 'op')})"
            stdio.print_over_progress(f"{where}: {new.engine}: {new.verdict.message}")


def _print_totals(campaign: Campaign) -> None:
    tally = campaign.tally
    unsure = f"{tally['ill-conditioned']} ill-conditioned, " if tally["ill-conditioned"] else ""
    print(
        f"{campaign.engine.name}: {tally['same']} the same, {tally['rounding']} rounded otherwise, "
        f"{unsure}{tally['fault']} wrong, {tally['failure']} failed"
    )
    for name, programs in campaign.groups.most_common():
        print(f"  {name}: {_counted(programs, 'program')}")


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
