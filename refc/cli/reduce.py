"""`refc reduce` shrinks a program on which an engine goes wrong."""

import argparse
from pathlib import Path

from refc.cli import engine_flags, stdio
from refc.conformance.engines.recipes import PROGRAM
from refc.conformance.faults.files import save, text_for
from refc.conformance.faults.locate import conclusion, locate
from refc.conformance.faults.reducer import reduce
from refc.conformance.faults.verdict import judge
from refc.conformance.findings import folder
from refc.conformance.findings.finding import Finding
from refc.errors import ArgumentError
from refc.files import claim
from refc.options.parsing import flags_of, number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    engine_flags.add_program_flags(parser)
    engine_flags.add_engine_flags(parser)
    flag = flags_of(parser)
    flag("-o --output FILE", "default: %(default)s", type=Path, default=Path("reduced.mlir"))
    flag("--finding FOLDER", "default: the output's name with -finding", type=Path)
    flag("--seconds SECONDS", "how long to keep trying (default: 120)", type=number, default=120)


def run(arguments: argparse.Namespace) -> int:
    engine, *others = engine_flags.engines(arguments)
    if others:
        raise ArgumentError("name one --engine; it is compared with the reference")
    path = arguments.output
    stdio.require_folder_for(path, "the program")
    if path.suffix == ".npz":
        raise ArgumentError("the program would replace its arrays; name another file", str(path))
    finding = arguments.finding or path.with_name(f"{path.stem}-finding")
    if finding.is_file():
        raise ArgumentError("a finding needs a folder, but this is a file", str(finding))
    program = engine_flags.program(arguments).judged_for(engine)
    claim(finding / PROGRAM, "finding's program")
    claim(path, "reduced program")
    claim(path.with_suffix(".npz"), "reduced program's arrays")
    with engine:
        verdict = judge(program, engine)
        found = None if verdict.kind == "failure" else locate(program, engine, verdict)
        if (kind := conclusion(verdict, found)) == "ill-conditioned":
            raise ArgumentError(
                f"the program is ill-conditioned, and no step is wrong on {engine.name}"
            )
        if kind not in ("fault", "failure"):
            raise ArgumentError(f"{engine.name} is right on this program, but for any rounding")
        small, verdict = reduce(program, engine, verdict, found, arguments.seconds)
        save(small, path, text_for(small, engine, verdict))
        folder.write(Finding(engine.name, small, verdict), engine, finding)
    print(f"{path} has {small.size} of {program.size} ops, and {path.stem}.npz has its arrays")
    print(f"{finding / folder.REPORT} describes it, with the engine's own commands")
    print(f"{engine.name}: {verdict.message}")
    return 0
