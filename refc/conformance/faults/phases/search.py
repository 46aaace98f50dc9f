"""Interprets IREE's dumps of a program, and finds the first that means something else.

A dump is blamed only for what it does: a result that rounding does not explain, or an op that fails
where the program's own ops do not. Whatever keeps refc from running a dump leaves it unjudged.
"""

import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from refc.conformance.faults.phases.dumps import Dump
from refc.conformance.faults.phases.suspects import first_stray_step, unaffected
from refc.conformance.faults.phases.trace import DISPATCHES, Tensor, Tracer
from refc.conformance.faults.phases.weights import Weights
from refc.conformance.faults.program import Program
from refc.conformance.faults.rounding import Rounding
from refc.conformance.faults.verdict import Verdict, judge_results
from refc.conformance.processes import Failure, guarded
from refc.dialects.core.op import Op, walk
from refc.dialects.core.syntax import spell_types
from refc.dialects.core.types import F64, ElementType, TensorType, compatible
from refc.dialects.stablehlo.tuples import leaf_types, leaves, nested
from refc.dialects.upstream.func import Func, entry_points, initializers
from refc.elements import Array, describe
from refc.errors import Error, ExecutionError
from refc.host import feeds
from refc.lowering.pipeline import PASSES, passes_to_interpret, run_passes
from refc.lowering.text import parse

_FEW = 12  # With at most this many dumps, each is judged if time allows, and listed.
_SWEEP_SECONDS = 30  # After this long, only the dumps that bisection needs are judged.


class Outcome(NamedTuple):
    """A dump is right, gives a wrong result, has an op that fails, or cannot be judged."""

    kind: Literal["right", "wrong", "fails", "unread"]
    message: str

    @property
    def is_bad(self) -> bool:
        return self.kind in ("wrong", "fails")


class Unreadable(Error):
    """refc cannot run a dump, which says nothing against the dump."""


@dataclass
class Search:
    program: Program
    function: str  # The dumps call the program's `@main` by this name.
    dumps: Sequence[Dump]
    timeout: float
    outcomes: dict[int, Outcome] = field(default_factory=dict)  # They are listed by position.

    @property
    def are_few(self) -> bool:
        return len(self.dumps) <= _FEW

    def first_bad(self) -> int | None:
        """Returns the position of the first dump that is wrong or fails.

        A fault stays in the IR, so the last dump is judged first, and bisection does the rest. But
        a later pass may hide a fault again, so the others are judged too, while time allows.
        """
        every, bad = range(len(self.dumps)), None
        deadline = time.monotonic() + _SWEEP_SECONDS
        last = self._first_read(reversed(every))
        if last is not None and self.outcome(last).is_bad:
            bad = self._bisect(0, last)
        if bad is None or self.are_few:
            for n in every[:bad] if self.are_few else _spread(len(every)):
                if time.monotonic() > deadline:
                    break
                if self.outcome(n).is_bad:
                    return self._bisect(0, n)
        return bad

    def _bisect(self, low: int, bad: int) -> int:
        high = bad  # No dump from `high` up to `bad` can be read.
        while low < high:
            middle = (low + high) // 2
            found = self._first_read(iter(range(middle, high)))
            if found is not None and not self.outcome(found).is_bad:
                low = found + 1
            else:
                high, bad = middle, bad if found is None else found
        return bad

    def _first_read(self, positions: Iterator[int]) -> int | None:
        return next((n for n in positions if self.outcome(n).kind != "unread"), None)

    def last_right(self, before: int) -> int | None:
        return max(
            (n for n, x in self.outcomes.items() if n < before and x.kind == "right"), default=None
        )

    def outcome(self, n: int) -> Outcome:
        if n not in self.outcomes:
            kind, message = self._judge(self.dumps[n])
            self.outcomes[n] = Outcome(kind, self.dumps[n].located(message))
        return self.outcomes[n]

    def _judge(self, dump: Dump) -> Outcome:
        try:
            main = self.read(dump)
            verdict = self.verdict_on(self.run(main, Tracer(self.timeout, records=False)))
            # IREE may also have folded the f64 away, which excuses no error beyond that of f32.
            is_narrowed = verdict.is_bad and _has_f64(self.program.main) and not _has_f64(main)
            if is_narrowed and _agree_in_f32(verdict.results, self.program.expected):
                raise Unreadable(_DEMOTED)
        except Unreadable as error:
            return Outcome("unread", str(error))
        except ExecutionError as error:
            return Outcome("fails", str(error))
        return (
            Outcome("wrong", verdict.message) if verdict.is_bad else Outcome("right", verdict.kind)
        )

    @cached_property
    def weights(self) -> Weights:
        return Weights(self.program.module)

    @cached_property
    def _rounding(self) -> Rounding:
        return Rounding(self.program)

    def verdict_on(self, results: Sequence[Array]) -> Verdict:
        expected = self.program.expected
        found, wanted = (
            ", ".join(describe(x.shape, x.dtype) for x in xs) for xs in (results, expected)
        )
        if found != wanted:
            return Verdict("fault", f"it gives ({found[:200]}), not ({wanted[:200]})")
        return judge_results(results, expected, self.program, lambda: self._rounding)

    def read(self, dump: Dump) -> Func:
        """Returns the dump's function, ready for the interpreter."""

        def prepared() -> list[Func] | Error:
            try:
                contents, blobs = self.weights.lent_to(dump.contents())
                module = parse(contents, str(dump.path), blobs)
                passes = [x for x in passes_to_interpret() if x is not PASSES["thread-globals"]]
                list(run_passes(module, passes))
            except Error as error:
                return error
            return [x for x in entry_points(module) if x.sym_name == self.function]

        try:
            found = guarded(prepared)
        except Failure as failure:
            raise Unreadable(f"refc {failure.message}") from None
        if isinstance(found, Error):
            raise Unreadable(found.message, found.location)
        if not found:
            raise Unreadable(f"it has no public function @{self.function}")
        _check_signature(found[0], self.program.main)
        return found[0]

    def run(self, main: Func, env: Tracer) -> list[Array]:
        """Runs a dump's function after its initializers, on the program's arguments."""
        pairs = zip(self.program.arguments, _tensors(main.inputs), strict=True)
        arguments = (np.asarray(x).view(type.element.dtype) for x, type in pairs)
        module = main.parent_op()
        assert isinstance(module, ModuleOp)
        try:
            with feeds.for_one_call():
                for initializer in initializers(module):
                    env.run(initializer.body)
                results = leaves(env.run(main.body, nested(main.inputs, arguments)))
        except ExecutionError as error:
            if error.__cause__:  # NumPy has refused something, which may well be refc's mistake.
                raise Unreadable(error.message, error.location) from None
            raise
        except Exception as error:
            raise Unreadable(f"refc cannot run it: {error or type(error).__name__}") from None
        return [x.view(y.dtype) for x, y in zip(results, self.program.expected, strict=True)]

    def culprits(self, bad: int) -> Iterator[tuple[Dump, Op]]:
        """Yields what goes wrong in a bad dump, and the dispatch that it becomes, if it is none."""
        good, right = Tracer(self.timeout, records=True), self.last_right(bad)
        if self.outcome(bad).kind == "wrong":
            self.run(self.program.main if right is None else self.read(self.dumps[right]), good)
            good.learn(map(Tensor, self.program.arguments))
        if op := self._culprit(bad, good):
            yield self.dumps[bad], op
        if self.dumps[bad].has_executables():
            return
        later = range(bad + 1, len(self.dumps))
        n = bad + 1 + bisect_left(later, True, key=lambda n: self.dumps[n].has_executables())
        is_alike = n < len(self.dumps) and self.outcome(n).kind == self.outcome(bad).kind
        if is_alike and isinstance(op := self._culprit(n, good), DISPATCHES):
            yield self.dumps[n], op

    def _culprit(self, n: int, good: Tracer) -> Op | None:
        """Returns the op or dispatch that goes wrong in a dump. `good` learns the right values."""
        wrong = Tracer(self.timeout, records=self.outcome(n).kind == "wrong")
        try:
            self.run(self.read(self.dumps[n]), wrong)
        except ExecutionError:
            return wrong.current.op if wrong.current else None
        wrong.learn(map(Tensor, self.program.arguments))
        if not (step := first_stray_step(wrong, good)):
            return None
        good.learn(unaffected(wrong, step))
        return step.op


