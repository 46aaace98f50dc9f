"""Holds a program with its arguments, and cuts smaller programs out of it."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute, Block, Operation

from refc.conformance.engines import Engine
from refc.conformance.programs import keep_public
from refc.dialects import stablehlo
from refc.dialects.chlo.scan import Scan
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op, Value, captures, ops_of, walk, yielded
from refc.dialects.core.types import TensorType
from refc.dialects.upstream import func
from refc.dialects.upstream.func import Func, entry_points
from refc.elements import Array
from refc.errors import ExecutionError
from refc.host import feeds
from refc.lowering import rewriting
from refc.lowering.input.assign_ranks import assign_ranks
from refc.lowering.input.box_scalars import box_scalars
from refc.lowering.input.expand_quantized import expand_quantized
from refc.lowering.input.flatten_tuples import flatten_tuples
from refc.lowering.input.inline import inline
from refc.lowering.input.seed_random import seed_random
from refc.lowering.input.utils.globals import has_state, resolve_globals
from refc.lowering.text import to_text_for_peers
from refc.lowering.traversal import CONTROL_FLOW, host_ops

Values = Mapping[Value, Any]

_MOST_UNROLLED = 2000  # A loop is unrolled into about this many ops at most.
_MOST_TRIPS = 8  # A loop is run for at most this many of its last trips.
_DONOR = "jax.buffer_donor"
# Each of these ops takes sizes as its operands, from this position on.
_FIRST_SIZE = {
    "stablehlo.dynamic_iota": 0,
    "stablehlo.dynamic_broadcast_in_dim": 1,
    "stablehlo.dynamic_reshape": 1,
    "stablehlo.real_dynamic_slice": 1,
    "stablehlo.dynamic_conv": 2,
    "stablehlo.dynamic_gather": 2,
    "stablehlo.dynamic_pad": 2,
}


class StepLimited(Interpreter):
    """Interprets with a limit on steps, since a changed program or input may loop for ever."""

    def __init__(self, most_steps: float) -> None:
        super().__init__()
        self.steps, self._most_steps = 0, most_steps

    def count_steps(self, count: int) -> None:
        self.steps += count

    def step(self, op: Op) -> None:
        self.steps += 1
        if self.steps > self._most_steps:
            raise ExecutionError(f"{op.name} does not end", op.where)
        super().step(op)

    def run_ops(self, ops: Iterable[Op], given: Values) -> Values:
        """Runs the ops on the `given` values, and returns every value, unlike `run`."""
        self._values.update(given)
        with feeds.for_one_call(), np.errstate(all="ignore"):
            for op in ops:
                self.step(op)
        return self._values


def inputs_of(op: Op) -> list[Value]:
    return list(dict.fromkeys((*op.operands, *captures(op))))


def is_tensor(value: Value) -> bool:
    return isinstance(value.type, TensorType)


def size_operands(op: Op) -> Sequence[Value]:
    return op.operands[_FIRST_SIZE.get(op.name, len(op.operands)) :]


def _sources_of_sizes(op: Op, sizes: set[Value]) -> Sequence[Value]:
    """Returns the operands whose values decide a size, given the later values that do."""
    computes_one = not sizes.isdisjoint(op.results) and op.name != "stablehlo.get_dimension_size"
    return op.operands if computes_one else size_operands(op)


def takes_steps(op: Op) -> bool:
    """Returns whether the op runs a program of its own, in which errors may compound."""
    return isinstance(op, (*CONTROL_FLOW, Scan))


def flattened(module: ModuleOp, function: Func) -> ModuleOp:
    """Rewrites `module` so that `function` is `@main`, and has no calls, tuples or globals."""
    keep_public(module, [function])
    box_scalars(module)
    expand_quantized(module)
    assign_ranks(module)
    seed_random(module, repeats=True)  # Every call draws the same numbers, so runs can be compared.
    inline(module)
    flatten_tuples(module)
    if has_state(module):
        resolve_globals(module)
    if has_state(module):
        raise function.error("has globals that change or need an initializer; it cannot be cut up")
    [main] = entry_points(module)
    main.properties["sym_name"] = StringAttr("main")
    return module


@dataclass(frozen=True, eq=False)
class Program:
    """Pairs a module, whose one public function is `@main`, with its arguments.

    The module must not change any more, since what is derived from it is cached.
    """

    module: ModuleOp
    arguments: Sequence[Array]
    most_steps: float = np.inf
    # If this is set, the engine is held to StableHLO's specification, and not to refc's numerics.
    is_for_peer: bool = False
    # This is the text as its author wrote it. A peer gets that, since refc's reader drops hints
    # and its printer has spellings of its own.
    source: str = ""

    @cached_property
    def main(self) -> Func:
        return entry_points(self.module)[0]

    @cached_property
    def ops(self) -> list[Op]:
        return ops_of(self.main.body)[:-1]

    @property
    def size(self) -> int:
        """Counts the program's ops, including those in loops and branches."""
        return sum(not op.is_terminator for op in host_ops(self.main.body))

    @property
    def results(self) -> Sequence[Value]:
        return yielded(self.main.body)

    @cached_property
    def text(self) -> str:
        return (self.is_for_peer and self.source) or to_text_for_peers(self.module)

    @cached_property
    def _reference(self) -> tuple[Values, int]:
        env = StepLimited(self.most_steps)
        given: Values = dict(zip(self.main.body.args, self.arguments, strict=True))
        return env.run_ops(self.ops, given), env.steps

    @property
    def values(self) -> Values:
        """Returns the arguments, and the reference's result for each op."""
        return self._reference[0]

    @property
    def expected(self) -> list[Array]:
        return [self.values[value] for value in self.results]

    @property
    def ample_steps(self) -> int:
        """Returns more steps than any variant of the program needs, if it ends at all."""
        return 10 * self._reference[1] + 1000

    def downstream_of(self, ops: Collection[Op]) -> set[Value]:
        """Returns what is computed from the ops' results. A loop computes from its own results."""
        found: set[Value] = set()
        for op in self.ops if ops else ():
            follows = any(x in found or x.owner in ops for x in inputs_of(op))
            if follows or (op in ops and takes_steps(op)):
                found.update(op.results)
        return found

    def part(
        self,
        ops: Iterable[Op],
        results: Sequence[Value] | None = None,
        values: Values | None = None,
    ) -> "Program":
        """Returns a program of only `ops`. Their other operands become arguments, from `values`.

        Without `results`, it returns those of their results that the rest of this program uses.
        """
        kept = set(ops)
        if results is None:
            outside = (x for op in ops_of(self.main.body) if op not in kept for x in inputs_of(op))
            results = [x for x in dict.fromkeys(outside) if x.owner in kept and is_tensor(x)]
        needed, wanted = list[Op](), dict.fromkeys(results)
        sizes = set[Value]()
        for op in reversed(self.ops):
            used = [result for result in op.results if result in wanted]
            # A scalar cannot become an argument. Nor can a size, which XLA must know to compile.
            is_size = not sizes.isdisjoint(used)
            if (
                is_size
                or not all(map(is_tensor, used))
                or (op in kept and (used or not op.results))
            ):
                needed.insert(0, op)
                wanted |= dict.fromkeys(inputs_of(op))
                for inner in reversed(walk(op)):
                    sizes.update(_sources_of_sizes(inner, sizes))
        missing = wanted.keys() - {result for op in needed for result in op.results}
        every = (*self.main.body.args, *(result for op in self.ops for result in op.results))
        taken = [x for x in every if x in missing]
        given = self.values if values is None else values
        arguments = [np.asarray(given[x], order="C") for x in taken]
        return self.variant(self._module_of(taken, needed, results), arguments)

    def judged_for(self, engine: Engine) -> "Program":
        """Returns the program with the rules that bind this engine."""
        is_for_peer = not engine.runner.is_own
        return self if is_for_peer == self.is_for_peer else replace(self, is_for_peer=is_for_peer)

    def variant(self, module: ModuleOp, arguments: Sequence[Array]) -> "Program":
        """Returns a program that is made from this one, and so takes no more steps."""
        return replace(
            self, module=module, arguments=arguments, most_steps=self.ample_steps, source=""
        )

    def _module_of(
        self, arguments: Sequence[Value], ops: Sequence[Op], results: Sequence[Value]
    ) -> ModuleOp:
        body = Block(arg_types=[x.type for x in arguments])
        copies: dict[Value, Value] = dict(zip(arguments, body.args, strict=True))
        body.add_ops(op.clone(copies) for op in ops)
        body.add_op(returning := func.Return.build(values=[copies[x] for x in results]))
        main = Func.define("main", body)
        main.location = returning.location = self.main.location
        hints = (self.main.properties | self.main.attributes).get("arg_attrs")
        donors: dict[Value, dict[str, Attribute]] = {
            argument: {_DONOR: hint.data[_DONOR]}
            for argument, hint in zip(self.main.body.args, getattr(hints, "data", ()), strict=False)
            if _DONOR in hint.data
        }
        if not donors.keys().isdisjoint(arguments):
            kept = ArrayAttr(DictionaryAttr(donors.get(x, {})) for x in arguments)
            main.attributes["arg_attrs"] = kept
        symbols: list[Operation] = [op.clone() for op in self.module.ops if op is not self.main]
        return ModuleOp([*symbols, main], self.module.attributes)

    def editable(self, op: Op) -> tuple["Program", Op]:
        """Returns a copy, which may be changed until it is first used, and the copy's `op`."""
        copies: dict[Value, Value] = {}
        copy = self.variant(self.module.clone(copies), self.arguments)
        copied_op = copies[op.results[0]].owner
        assert isinstance(copied_op, Op)
        return copy, copied_op

    def unrolled(self, op: Op) -> "Program | None":
        """Replaces a loop or a branch by the ops that it runs. A long loop is cut short."""
        if not (isinstance(op, stablehlo.While | stablehlo.Branching) and op.results):
            return None
        copy, copied_op = self.editable(op)
        if isinstance(op, stablehlo.While):
            most = _MOST_UNROLLED // len(ops_of(op.body)) + 1
            trips = sum(1 for _ in islice(self._states(op), most))
            blocks, carried = [copied_op.blocks[1]] * trips, list(copied_op.operands)
        else:
            taken = op.blocks.index(op.branch(int(self.values[op.selector])))
            blocks, carried = [copied_op.blocks[taken]], []
        for block in blocks:
            copies: dict[Value, Value] = dict(zip(block.args, carried, strict=True))
            for inner in ops_of(block)[:-1]:
                rewriting.Inserter(copied_op).insert(inner.clone(copies))
            carried = [copies.get(x, x) for x in yielded(block)]
        rewriting.replace(copied_op, carried)
        return copy

    def last_trips(self, loop: Op) -> "Iterator[Program]":
        """Yields programs in which the loop has only its last trip to run, then 2, 4 and so on."""
        if not isinstance(loop, stablehlo.While):
            return
        states = deque(self._states(loop), _MOST_TRIPS)
        copy, copied_loop = self.editable(loop)
        body = copy.main.body
        copied_loop.operands = [body.insert_arg(x.type, len(body.args)) for x in loop.inits]
        copy.main.update_signature()
        for power in range(len(states).bit_length()):
            yield self.variant(copy.module, [*self.arguments, *map(np.array, states[-(2**power)])])

    def _states(self, loop: stablehlo.While) -> Iterator[list[Any]]:
        """Yields the values that the loop carries into each trip."""
        env = StepLimited(np.inf)
        env.run_ops([], {x: self.values[x] for x in inputs_of(loop)})
        carried = env.all(loop.inits)
        with feeds.for_one_call():
            while env.run(loop.cond, carried)[0]:
                yield carried
                carried = env.run(loop.body, carried)
