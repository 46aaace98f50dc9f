"""This module infers a device for every op of a function, from its affinities and transfers.

Work follows its inputs. Work with no placed input goes to its users, or else to the default
device. `spec/flow.md` gives the rules in full, and `place` writes the result into the IR.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from xdsl.ir import Block

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value, captures, ops_of, yielded
from refc.dialects.core.types import TensorType, type_of
from refc.dialects.iree import hal, parameters
from refc.dialects.iree.globals import given, taken
from refc.dialects.scalar.expression import Read, reads_in
from refc.dialects.upstream import arith, scf, tensor
from refc.dialects.upstream.func import Func
from refc.lowering.analysis.estimates import estimated_count

# A second device repeats a chain of up to so many ops, rather than wait for a transfer.
_MOST_REMATERIALIZED = 8


@dataclass(eq=False)
class Home:
    """The device of an argument, of an op and its results, or of what control flow carries."""

    device: str | None = None
    is_argument: bool = False
    is_transfer: bool = False
    # Any device can rematerialize it from constants in so many steps, or none can if this is 0.
    steps_to_remake: int = 0
    inputs: list[Value] = field(default_factory=list)
    users: list["Home"] = field(default_factory=list)


def tensors_used(op: Op) -> list[Value]:
    used = (*op.operands, *captures(op))
    return [value for value in used if isinstance(value.type, TensorType)]


def _count(value: Value) -> int:
    return estimated_count(type_of(value).shape)


def require_tensor_results(op: Op) -> None:
    if not all(isinstance(type, TensorType) for type in op.result_types):
        raise op.error("can be compiled only if all its results are tensors")


class Inference:
    """Finds the placement of each value and each op of `function`."""

    def __init__(self, function: Func, default: str) -> None:
        self.homes: dict[Value | Op, Home] = {}
        # Each broadcast maps to its source, to the source of that, and so on.
        self.broadcasts: dict[Value, list[Value]] = {}
        self._default, self._order = default, list[Home]()
        variables = taken(function)
        for argument in function.body.args:
            device = hal.device_of(variables[argument]) if argument in variables else None
            self._add(Home(device, is_argument=True), argument)
        self._visit(function.body)
        last_results = reversed(yielded(function.body))  # These are the globals that it stores.
        for value, variable in zip(last_results, given(function)[::-1], strict=False):
            self._feed(Home(hal.device_of(variable)), [value])
        for home in reversed(self._order):
            if home.device is None and not home.steps_to_remake:
                home.device = self._wanted(home)
        for home in self._order:
            if home.device is None and not home.steps_to_remake:
                home.device = self._followed(home.inputs) or default

    def _add(self, home: Home, *members: Value | Op) -> Home:
        self._order.append(home)
        self.homes.update(dict.fromkeys(members, home))
        return home

    def _feed(self, home: Home, values: Iterable[Value]) -> None:
        for value in values:
            home.inputs.append(value)
            self.homes[value].users.append(home)

    def _visit(self, block: Block) -> None:
        for op in ops_of(block):
            passes_on = (
                isinstance(op, flow.Reshape | flow.Transfer) and type(op) is not flow.TieShape
            )
            if passes_on and op.operands[0] in self.broadcasts:
                self.broadcasts[op.result] = self.broadcasts[op.operands[0]]
            if isinstance(op, scf.While):
                self._visit_loop(op)
            elif isinstance(op, scf.IndexSwitch):
                self._visit_switch(op)
            elif isinstance(op, flow.TieShape) or (
                isinstance(op, flow.Reshape) and hal.device_of(op) is None
            ):
                self.homes[op.result] = self.homes[op.source]
            elif (source := self._broadcast_by(op)) is not None:
                self.homes[op.result] = self.homes[source]
                self.broadcasts[op.result] = [source, *self.broadcasts.get(source, ())]
            elif isinstance(op, flow.Transfer):
                home = Home(op.target, is_transfer=not isinstance(op, flow.Barrier))
                self._feed(self._add(home, op.result), [op.source])
            elif not (op.is_terminator or isinstance(op, tensor.Dim | tensor.Extract)):
                self._visit_work(op)

    def _broadcast_by(self, op: Op) -> Value | None:
        """Returns the tensor that an unpinned op only repeats or reorders, if there is one.

        That tensor can be transferred in place of the result, and it is no larger.
        """
        if isinstance(op, linalg.Generic) and hal.device_of(op) is None and op.nest.is_map:
            match op.nest.values:
                case [Read(tensor=source) as read] if not reads_in(*read.args):
                    is_near = len(self.broadcasts.get(source, ())) < _MOST_REMATERIALIZED
                    return source if is_near and _count(source) <= _count(op.result) else None
        return None

    def _visit_work(self, op: Op) -> None:
        inputs = tensors_used(op)
        if inputs or any(isinstance(type, TensorType) for type in op.result_types):
            home = Home(hal.device_of(op) or self._followed(inputs))
            self._feed(self._add(home, op, *op.results), inputs)
            steps = [self.homes[value].steps_to_remake for value in inputs]
            if isinstance(op, arith.Constant | parameters.Constant | tensor.Empty | linalg.Fill):
                home.steps_to_remake = 1
            elif home.device is None and isinstance(op, linalg.Generic) and op.nest.is_map:
                home.steps_to_remake = (
                    max(steps) + 1 if all(0 < n < _MOST_REMATERIALIZED for n in steps) else 0
                )
        elif isinstance(op, flow.HostCall):
            self._add(Home(), op)

    def _visit_loop(self, op: scf.While) -> None:
        """Places each tensor that the loop carries where the body leaves it."""
        homes: dict[int, Home] = {}
        for n, init in enumerate(op.inits):
            if isinstance(init.type, TensorType):  # A scalar stays on the host.
                carried = op.before.args[n], op.after.args[n], op.results[n]
                homes[n] = self._add(Home(self.homes[init].device), *carried)
                self._feed(homes[n], [init])
        for block in op.blocks:
            self._visit(block)
        for n, home in homes.items():
            new = yielded(op.after)[n]
            home.device = self.homes[new].device or home.device
            self._feed(home, [new])

    def _visit_switch(self, op: scf.IndexSwitch) -> None:
        require_tensor_results(op)
        for block in op.blocks:
            self._visit(block)
        for result in op.results:
            values = [yielded(block)[result.index] for block in op.blocks]
            self._feed(self._add(Home(self._followed(values)), result), values)

    def _followed(self, inputs: list[Value]) -> str | None:
        """Returns the device of an input that a transfer brings, or else of the largest input."""

        def weight(value: Value) -> tuple[bool, int]:
            return self.homes[value].is_transfer, _count(self.broadcasts.get(value, [value])[-1])

        placed = [value for value in inputs if self.homes[value].device is not None]
        return self.homes[max(placed, key=weight)].device if placed else None

    def _wanted(self, home: Home) -> str | None:
        """Returns the device that the users ask for.

        A transfer draws an argument to its target, but leaves work on the default device.
        """
        wanted = [
            self._default if user.is_transfer and not home.is_argument else user.device
            for user in home.users
            if user.device is not None
        ]
        if self._default in wanted and not home.is_argument:
            return self._default
        return next(iter(wanted), None)