def _spread(count: int) -> list[int]:
    """Orders the positions so that every start of the list is spread evenly over them."""
    return sorted(range(count), key=lambda n: f"{n:032b}"[::-1])


_DEMOTED = "IREE has narrowed the program's f64; give it --iree-input-demote-f64-to-f32=false"


def _agree_in_f32(results: Sequence[Array], expected: Sequence[Array]) -> bool:
    narrowed = [Tensor(x.astype(np.float32) if x.dtype == np.float64 else x) for x in results]
    pairs = zip(narrowed, map(Tensor, expected), strict=False)
    return bool(results) and all(x.is_like(y, in_any_order=False) for x, y in pairs)


def _has_f64(function: Func) -> bool:
    ops = walk(function.parent_op() or function)
    types = (type for op in ops for type in (*op.operand_types, *op.result_types))
    elements = (type.element if isinstance(type, TensorType) else type for type in types)
    return any(isinstance(x, ElementType) and x.part is F64 for x in elements)


def _tensors(types: Sequence[Attribute]) -> list[TensorType]:
    return [type for type in leaf_types(types) if isinstance(type, TensorType)]


def _check_signature(function: Func, wanted: Func) -> None:
    """Raises unless the signatures agree, but for signs, which IREE drops, and dynamic sizes."""

    def fits(x: TensorType, y: TensorType) -> bool:
        kinds = {x.element.kind, y.element.kind}
        is_alike = x.element is y.element or (
            kinds <= set("iu") and x.element.bits == y.element.bits
        )
        return is_alike and compatible(x.shape, y.shape)

    for verb, mine, theirs in (
        ("takes", function.inputs, wanted.inputs),
        ("gives", function.outputs, wanted.outputs),
    ):
        mine, theirs = _tensors(mine), _tensors(theirs)
        if len(mine) != len(theirs) or not all(map(fits, mine, theirs)):
            found = f"({spell_types(mine)[:200]}), but the program ({spell_types(theirs)[:200]})"
            hint = f". {_DEMOTED}" if _has_f64(wanted) and not _has_f64(function) else ""
            raise Unreadable(f"it {verb} {found}{hint}", function.where)
