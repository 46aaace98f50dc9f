"""Lowers a function of stream IR to a plan, whose commands any target's driver replays.

Each index and each resource gets a register. Loops and branches become jumps, so that a whole call
can run in native code. Whatever needs the host becomes a request:

    %n = arith.muli %rows, %c4               MUL         n, rows, four
    %y = stream.resource.alloc %n      ->    ASK_UNLESS  is_served, Result(size=n, address=y)
    stream.cmd.dispatch @map ... %y          DISPATCH    map, tasks, (..., y)

`refc/abi/` defines the commands and the requests.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from xdsl.ir import Block

from refc.abi import commands, requests
from refc.abi.commands import ADD, AND, DIV, EQ, LOAD, LT, MUL, WRAP, XOR
from refc.abi.encoder import Encoder
from refc.abi.plan import Input, Output, Plan
from refc.codegen import work
from refc.dialects import flow, stream
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.op import Op, Value, ops_of, yielded
from refc.dialects.core.types import BOOL, INDEX, ElementType, element_of, type_of
from refc.dialects.iree.parameters import blob_of
from refc.dialects.scalar.primitives import HOST_PRIMITIVES
from refc.dialects.stream.resources import Borrow, Reuse
from refc.dialects.upstream import arith, func, scf, tensor
from refc.dialects.upstream.arith import expression_of
from refc.elements import NAMES
from refc.host.lapack.conventions import ROUTINES
from refc.lowering.analysis.global_writes import path_to_first_write

# This maps each executable to its kernel's symbol, and to the function that counts its tasks.
Kernels = Mapping[str, tuple[func.Function, str]]


class PlanBuilder(Encoder):
    """Builds the plan of one function. `add_blob` stores a constant, and returns its number.

    With `calls_lapack`, the target's native code calls LAPACK, and asks the host only to bind it.
    """

    def __init__(
        self, kernels: Kernels, add_blob: Callable[[bytes], int], calls_lapack: bool
    ) -> None:
        super().__init__(Plan())
        self._kernels, self._add_blob, self._calls_lapack = kernels, add_blob, calls_lapack
        self._registers: dict[Value, int] = {}
        self._inputs: dict[Value, int] = {}  # This holds the position of each argument.
        self._results: dict[Value, int] = {}  # This holds the request that allocates each result.
        self._work: dict[object, dict[str, Any]] = {}
        self._path_to_first_write: list[Op] = []

    def build(self, function: func.Func) -> Plan:
        plan = self.plan
        for position, argument in enumerate(function.body.args):
            shape = type_of(argument).shape
            sizes = [(d, self.register()) for d, size in enumerate(shape) if size is None]
            plan.inputs.append(Input(self.register(), sizes))
            self._inputs[argument] = position
        self._path_to_first_write = path_to_first_write(function)
        self._block(function.body)
        self._finish()
        exports = [op for x in yielded(function.body) if isinstance(op := x.owner, stream.Export)]
        is_unshared = len({op.source for op in exports}) == len(exports)
        function.require(is_unshared, "each result has storage of its own")
        plan.outputs = [Output(self._results[op.source], self._all(op.sizes)) for op in exports]
        borrowed = [op.tensor for op in ops_of(function.body) if isinstance(op, Borrow)]
        plan.written_inputs = [position for x, position in self._inputs.items() if x in borrowed]
        if plan.first_write is None:
            plan.first_write = self.position
        return plan

    def _finish(self) -> None:
        self.emit(commands.Return())
        self.plan.work = json.dumps(list(self._work.values())).encode()

    def _all(self, values: Sequence[Value]) -> list[int]:
        return [self._registers[value] for value in values]

    def _device_of(self, op: Op) -> str | None:
        """Returns the device that a request for the op's memory names, if there are several."""
        return None

    def _block(self, block: Block) -> None:
        for op in ops_of(block):
            self._step(op)

    def _step(self, op: Op) -> None:
        if op in self._path_to_first_write:
            self.plan.first_write = self.position
            # A loop that starts here then jumps back to a place past `first_write`.
            self.compute(ADD)
        if (register := self._lower(op)) is not None:
            self._registers[op.result] = register

    def _lower(self, op: Op) -> int | None:
        """Returns the register of the op's first result, if it has one."""
        registers = self._registers
        match op:
            case arith.Constant(value=NumberAttr() as number) if not number.element.is_float:
                return self.constant(int(number.value))
            case arith.Arithmetic():
                return self._arithmetic(op)
            case tensor.Dim():
                return self._dim(op)
            case flow.Assert():
                failure = requests.Fail(op.message, self._all(op.values), op.where)
                self.ask(failure, unless=registers[op.condition])
            case stream.Work(has_ranges=True) | stream.Alloc(uninitialized=False):
                raise op.error(
                    "in this form, which refc's passes never make, runs only on reference"
                )
            case stream.Import():
                return self.plan.inputs[self._inputs[op.tensor]].address
            case stream.Constant():
                address = self.register()
                self.plan.constants.append((address, self._add_blob(blob_of(op.value))))
                return address
            case stream.Alloc():
                return self._result(op)
            case stream.Alloca():
                size, address, capacity = registers[op.size], self.register(), self.register()
                self._reserve(requests.Arena(size, address, capacity, self._device_of(op)))
                return address
            case stream.Subview():
                return self.compute(ADD, registers[op.source], registers[op.offset])
            case stream.Load():
                return self._load(op)
            case stream.CmdExecute(resources=()):
                # Work runs in order, and a replay waits for it before the host reads anything.
                self._block(op.body)
            case stream.CmdDispatch():
                self._dispatch(op)
            case stream.CmdCopy():
                self._copy(op)
            case stream.CmdCall():
                self._call(op)
            case scf.While():
                self._loop(op)
            case scf.IndexSwitch():
                self._switch(op)
            case stream.Await() | stream.Dealloca() | stream.Export():
                pass
            case _ if not op.is_terminator:
                raise op.error("cannot run on the host")
        return None

    # Scalars

    def _negated(self, condition: int) -> int:
        return self.compute(XOR, condition, self.constant(1))

    def _wrapped(self, value: int, type: ElementType) -> int:
        is_exact = type is BOOL or type.bits == 64
        return value if is_exact else self.compute(WRAP, value, self.constant(type.bits))

    def _dim(self, op: tensor.Dim) -> int:
        d, shape = expression_of(op.index).known, type_of(op.source).shape
        if op.source not in self._inputs or d is None or not 0 <= d < len(shape):
            raise op.error("at this level must name a dimension of an argument")
        dynamic = dict(self.plan.inputs[self._inputs[op.source]].sizes)
        return dynamic[d] if (size := shape[d]) is None else self.constant(size)

    def _arithmetic(self, op: arith.Arithmetic) -> int:
        primitive, operands, type = op.primitive, self._all(op.arguments), op.element_type
        # An unsigned integer is right as it is loaded, but the commands compute as if signed.
        kinds = "biu" if primitive == "convert" else "bi"
        is_integral = element_of(op.arguments[-1]).kind in kinds and type.kind in "bi"
        if not is_integral or primitive not in HOST_PRIMITIVES:
            raise op.error("cannot run on the host")
        match primitive:
            case "convert" if type is BOOL:
                return self._negated(self.compute(EQ, operands[0], self.constant(0)))
            case "convert":
                return self._wrapped(operands[0], type)
            case "mul":
                is_size = self.constant(int(type is INDEX))
                return self._wrapped(self.compute(MUL, *operands, is_size), type)
            case "ne":
                return self._negated(self.compute(EQ, *operands))
            case "ge":
                return self._negated(self.compute(LT, *operands))
            case "gt":
                return self.compute(LT, *reversed(operands))
            case "le":
                return self._negated(self.compute(LT, *reversed(operands)))
        opcode = getattr(commands, primitive.upper())  # The rest share their primitive's name.
        return self._wrapped(self.compute(opcode, *operands), type)

    def _load(self, op: stream.Load) -> int:
        address = self.compute(ADD, *self._all([op.source, op.offset]))
        value, type = self._load_bits(op, address), op.element_type
        if type is BOOL:
            return self.compute(LT, self.constant(0), value)
        return self._wrapped(value, type) if type.kind == "i" else value

    def _load_bits(self, op: stream.Load, address: int) -> int:
        return self.compute(LOAD, address, self.constant(op.element_type.bytes))

    # Memory

    def _result(self, op: stream.Alloc) -> int:
        size, address, is_served = self._registers[op.size], self.register(), self.register()
        donor = self._inputs[op.tensor] if isinstance(op, Reuse) else None
        self._results[op.result] = len(self.plan.requests)
        request = requests.Result(size, address, is_served, donor, self._device_of(op))
        self.ask(request, unless=is_served)
        return address

    def _reserve(self, arena: requests.Arena) -> None:
        """Asks for the arena only if the one that an earlier call has left is too small."""
        self.ask(arena, unless=self._negated(self.compute(LT, arena.capacity, arena.size)))

    # Control flow

    def _loop(self, op: scf.While) -> None:
        carried = self._copies(op.inits)
        for values in (op.before.args, op.after.args, op.results):
            self._registers.update(zip(values, carried, strict=True))
        start = self.position
        self._block(op.before)
        leave = self.jump(unless=self._registers[yielded(op.before)[0]])
        self._block(op.after)
        for register, new in zip(carried, self._copies(yielded(op.after)), strict=True):
            self.compute(ADD, new, into=register)
        self.jump(start)
        self.set_target(leave, self.position)

    def _copies(self, values: Sequence[Value]) -> list[int]:
        """Copies the values to new registers, so that a loop can swap two that it carries."""
        return [self.compute(ADD, register) for register in self._all(values)]

    def _switch(self, op: scf.IndexSwitch) -> None:
        selector, exits = self._registers[op.selector], []
        for case, block in zip(op.cases, op.blocks[1:], strict=True):
            skip = self.jump(unless=self.compute(EQ, selector, self.constant(case)))
            self._block(block)
            exits.append(self.jump())
            self.set_target(skip, self.position)
        self._block(op.default)
        for leave in exits:
            self.set_target(leave, self.position)

    # Work

    def _dispatch(self, op: stream.CmdDispatch) -> None:
        task_count, symbol = self._kernels[op.callee]
        scalars = self._all(op.scalars)
        self._registers.update(zip(task_count.body.args, scalars, strict=False))
        for threads in task_count.body.args[len(scalars) :]:
            # It takes a copy, since a call may gain threads while the host serves a request.
            self._registers[threads] = self.compute(ADD, commands.THREADS)
        self._block(task_count.body)
        # A GPU's kernel is told its number of rounds, and a CPU's the number of threads.
        tasks, scratch, *counters = self._all(yielded(task_count.body))
        if scratch != self.constant(0):
            self._reserve(requests.Scratch(scratch, commands.SCRATCH, commands.SCRATCH_BYTES))
        buffers = self._all(op.ins + op.outs)
        self._note_site(op, task_count, lambda: work.work_of(op.function), scalars, buffers)
        self._launch(symbol, tasks, counters + self._all(op.operands))

    def _copy(self, op: stream.CmdCopy) -> None:
        size, step = self._registers[op.size], commands.COPY_BYTES_PER_TASK
        if (known := expression_of(op.size).known) is None:
            rounded_up = self.compute(ADD, size, self.constant(step - 1))
            tasks = self.compute(DIV, rounded_up, self.constant(step))
        else:
            tasks = self.constant(max(1, -(-known // step)))
        self._note_site(op, None, lambda: work.COPY, [size], [])
        self._launch(commands.COPY_SYMBOL, tasks, [size, *self._all([op.source, op.outs])])

    def _call(self, op: stream.CmdCall) -> None:
        dynamic, tensors = iter(self._all(op.sizes)), []
        for address, type in zip(self._all(op.ins + op.outs), op.tensor_types, strict=True):
            sizes = [next(dynamic) if n is None else self.constant(n) for n in type.shape]
            tensors.append(requests.Tensor(address, sizes, NAMES[type.element.dtype]))
        ins, outs = tensors[: len(op.ins)], tensors[len(op.ins) :]
        call = requests.Call(op.target, op.config, ins, outs, op.where)
        is_native = self._calls_lapack and op.target in ROUTINES
        launch = self._bind(op, call) if is_native else None
        self._note_site(op, op.target, lambda: work.host_call(op.target), [], [])
        if launch:
            is_batch = any(size != 1 for type in op.tensor_types for size in type.shape[:-2])
            self._launch(commands.LAPACK_SYMBOL, *launch, may_share=is_batch)
        else:
            self.ask(call)

    def _bind(self, op: stream.CmdCall, call: requests.Call) -> tuple[int, list[int]]:
        """Binds LAPACK on the first call, and when a size changes. Returns tasks and arguments."""
        request = requests.Lapack(*call, self.register(), self.register(), self.register())
        bound_sizes = {size: self.register() for size in self._all(op.sizes)}
        is_bound = self._negated(self.compute(EQ, request.binding, self.constant(0)))
        for size, bound in bound_sizes.items():
            is_bound = self.compute(AND, is_bound, self.compute(EQ, size, bound))
            self.compute(ADD, size, into=bound)
        self.ask(request, unless=is_bound)
        workspace, capacity = self._lapack_workspace
        self._reserve(requests.Arena(request.workspace, workspace, capacity))
        addresses = [x.address for x in call.ins + call.outs]
        return request.tasks, [request.binding, workspace, *addresses]

    @cached_property
    def _lapack_workspace(self) -> tuple[int, int]:
        """The address and the capacity of the one arena that all calls of LAPACK work in."""
        return self.register(), self.register()

    def _launch(
        self, symbol: str, tasks: int, arguments: list[int], may_share: bool = True
    ) -> None:
        plan = self.plan
        if symbol not in plan.symbols:
            plan.symbols[symbol] = self.register()
        self.emit(commands.Dispatch(plan.symbols[symbol], tasks, arguments))
        plan.most_arguments = max(plan.most_arguments, len(arguments))
        plan.is_parallel |= may_share and tasks != self.constant(1)

    def _note_site(
        self, op: Op, key: object, describe: Callable[[], dict[str, Any]], *operands: list[int]
    ) -> None:
        """Tells the profiler that the next command does this work, on these scalars and buffers."""
        if key not in self._work:
            self._work[key] = describe() | {"sites": []}
        self._work[key]["sites"].append([self.position, op.where, *operands])
