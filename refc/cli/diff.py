"""`refc diff` finds the first op, pass or dispatch at which an engine goes wrong."""

import argparse
import sys
from itertools import combinations

import numpy as np

from refc.cli import engine_flags, phases
from refc.cli.values import spell_value
from refc.codegen.machine import ANY_CPU, ANY_GPU
from refc.conformance.engines import Engine, own
from refc.conformance.faults import locate
from refc.conformance.faults.program import Program, Values, inputs_of, is_tensor
from refc.conformance.faults.verdict import Verdict, are_same, judge
from refc.dialects import flow
from refc.dialects.core.op import Op, walk
from refc.dialects.stablehlo.functions import has_only_its_formula
from refc.errors import ArgumentError
from refc.options import target_for
from refc.options.parsing import flags_of

_MOST_SHOWN = 12  # This many elements of each input are printed.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    engine_flags.add_program_flags(parser)
    engine_flags.add_engine_flags(parser)
    flag = flags_of(parser.add_mutually_exclusive_group())
    flag("--passes", "interpret it after each of refc's passes instead")
    flag("--dispatches", "name a dispatch of refc's, and not an op")
    flag("--nan", "find where the first NaN comes from instead")
    flag("--phases", "name the phase or pass of IREE after which the IR is wrong")
    flag = flags_of(parser)
    flag("--dumps PATH", "for --phases: a folder of dumps, or a log of --mlir-print-ir-after-all")
    flag("--keep-dumps FOLDER", "for --phases: where IREE writes the dumps, which then stay")
    parser.epilog = "Each engine is compared with the reference. Repeat --engine for several."


def run(arguments: argparse.Namespace) -> int:
    if arguments.phases:
        return phases.run(arguments)
    if arguments.dumps or arguments.keep_dumps:
        raise ArgumentError("--dumps and --keep-dumps need --phases")
    engines, program = engine_flags.engines(arguments), engine_flags.program(arguments)
    if not arguments.nan:
        _note_shared_formulas(program)
    if arguments.passes:
        if arguments.engine:
            raise ArgumentError("--passes runs on the reference, so it takes no --engine")
        return _diff_passes(program)
    verdicts: dict[str, Verdict] = {}
    for engine in engines:
        with engine:
            if arguments.nan:
                verdicts[engine.name] = _find_nan(program, engine)
            else:
                whole = _as_dispatches(program, engine) if arguments.dispatches else program
                verdicts[engine.name] = _diff(whole.judged_for(engine), engine)
    for (first, one), (second, other) in combinations(verdicts.items(), 2):
        if one.results and other.results:
            relation = "the same" if are_same(one.results, other.results) else "different"
            print(f"{first} and {second} give {relation} results")
    return int(any(verdict.is_bad for verdict in verdicts.values()))


def _note_shared_formulas(program: Program) -> None:
    if names := {op.name for op in walk(program.main) if has_only_its_formula(op)}:
        print(
            f"refc: note: the reference computes {', '.join(sorted(names))} by the formula that"
            " refc compiles, which is checked only against mpmath",
            file=sys.stderr,
        )


def _as_dispatches(program: Program, engine: Engine) -> Program:
    if not own.is_device(engine.name):
        raise ArgumentError(f"--dispatches needs a device of refc's, not '{engine.name}'")
    target = ANY_CPU if target_for(None, engine.name) == "cpu" else ANY_GPU
    return locate.as_dispatches(program, target)


def _diff(program: Program, engine: Engine) -> Verdict:
    verdict = judge(program, engine)
    found = locate.locate(program, engine, verdict)
    kind = locate.conclusion(verdict, found)
    headline = {
        "same": "gives the same results as the reference",
        "rounding": "differs from the reference by rounding alone",
        "ill-conditioned": "differs from the reference, but the program is ill-conditioned",
        "fault": "is at fault",
        "failure": "fails",
    }[kind]
    is_open = verdict.left_open and kind not in ("fault", "failure")
    if is_open:
        headline = "differs from the reference, as StableHLO allows"
    print(f"{engine.name} {headline}" + (f": {verdict.message}" if verdict.message else ""))
    if found:
        what = "diverges" if found.verdict.is_bad else "differs" if is_open else "rounds otherwise"
        company = "" if found.is_alone else ", though only together with the ops before it"
        print(f"{_spelled(found.op)} is the first that {what}{company}")
        _show_inputs(found.op, found.values)
        print(f"  {found.verdict.message}")
    if is_open:
        op = next(op for op in walk(program.main) if op in verdict.left_open)
        print(f"{_spelled(op)} has operands for which its result is up to the implementation")
    elif kind == "ill-conditioned":
        first = next((op for op in program.ops if op in verdict.unstable), None)
        where = f" of {_spelled(first)}" if first else ""
        print(f"rounding alone changes the results{where} beyond recognition, and no step is wrong")
    return verdict._replace(kind=kind)


def _diff_passes(program: Program) -> int:
    if not (found := locate.first_bad_pass(program)):
        print("every pass keeps the results, but for rounding")
        return 0
    step, verdict = found
    print(f"the pass {step.name} is the first that diverges: {verdict.message}")
    with Engine(f"after:{step.name}") as engine:
        _diff(program, engine)
    return 1


def _find_nan(program: Program, engine: Engine) -> Verdict:
    if not (found := locate.first_nan(program, engine)):
        print(f"{engine.name} makes no NaN")
        return Verdict("same")
    source, values = found
    if isinstance(source, Op):
        print(f"{_spelled(source)} makes the first NaN on {engine.name}")
        _show_inputs(source, values)
        for n, result in enumerate(filter(is_tensor, source.results)):
            places = np.argwhere(values[result] != values[result]).tolist()
            if places:
                count = f"{len(places)} of {values[result].size} elements"
                print(f"  result {n} is NaN in {count}, first at {places[0]}")
    else:
        print(f"argument {program.main.body.args.index(source)} has a NaN already")
    return Verdict("fault")


def _spelled(op: Op) -> str:
    if not isinstance(op, flow.Dispatch):
        return f"{op.where}: {op.name}"
    places = (inner.where.rsplit(":", 2)[1] for inner in walk(op.function) if inner.where)
    lines = ", ".join(sorted(set(places), key=int))
    return f"{op.where}: the dispatch @{op.callee} (source lines {lines})"


def _show_inputs(op: Op, values: Values) -> None:
    for n, value in enumerate(filter(is_tensor, inputs_of(op))):
        print(f"  input {n}: {spell_value(values[value], _MOST_SHOWN)}")
