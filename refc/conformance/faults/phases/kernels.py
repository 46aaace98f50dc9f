"""Finds the dispatch whose compiled code is wrong, where IREE's IR is right.

The dump of the flow phase is edited so that its function also returns the results of each
dispatch, and IREE compiles it from there. Each dispatch is then judged alone, on the operands that
IREE's own code gave it. Dispatches in loops and branches have no one result, and are left out.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.conformance.faults.phases.dumps import Dump
from refc.conformance.faults.phases.search import Search
from refc.conformance.faults.phases.trace import Tensor, Tracer
from refc.conformance.faults.program import Program, is_tensor
from refc.conformance.faults.rounding import Rounding
from refc.conformance.faults.verdict import Verdict, judge_results
from refc.dialects import flow
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.op import Op, Value, ops_of
from refc.dialects.core.types import TensorType, element_of, tensor_type, type_of
from refc.dialects.upstream import arith, func
from refc.elements import Array
from refc.errors import ExecutionError

# This compiles and runs flow IR whose results have these types.
RunFlow = Callable[[str, Sequence[TensorType]], Sequence[Array]]

_RESULT = re.compile(r" *(%[\w$.-]+)(:\d+)? = flow\.dispatch ")


class _Shapes(Tracer):
    """Notes the shapes of some results."""

    def __init__(self, seconds: float, results: Iterable[Value]) -> None:
        super().__init__(seconds, records=False)
        self.shapes = dict.fromkeys(results, tuple[int, ...]())

    def step(self, op: Op) -> None:
        super().step(op)
        self.shapes.update((x, self[x].shape) for x in op.results if x in self.shapes)


class _Replay(Tracer):
    """Judges each of IREE's results, and goes on with it in place of the interpreter's."""

    def __init__(self, seconds: float, given: dict[Value, Array]) -> None:
        super().__init__(seconds, records=False)
        self._given = given
        self.wrong: tuple[Op, Verdict] | None = None
        # The estimate of a whole kernel's rounding is generous, so it may excuse the culprit.
        self.far_off: tuple[Op, Verdict] | None = None

    def step(self, op: Op) -> None:
        if not (isinstance(op, flow.Dispatch) and op.results and op.result in self._given):
            return super().step(op)
        results = [self._given[x] for x in op.results]
        if not self.wrong:
            self._judge(op, results)
        self._values.update(zip(op.results, results, strict=True))
        return None

    def _judge(self, op: flow.Dispatch, results: Sequence[Array]) -> None:
        alone = self._alone(op)
        verdict = judge_results(results, alone.expected, alone, lambda: Rounding(alone))
        pairs = zip(map(Tensor, results), map(Tensor, alone.expected), strict=True)
        if verdict.is_bad:
            self.wrong = op, verdict
        elif not (self.far_off or all(x.is_like(y, in_any_order=False) for x, y in pairs)):
            self.far_off = op, verdict

    def _alone(self, op: flow.Dispatch) -> Program:
        tensors = list(dict.fromkeys(filter(is_tensor, op.operands)))
        body = Block(arg_types=[x.type for x in tensors])
        copies: dict[Value, Value] = dict(zip(tensors, body.args, strict=True))
        for scalar in set(op.operands) - set(tensors):
            body.add_op(
                number := arith.Constant.of(NumberAttr.of(self[scalar], element_of(scalar)))
            )
            copies[scalar] = number.result
        body.add_op(dispatch := op.clone(copies))
        body.add_op(func.Return.build(values=dispatch.results))
        module = ModuleOp([op.function.clone(), func.Func.define("main", body)])
        return Program(module, self.all(tensors), is_for_peer=True)


def first_wrong_kernel(search: Search, dump: Dump, run: RunFlow) -> tuple[Op, Verdict] | None:
    main, lines = search.read(dump), dump.contents().decode().split("\n")
    names: dict[Value, str] = {}
    for op in ops_of(main.body):
        if isinstance(op, flow.Dispatch) and (found := _RESULT.match(lines[dump.line_of(op) or 0])):
            names |= {x: f"{found[1]}#{x.index}" if found[2] else found[1] for x in op.results}
    if not names:
        return None
    search.run(main, noted := _Shapes(search.timeout, names))
    _return_too(lines, dump.line_of(main) or 0, names, noted.shapes)
    own = list(map(type_of, search.program.results))
    types = [*own, *(tensor_type(noted.shapes[x], element_of(x)) for x in names)]
    given = dict(zip(names, run("\n".join(lines), types)[len(own) :], strict=True))
    replay = _Replay(search.timeout, given)
    with suppress(ExecutionError):  # After a wrong kernel, an index may well be out of range.
        search.run(main, replay)
    return replay.wrong or replay.far_off


def _return_too(
    lines: list[str], header: int, names: dict[Value, str], shapes: dict[Value, tuple[int, ...]]
) -> None:
    """Makes the function that starts at that line also return the named tensors."""
    end = next(n for n in range(header, len(lines)) if lines[n].startswith("    util.return"))
    returned, added = re.findall(r"%[\w$.#-]+", lines[end]), []
    for n, (value, name) in enumerate(names.items()):
        pairs = enumerate(zip(type_of(value).shape, shapes[value], strict=True))
        sizes = {f"%refc_size_{n}_{d}": size for d, (declared, size) in pairs if declared is None}
        added += [f"{size} = arith.constant {number} : index" for size, number in sizes.items()]
        type = f"{value.type}{{{', '.join(sizes)}}}" if sizes else value.type
        added.append(f"%refc_{n} = hal.tensor.export {name} : {type} -> !hal.buffer_view")
        returned.append(f"%refc_{n}")
    views = ", ".join(["!hal.buffer_view"] * len(returned))
    lines[end] = "\n".join([*added, f"util.return {', '.join(returned)} : {views}"])
    lines[header] = f"{lines[header].partition(') ->')[0]}) -> ({views}) {{"
