"""Runs one test case from a file: finds what kind of test it is, and whether it passes."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import ModuleOp

from refc.compiler import compile_module
from refc.conformance import diagnostics, host_checks, programs, run_lines
from refc.conformance.cases import Case, Outcome, contents_of, is_binary
from refc.conformance.engines import Run
from refc.conformance.faults.files import stored_beside
from refc.dialects.upstream.func import Func, entry_points
from refc.elements import Array, restored
from refc.errors import ArgumentError, CompileError, Error
from refc.frontends.onnx import is_onnx
from refc.host import checks, comparison
from refc.inputs import read_program
from refc.options import targets_for
from refc.runtime.loading import load
from refc.runtime.module import Module

Call = Callable[..., Sequence[Array]]
DataSets = dict[str, tuple[list[Array], list[Array]]]  # Each has arguments and expected results.


@dataclass(frozen=True)
class Judge:
    target: str
    flags: Namespace  # These are the compiler's flags.
    rtol: float  # `rtol` and `atol` apply to the results in .npz files.
    atol: float
    is_strict: bool  # If this is set, the tolerance rule never applies.
    read_value: Callable[[str], Array]  # This parses an `--input` of a RUN line.
    # This is another compiler, which runs the cases in place of `target`.
    engine: Run | None = None

    def __call__(self, case: Case) -> Outcome:
        try:
            return self._decide(case)
        except host_checks.Unsuitable as error:
            return Outcome("skipped", str(error))
        except (Error, OSError) as error:
            return Outcome("failed", str(error))

    def run_on_target(self, text: str, arguments: Sequence[Array]) -> Sequence[Array]:
        """Compiles a program for the target with the flags, and runs it. This makes an engine."""
        return self._loaded(read_program(text, "program.mlir"))["main"].results(*arguments)

    def _loaded(self, module: ModuleOp) -> Module:
        targets = targets_for(self.target, self.flags.device)
        return load(compile_module(module, targets, self.flags), self.flags.device)

    def _decide(self, case: Case) -> Outcome:
        contents = contents_of(case.path)
        source = case.source(contents)
        text, whole_text = (
            "" if is_binary(contents) else x.decode(errors="replace") for x in (source, contents)
        )
        if lines := diagnostics.expected_lines(text):
            self._require_refc("is about a verifier")
            objection = diagnostics.objection(_refusal(source, case), lines)
            return Outcome("failed", objection) if objection else Outcome("passed", "is refused")
        module = read_program(source, str(case.path))
        script = run_lines.Script.of(whole_text)
        if script.only_verifies and not programs.has_checks(module):
            self._require_refc("is about a verifier")
            return Outcome("passed", "verifies")
        allows_rule = not self.is_strict and programs.may_differ_in_rounding(module)
        with checks.tallying(allows_rule) as tally:
            if data_sets := _data_sets(case, contents):
                self._compare_with_stored(module, text, data_sets)
            else:
                return self._run_script(module, script, text, tally)
        return Outcome("passed", by_rule=tally.by_rule > 0)

    def _require_refc(self, reason: str) -> None:
        if self.engine:
            raise host_checks.Unsuitable(f"{reason}, and an engine only runs programs")

    def _run_script(
        self, module: ModuleOp, script: run_lines.Script, text: str, tally: checks.Tally
    ) -> Outcome:
        has_checks = programs.has_checks(module)
        functions = [f for f in programs.roots(module) if len(f.inputs) == len(script.inputs)]
        if not (functions or has_checks or script.checks_output):
            self._require_refc("has nothing to run")
            compile_module(module, [self.target], self.flags)
            return Outcome("passed", "compiles")
        inputs = list(map(self.read_value, script.inputs))
        calls = self._compiled(module, functions, hides_constants=True) if functions else {}
        results = {name: call(*inputs) for name, call in calls.items()}
        if script.checks_output:
            output = "".join(run_lines.transcript(*item) for item in results.items())
            tally.checks += run_lines.match_check_lines(text, output)
        if has_checks and not tally.checks:
            return Outcome("failed", "none of its checks ran")
        return Outcome("passed", "" if tally.checks else "runs", by_rule=tally.by_rule > 0)

    def _compare_with_stored(self, module: ModuleOp, text: str, data_sets: DataSets) -> None:
        public = entry_points(module)
        mains = [function for function in public if function.sym_name == "main"] or public
        if len(mains) != 1:
            raise CompileError(f"{next(iter(data_sets))} needs a public function @main")
        [main] = mains
        if self.engine and text and main.sym_name == "main" and not programs.has_checks(module):
            # The engine gets the file's text unchanged.
            call: Call = partial(_on_engine, self.engine, text)
        else:
            [call] = self._compiled(module, mains, hides_constants=not main.inputs).values()
        compare = partial(comparison.near, atol=self.atol, rtol=self.rtol)
        for name, (arguments, expected) in data_sets.items():
            results = call(
                *(host_checks.as_arguments_of(main, arguments) if self.engine else arguments)
            )
            if len(results) != len(expected):
                raise ArgumentError(f"{name} has {len(expected)} results, not {len(results)}")
            for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
                label = f"out{position}" + (f" of {name}" if len(data_sets) > 1 else "")
                checks.expect(label, result, restored(wanted, result.dtype), compare)

    def _compiled(
        self, module: ModuleOp, functions: Sequence[Func], hides_constants: bool
    ) -> dict[str, Call]:
        if self.engine:
            on_engine = partial(host_checks.call, self.engine, module, hides_constants)
            return {f.sym_name: partial(on_engine, f.sym_name) for f in functions}
        programs.keep_public(module, functions)
        is_compiled = self.target != "reference"
        hidden = programs.constants_to_arguments(module) if hides_constants and is_compiled else {}
        loaded = self._loaded(module)

        def call(name: str, *arguments: Array) -> Sequence[Array]:
            return loaded[name].results(*arguments, *hidden.get(name, ()))

        return {function.name: partial(call, function.name) for function in loaded}


def _on_engine(engine: Run, text: str, *arguments: Array) -> Sequence[Array]:
    return engine(text, arguments)


def _data_sets(case: Case, contents: bytes) -> DataSets:
    """Finds the stored calls of a case: the arrays beside it, or an ONNX model's test data."""
    if not case.line and (stored := stored_beside(case.path)):
        return stored
    if not is_onnx(contents):
        return {}
    from refc.frontends.onnx.data_sets import read_data_sets

    return read_data_sets(case.path)


def _refusal(source: bytes, case: Case) -> CompileError | None:
    try:
        read_program(source, str(case.path))
    except CompileError as error:
        return error
    return None
