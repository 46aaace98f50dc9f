"""Shrinks a program and its arguments, for as long as an engine still goes wrong on it.

It makes sizes static, and drops ops as delta debugging does. Then it tries fewer results, merged
ops, unrolled control flow, bypassed ops, smaller sizes and simpler arguments. It keeps each change
that keeps the symptom.
"""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from refc.conformance.engines import Run
from refc.conformance.faults.locate import Divergence
from refc.conformance.faults.noise import widened
from refc.conformance.faults.program import Program
from refc.conformance.faults.static_sizes import with_static_sizes
from refc.conformance.faults.verdict import Verdict, judge, symptom_of
from refc.dialects import stablehlo
from refc.dialects.core.op import Op, Value, last_op
from refc.dialects.core.verifier import verify
from refc.dialects.upstream.func import Func
from refc.elements import Array
from refc.errors import Error
from refc.host.comparison import is_inexact
from refc.lowering import rewriting
from refc.lowering.cleanup import remove_dead_code
from refc.lowering.input.simplify import simplify
from refc.lowering.text import parse
from refc.lowering.traversal import host_ops

# A variant is a function that builds a smaller program, since most are never tried.
Variant = Callable[[], Program | None]


def reduce(
    program: Program, engine: Run, verdict: Verdict, found: Divergence | None, seconds: float
) -> tuple[Program, Verdict]:
    """Returns the smallest failing program that it finds within `seconds`, with its verdict.

    `verdict` is the engine's on `program`, and `found` says where it diverges, if that is known.
    """
    reducer = _Reducer(program, engine, verdict, time.monotonic() + seconds)
    if found and found.verdict.is_bad:
        reducer.symptom = symptom_of(verdict if verdict.is_bad else found.verdict)
        reducer.try_variant(lambda: found.witness)
    with suppress(TimeoutError):
        reducer.run()
    return reducer.program, reducer.verdict


def _key(program: Program) -> int:
    return hash((program.text, *(x.tobytes() for x in program.arguments)))


class _Reducer:
    def __init__(self, program: Program, engine: Run, verdict: Verdict, deadline: float) -> None:
        self.program, self.verdict, self.symptom = program, verdict, symptom_of(verdict)
        self._engine, self._deadline = engine, deadline
        self._tried = {_key(program)}

    def run(self) -> None:
        while self.verdict.is_bad:
            self._try_in_time(partial(with_static_sizes, self.program))
            self._drop_ops()
            if not any(map(self._repeat, (_fewer_results, _merged, _simpler_control, _bypasses))):
                break
        self._try_in_time(partial(_without_donors, self.program))
        self._repeat(_smaller_sizes)
        self._repeat(_simpler_arguments)

    def try_variant(self, variant: Variant) -> bool:
        """Adopts the variant, and returns True, if the engine fails on it in the same way."""
        try:
            if not ((program := variant()) and program.results and self._is_new(program)):
                return False
            verify(program.module)
            verdict = judge(program, self._engine)
        except Error:  # The variant is not a valid program.
            return False
        if is_kept := verdict.is_bad and symptom_of(verdict) == self.symptom:
            self.program, self.verdict = program, verdict
        return is_kept

    def _is_new(self, program: Program) -> bool:
        key = _key(program)
        is_new = key not in self._tried
        self._tried.add(key)
        return is_new

    def _try_in_time(self, variant: Variant) -> bool:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        return self.try_variant(variant)

    def _repeat(self, variants: Callable[[Program], Iterator[Variant]]) -> bool:
        first = self.program
        while any(map(self._try_in_time, variants(self.program))):
            pass
        return self.program is not first

    def _drop_ops(self) -> None:
        """Drops runs of half the ops, then a quarter, and so on. Their results become arguments."""
        length = len(self.program.ops)
        while length > 1:
            length, start = (min(length, len(self.program.ops)) + 1) // 2, 0
            while start < len(ops := self.program.ops) > length:
                rest = ops[:start] + ops[start + length :]
                if not self._try_in_time(partial(self.program.part, rest)):
                    start += length


def _fewer_results(program: Program) -> Iterator[Variant]:
    results = list(program.results)
    for n in range(len(results) if len(results) > 1 else 0):
        yield partial(program.part, program.ops, results[:n] + results[n + 1 :])


