"""Encodes a function of stream IR as commands, for any target. `abi.py` has the format."""

import json
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.ir import Block

from refc.abi import commands
from refc.codegen import work
from refc.dialects import flow, stream
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.op import Op, Value, ops_of, yielded
from refc.dialects.core.types import BOOL, INDEX, ElementType, element_of, type_of
from refc.dialects.iree.parameters import blob_of
from refc.dialects.scalar.primitives import HOST_PRIMITIVES
from refc.dialects.stream.donation import Borrow, Reuse
from refc.dialects.upstream import arith, func, scf, tensor
from refc.dialects.upstream.expressions import expression_of
from refc.elements import NAMES
from refc.lowering.analysis.global_writes import path_to_first_write

_COMMANDS = {
    "add": commands.ADD,
    "sub": commands.SUB,
    "div": commands.DIV,
    "rem": commands.REM,
    "min": commands.MIN,
    "max": commands.MAX,
    "and": commands.AND,
    "or": commands.OR,
    "xor": commands.XOR,
    "eq": commands.EQ,
    "lt": commands.LT,
    "select": commands.SELECT,
}


Kernels = Mapping[str, tuple[func.Function, str]]  # each executable's plan and symbol


class Encoder:
    """Of one function. `add_blob` stores a constant."""

    def __init__(self, kernels: Kernels, add_blob: Callable[[bytes], int]) -> None:
        self._kernels, self._add_blob = kernels, add_blob
        self.words: list[int] = []
        self.initial = [0] * commands.FIXED_REGISTERS  # of every register
        self._registers: dict[Value, int] = {}
        self._numbers: dict[int, int] = {}
        self._symbols: dict[str, int] = {}
        self._constants: list[tuple[int, int]] = []
        self._requests: list[dict[str, Any]] = []
        self._inputs: dict[Value, dict[str, Any]] = {}
        self._results: dict[Value, int] = {}  # the request that allocates each
        self._most_arguments, self._is_parallel = 0, False
        self._work: dict[object, dict[str, Any]] = {}  # with the sites at which each runs
        self._writers: list[Op] = []
        self._first_write = 0  # the position up to which no command writes a global

    def encode(self, function: func.Func) -> dict[str, Any]:
        """The function's part of the manifest."""
        for argument in function.body.args:
            sizes = [(d, self._fresh()) for d, n in enumerate(type_of(argument).shape) if n is None]
            self._inputs[argument] = {"address": self._fresh(), "sizes": sizes}
        self._writers = path_to_first_write(function)
        self._block(function.body)
        exports = [
            op for value in yielded(function.body) if isinstance(op := value.owner, stream.Export)
        ]
        is_unshared = len({op.source for op in exports}) == len(exports)
        function.require(is_unshared, "each result has storage of its own")
        borrowed = [op.tensor for op in ops_of(function.body) if isinstance(op, Borrow)]
        return self._finished(list(self._inputs.values()), exports) | {
            "written_inputs": [n for n, x in enumerate(self._inputs) if x in borrowed],
            "first_write": self._first_write if self._writers else len(self.words),
        }

    def _finished(
        self, inputs: list[dict[str, Any]], exports: Sequence[stream.Export]
    ) -> dict[str, Any]:
        self.words += [commands.RETURN, 0, 0]
        return {
            "inputs": inputs,
            "outputs": [
                {"request": self._results[op.source], "sizes": self._all(op.sizes)}
                for op in exports
            ],
            "symbols": self._symbols,
            "constants": self._constants,
            "requests": self._requests,
            "most_arguments": self._most_arguments,
            "is_parallel": self._is_parallel,
            "commands": self._add_blob(array("q", self.words).tobytes()),
            "registers": self._add_blob(array("q", self.initial).tobytes()),
            "work": self._add_blob(json.dumps(list(self._work.values())).encode()),
        }

    def _fresh(self, value: int = 0) -> int:
        self.initial.append(value)
        return len(self.initial) - 1

    def _number(self, value: int) -> int:
        if value not in self._numbers:
            self._numbers[value] = self._fresh(value)
        return self._numbers[value]

    def _all(self, values: Sequence[Value]) -> list[int]:
        return [self._registers[value] for value in values]

    def _compute(self, command: int, *operands: int) -> int:
        result = self._fresh()
        self.words += [command, result, *operands, *[self._number(0)] * (3 - len(operands))]
        return result

    def _negated(self, condition: int) -> int:
        return self._compute(commands.XOR, condition, self._number(1))

    def _wrapped(self, value: int, type: ElementType) -> int:
        is_exact = type is BOOL or type.bits == 64
        return value if is_exact else self._compute(commands.WRAP, value, self._number(type.bits))

    def _ask_unless(self, condition: int, **request: Any) -> None:
        self.words += [commands.ASK_UNLESS, condition, len(self._requests)]
        self._requests.append(request)

    def _reserve(self, kind: str, size: int, address: int, capacity: int) -> None:
        """Memory that the driver keeps between calls, and replaces when it is too small."""
        fits = self._negated(self._compute(commands.LT, capacity, size))
        self._ask_unless(fits, kind=kind, size=size, address=address, capacity=capacity)

    def _note_site(
        self, op: Op, key: object, describe: Callable[[], dict[str, Any]], *operands: list[int]
    ) -> None:
        """For the profiler: the next command does this work, on these scalars and buffers."""
        if key not in self._work:
            self._work[key] = describe() | {"sites": []}
        self._work[key]["sites"].append([len(self.words), op.where, *operands])

    def _jump_unless(self, condition: int) -> Callable[[], None]:
        """Returns a function to call at the place to jump to."""
        self.words += [commands.JUMP_UNLESS, condition, 0]
        hole = len(self.words) - 1
        return lambda: self.words.__setitem__(hole, len(self.words))

    def _block(self, block: Block) -> None:
        for op in ops_of(block):
            self._step(op)

    def _step(self, op: Op) -> None:
        if op in self._writers:
            self._first_write = len(self.words)
            self._compute(
                commands.ADD
            )  # so that a loop which starts here jumps back to a later place
        if (register := self._encode(op)) is not None:
            self._registers[op.result] = register

    def _encode(self, op: Op) -> int | None:
        """Returns the register of the op's first result, if it has one."""
        registers = self._registers
        match op:
            case arith.Constant(value=NumberAttr() as number) if not number.element.is_float:
                return self._number(int(number.value))
            case arith.Arithmetic():
                return self._arithmetic(op)
            case tensor.Dim():
                return self._dim(op)
            case flow.Assert():
                values = self._all(op.values)
                self._ask_unless(
                    registers[op.condition],
                    kind="fail",
                    message=op.message,
                    values=values,
                    location=op.where,
                )
            case stream.Import():
                return int(self._inputs[op.tensor]["address"])
            case stream.Constant():
                self._constants.append((self._fresh(), self._add_blob(blob_of(op.value))))
                return self._constants[-1][0]
            case stream.Alloc():
                return self._result(op)
            case stream.Alloca():
                address = self._fresh()
                self._reserve("arena", registers[op.size], address, self._fresh())
                return address
            case stream.Subview():
                return self._compute(commands.ADD, registers[op.source], registers[op.offset])
            case stream.Load():
                address = self._compute(commands.ADD, registers[op.source], registers[op.offset])
                return self._load(op, address)
            case stream.CmdExecute():
                # Work runs in order, and a replay waits for it before the host reads anything.
                self._block(op.body)
            case stream.CmdDispatch():
                self._dispatch(op)
            case stream.CmdCopy() | stream.CmdTransfer():
                self._copy(op)
            case stream.CmdCall():
                self._call(op)
            case scf.While():
                self._loop(op)
            case scf.IndexSwitch():
                self._switch(op)
            case _ if not (
                op.is_terminator or isinstance(op, stream.Await | stream.Dealloca | stream.Export)
            ):
                raise op.error("cannot run on the host")
        return None

    def _dim(self, op: tensor.Dim) -> int:
        d, shape = expression_of(op.index).known, type_of(op.source).shape
        if op.source not in self._inputs or d is None or not 0 <= d < len(shape):
            raise op.error("at this level must name a dimension of an argument")
        dynamic: dict[int, int] = dict(self._inputs[op.source]["sizes"])
        return dynamic[d] if (size := shape[d]) is None else self._number(size)

    def _result(self, op: stream.Alloc) -> int:
        """A driver that knows the size may set `address` beforehand, and then `is_served`."""
        self._results[op.result] = len(self._requests)
        size, address, is_served = self._registers[op.size], self._fresh(), self._fresh()
        self._ask_unless(is_served, kind="result", size=size, address=address, is_served=is_served)
        if isinstance(op, Reuse):
            self._requests[-1]["donor"] = list(self._inputs).index(op.tensor)
        return address

    def _arithmetic(self, op: arith.Arithmetic) -> int:
        primitive, operands, type = op.primitive, self._all(op.arguments), op.element_type
        # An unsigned integer is right as it is loaded, but the commands compute as if signed.
        kinds = "biu" if primitive == "convert" else "bi"
        is_integral = element_of(op.arguments[-1]).kind in kinds and type.kind in "bi"
        if not is_integral or primitive not in HOST_PRIMITIVES:
            raise op.error("cannot run on the host")
        if primitive == "convert" and type is BOOL:
            return self._negated(self._compute(commands.EQ, operands[0], self._number(0)))
        if primitive == "convert":
            return self._wrapped(operands[0], type)
        if primitive == "mul":
            return self._wrapped(
                self._compute(commands.MUL, *operands, self._number(int(type is INDEX))), type
            )
        if primitive in ("gt", "le"):
            operands.reverse()
        if primitive in ("ne", "le", "ge"):
            return self._negated(
                self._compute(commands.EQ if primitive == "ne" else commands.LT, *operands)
            )
        return self._wrapped(self._compute(_COMMANDS.get(primitive, commands.LT), *operands), type)

    def _bits(self, op: stream.Load, address: int) -> int:
        return self._compute(commands.LOAD, address, self._number(op.element_type.bytes))

    def _load(self, op: stream.Load, address: int) -> int:
        value, type = self._bits(op, address), op.element_type
        if type is BOOL:
            return self._compute(commands.LT, self._number(0), value)
        return self._wrapped(value, type) if type.kind == "i" else value

    def _loop(self, op: scf.While) -> None:
        carried = self._copies(op.inits)
        for values in (op.before.args, op.after.args, op.results):
            self._registers.update(zip(values, carried, strict=True))
        start, zero = len(self.words), self._number(0)
        self._block(op.before)
        leave = self._jump_unless(self._registers[yielded(op.before)[0]])
        self._block(op.after)
        for register, new in zip(carried, self._copies(yielded(op.after)), strict=True):
            self.words += [commands.ADD, register, new, zero, zero]
        self.words += [commands.JUMP_UNLESS, zero, start]
        leave()

    def _copies(self, values: Sequence[Value]) -> list[int]:
        """In registers of their own."""
        return [self._compute(commands.ADD, register) for register in self._all(values)]

    def _switch(self, op: scf.IndexSwitch) -> None:
        exits = []
        for case, block in zip(op.cases, op.blocks[1:], strict=True):
            skip = self._jump_unless(
                self._compute(commands.EQ, self._registers[op.selector], self._number(case))
            )
            self._block(block)
            exits.append(self._jump_unless(self._number(0)))
            skip()
        self._block(op.default)
        for leave in exits:
            leave()

    def _dispatch(self, op: stream.CmdDispatch) -> None:
        plan, symbol = self._kernels[op.callee]
        self._registers.update(zip(plan.body.args, self._all(op.scalars), strict=True))
        self._block(plan.body)
        tasks, scratch, *rounds = self._all(yielded(plan.body))  # only a GPU has rounds
        if scratch != self._number(0):
            self._reserve("scratch", scratch, commands.SCRATCH, commands.SCRATCH_BYTES)
        operands = self._all(op.scalars), self._all(op.ins + op.outs)
        self._note_site(op, plan, lambda: work.work_of(op.function), *operands)
        self._launch(symbol, tasks, rounds + self._all(op.operands))

    def _copy(self, op: stream.CmdCopy | stream.CmdTransfer) -> None:
        size, step = self._registers[op.size], commands.COPY_BYTES_PER_TASK
        if (known := expression_of(op.size).known) is None:
            tasks = self._compute(
                commands.DIV,
                self._compute(commands.ADD, size, self._number(step - 1)),
                self._number(step),
            )
        else:
            tasks = self._number(max(1, -(-known // step)))
        self._note_site(op, None, lambda: work.COPY, [size], [])
        self._launch(commands.COPY_SYMBOL, tasks, [size, *self._all([op.source, op.outs])])

    def _call(self, op: stream.CmdCall) -> None:
        dynamic = iter(self._all(op.sizes))
        tensors = [
            {
                "address": address,
                "sizes": [next(dynamic) if n is None else self._number(n) for n in type.shape],
                "element": NAMES[type.element.dtype],
            }
            for address, type in zip(self._all(op.ins + op.outs), op.tensor_types, strict=True)
        ]
        self._note_site(op, op.target, lambda: work.host_call(op.target), [], [])
        self._ask_unless(
            self._number(0),
            kind="call",
            target=op.target,
            config=op.config,
            ins=tensors[: len(op.ins)],
            outs=tensors[len(op.ins) :],
            location=op.where,
        )

    def _launch(self, symbol: str, tasks: int, arguments: list[int]) -> None:
        if symbol not in self._symbols:
            self._symbols[symbol] = self._fresh()
        self.words += [commands.DISPATCH, self._symbols[symbol], tasks, len(arguments), *arguments]
        self._most_arguments = max(self._most_arguments, len(arguments))
        self._is_parallel |= tasks != self._number(1)
