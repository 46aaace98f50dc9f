"""The `interpreter` dialect of StableHLO's tests, which starts processes and watches values."""

from functools import partial
from itertools import islice
from typing import Any

from xdsl.ir import Operation

from refc.dialects.core.grid import Grid, Process
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import STRING, SYMBOL, list_kind
from refc.dialects.core.op import Op, Operand, Operands, Property, walk
from refc.dialects.core.types import TensorType
from refc.dialects.func import Call, Function, function_named
from refc.dialects.stablehlo.tuples import VALUES
from refc.host import calls, streams

MAX_PROCESSES = 1024


class RunParallel(Op):
    """Runs `programs[replica][partition]` on each process. Operands and results are in that order.

    `infeed` names the functions whose results the infeed holds.
    """

    name = "interpreter.run_parallel"
    is_pure = False
    result_count = None
    result_accepts = VALUES
    print = Operation.print
    inputs = Operands(VALUES)
    programs = Property(list_kind(list_kind(SYMBOL)))
    infeed = Property(list_kind(SYMBOL), default=())

    @property
    def functions(self) -> list[Function]:
        return [function_named(name, self) for row in self.programs for name in row]

    @property
    def feeders(self) -> list[Function]:
        return [function_named(name, self) for name in self.infeed]

    def check(self) -> None:
        functions = self.functions
        is_grid = len(set(map(len, self.programs))) == 1 and 0 < len(functions) <= MAX_PROCESSES
        self.require(is_grid, f"the programs form a grid of 1 to {MAX_PROCESSES}")
        takes = self.operand_types == tuple(type for f in functions for type in f.inputs)
        self.require(takes, "the operands are the programs' arguments")
        gives = self.result_types == tuple(type for f in functions for type in f.outputs)
        self.require(gives, "the results are the programs' results")
        self.require(not _start_a_grid(functions + self.feeders), "no program starts a grid")
        for feeder in self.feeders:
            feeds = not feeder.inputs and all(isinstance(t, TensorType) for t in feeder.outputs)
            self.require(feeds, f"@{feeder.sym_name} takes nothing and gives tensors")

    def evaluate(self, env: Interpreter) -> Any:
        grid, operands = Grid(len(self.programs), len(self.programs[0])), iter(env.all(self.inputs))
        for feeder in self.feeders:
            grid.put(streams.INFEED, Interpreter(Process(Grid(1, 1), 0)).run(feeder.body))
        programs = [partial(_run, f, list(islice(operands, len(f.inputs)))) for f in self.functions]
        return [value for results in grid.run(programs) for value in results]


def _start_a_grid(functions: list[Function]) -> bool:
    """Whether they do, or any function that they call."""
    waiting, seen = set(functions), set(functions)
    while waiting:
        for op in walk(waiting.pop()):
            if isinstance(op, RunParallel):
                return True
            if isinstance(op, Call) and op.function not in seen:
                waiting.add(op.function)
                seen.add(op.function)
    return False


def _run(function: Function, arguments: list[Any], process: Process) -> list[Any]:
    return Interpreter(process).run(function.body, arguments)


class Probe(Op):
    """Records its operand for `check.expect_serialized_eq`, and gives it back."""

    name = "interpreter.probe"
    is_pure = False
    operand = Operand()
    probe_id = Property(STRING, "probe_id")

    def check(self) -> None:
        self.require(self.operand.type == self.type, "the type is kept")

    def evaluate(self, env: Interpreter) -> Any:
        calls.call(streams.PROBE, [env[self.operand]], {"probe_id": self.probe_id}, [], self.where)
        return env[self.operand]


class Print(Op):
    name = "interpreter.print"
    is_pure = False
    result_count = 0
    operand = Operand()

    def evaluate(self, env: Interpreter) -> Any:
        calls.call(streams.PRINT, [env[self.operand]], {}, [], self.where)