def _merged(program: Program) -> Iterator[Variant]:
    """Yields variants in which equal ops become one, and then two equal arguments."""

    def merged(*pair: int) -> Program:
        copy = program.variant(program.module.clone(), program.arguments)
        if pair:
            kept, dropped = (copy.main.body.args[n] for n in pair)
            dropped.replace_all_uses_with(kept)
        simplify(copy.module)
        return copy.part(copy.ops, copy.results)

    yield merged
    typed = [
        (x.type, y.tobytes())
        for x, y in zip(program.main.body.args, program.arguments, strict=True)
    ]
    for n, argument in enumerate(typed):
        if (first := typed.index(argument)) < n:
            yield partial(merged, first, n)


def _without_donors(program: Program) -> Program:
    copy = program.variant(program.module.clone(), program.arguments)
    for hints in (copy.main.properties, copy.main.attributes):
        hints.pop("arg_attrs", None)
    return copy


def _simpler_control(program: Program) -> Iterator[Variant]:
    yield from (partial(program.unrolled, op) for op in program.ops)
    for op in host_ops(program.main.body):
        if isinstance(op, stablehlo.While | stablehlo.Branching) and len(op.results) > 1:
            yield from (partial(_without_result, program, op, n) for n in range(len(op.results)))


def _without_result(program: Program, op: Op, n: int) -> Program | None:
    """Drops a result of a loop or a branch. What a loop carried there keeps its first value."""
    copy, op = program.editable(op)
    operands, is_loop = list(op.operands), isinstance(op, stablehlo.While)
    if is_loop:
        for value in (op.results[n], *(block.args[n] for block in op.blocks)):
            value.replace_all_uses_with(operands[n])
        for block in op.blocks:
            block.erase_arg(block.args[n])
        del operands[n]
    elif op.results[n].first_use:
        return None
    for end in map(last_op, op.blocks[is_loop:]):
        end.operands = [*end.operands[:n], *end.operands[n + 1 :]]
    kept = [*op.results[:n], *op.results[n + 1 :]]
    smaller = rewriting.rebuild(op, operands, [x.type for x in kept])
    for old, new in zip(kept, smaller.results, strict=True):
        old.replace_all_uses_with(new)
    rewriting.erase(op)
    remove_dead_code(copy.main.body)
    return copy.part(copy.ops, copy.results)


def _bypasses(program: Program) -> Iterator[Variant]:
    """Yields variants in which an op is replaced by an operand or by a loop-carried value."""

    def bypassed(op: Op, position: int) -> Program:
        copy, copied_op = program.editable(op)
        rewriting.replace(copied_op, [replacements(copied_op)[position]])
        remove_dead_code(copy.main.body)
        return copy

    def replacements(op: Op) -> list[Value]:
        carried = op.parent.args if op.parent and not isinstance(op.parent_op(), Func) else ()
        return [x for x in dict.fromkeys((*op.operands, *carried)) if x.type == op.result.type]

    for op in reversed(host_ops(program.main.body)):
        if len(op.results) == 1:
            yield from (partial(bypassed, op, n) for n in range(len(replacements(op))))


def _smaller_sizes(program: Program) -> Iterator[Variant]:
    """Yields variants in which one size is smaller everywhere. The verifier rejects misfits."""

    def resized(old: int, new: int) -> Program:
        # A small number in a list is more likely to be an axis than a size.
        in_types, in_lists = rf"(?<=[<x]){old}(?=x)", rf"(?<=[:,] ){old}(?=[,>])"
        text = re.sub(f"{in_types}|{in_lists}" if old > 8 else in_types, str(new), program.text)
        arguments = [
            np.array(x[tuple(slice(new if size == old else size) for size in x.shape)])
            for x in program.arguments
        ]
        return program.variant(parse(text), arguments)

    for size in sorted({size for x in program.arguments for size in x.shape}, reverse=True):
        for smaller in sorted({1, 2, size // 2, size * 3 // 4} & set(range(1, size))):
            yield partial(resized, size, smaller)


def _simpler_arguments(program: Program) -> Iterator[Variant]:
    def changed(position: int, value: Array) -> Program:
        arguments = list(program.arguments)
        arguments[position] = np.asarray(value).astype(arguments[position].dtype)
        return program.variant(program.module, arguments)

    for position, x in enumerate(program.arguments):
        simplest_first = [np.zeros_like(x), np.ones_like(x)]
        if is_inexact(x.dtype):
            simplest_first.append(np.round(widened(x)))
        for value in simplest_first:
            if np.array_equal(widened(x), widened(value), equal_nan=is_inexact(x.dtype)):
                break
            yield partial(changed, position, value)
