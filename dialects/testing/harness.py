"""StableHLO's tests use the `interpreter` dialect to start processes and to watch values."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

from xdsl.ir import Operation

from refc.dialects.core.grid import MAX_RANKS, Grid, Process
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import STRING, SYMBOL, list_kind
from refc.dialects.core.op import Op, Operand, Operands, Property, Value, walk
from refc.dialects.core.traits import UNKNOWN_EFFECTS
from refc.dialects.core.types import TensorType
from refc.dialects.stablehlo.transfers import OnChannel, Send
from refc.dialects.stablehlo.tuples import VALUES
from refc.dialects.upstream.func import Call, Function, function_named
from refc.host import calls, peers, threads
from refc.host import feeds as streams
from refc.host.collectives import Groups


class RunParallel(Op):
    """Runs `programs[replica][partition]` on each process. Operands and results are in that order.

    `infeed` names the functions whose results the infeed holds.
    """

    name = "interpreter.run_parallel"
    traits = UNKNOWN_EFFECTS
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

    @property
    def grid(self) -> Grid:
        return Grid(len(self.programs), len(self.programs[0]))

    @property
    def arguments(self) -> list[list[Value]]:
        """Returns the operands that each rank's program takes."""
        operands = iter(self.inputs)
        return [list(islice(operands, len(function.inputs))) for function in self.functions]

    @property
    def channels(self) -> dict[int, Groups]:
        """Pairs the ranks of transfers that name none: the nth sender with the nth receiver."""
        ends = defaultdict[int, tuple[set[int], set[int]]](lambda: (set(), set()))
        for rank, function in enumerate(self.functions):
            for op in reachable_ops([function]):
                if isinstance(op, OnChannel) and not op.pairs:
                    senders, receivers = ends[op.channel_handle.handle]
                    (senders if isinstance(op, Send) else receivers).add(rank)
        for channel, (senders, receivers) in ends.items():
            if senders and receivers and len(senders) != len(receivers):
                counts = f"{len(senders)} senders and {len(receivers)} receivers"
                raise self.error(f"has {counts} on channel {channel}; give source_target_pairs")
        return {
            channel: list(zip(sorted(senders), sorted(receivers), strict=False))
            for channel, (senders, receivers) in ends.items()
        }

    def check(self) -> None:
        functions = self.functions
        is_grid = len(set(map(len, self.programs))) == 1 and 0 < len(functions) <= MAX_RANKS
        self.require(is_grid, f"the programs form a grid of 1 to {MAX_RANKS}")
        takes = self.operand_types == tuple(type for f in functions for type in f.inputs)
        self.require(takes, "the operands are the programs' arguments")
        gives = self.result_types == tuple(type for f in functions for type in f.outputs)
        self.require(gives, "the results are the programs' results")
        reached = reachable_ops(functions + self.feeders)
        is_nested = any(isinstance(op, RunParallel) for op in reached)
        self.require(not is_nested, "no program starts a grid")
        for feeder in self.feeders:
            feeds = not feeder.inputs and all(isinstance(t, TensorType) for t in feeder.outputs)
            self.require(feeds, f"@{feeder.sym_name} takes nothing and gives tensors")

    def evaluate(self, env: Interpreter) -> Any:
        grid, functions, channels = self.grid, self.functions, self.channels
        arguments = list(map(env.all, self.arguments))
        for feeder in self.feeders:
            streams.send(*env.run(feeder.body))

        def work(rank: int) -> list[Any]:
            process = Process(grid, peers.current(grid.size), channels)
            return Interpreter(process).run(functions[rank].body, arguments[rank])

        return [value for results in threads.run(grid.size, work) for value in results]


def reachable_ops(functions: Sequence[Function]) -> list[Op]:
    """Returns the ops of these functions, and of all that they call."""
    waiting, seen, ops = list(dict.fromkeys(functions)), set(functions), []
    while waiting:
        for op in walk(waiting.pop()):
            ops.append(op)
            if isinstance(op, Call) and op.function not in seen:
                waiting.append(op.function)
                seen.add(op.function)
    return ops


class Probe(Op):
    """Records its operand for `check.expect_serialized_eq`, and gives it back."""

    name = "interpreter.probe"
    traits = UNKNOWN_EFFECTS
    operand = Operand()
    probe_id = Property(STRING, "probe_id")

    def check(self) -> None:
        self.require(self.operand.type == self.type, "the type is kept")

    def evaluate(self, env: Interpreter) -> Any:
        calls.call(streams.PROBE, [env[self.operand]], {"probe_id": self.probe_id}, [], self.where)
        return env[self.operand]


class Print(Op):
    name = "interpreter.print"
    traits = UNKNOWN_EFFECTS
    result_count = 0
    operand = Operand()

    def evaluate(self, env: Interpreter) -> Any:
        calls.call(streams.PRINT, [env[self.operand]], {}, [], self.where)
