"""Appends commands, registers and requests to a plan."""

from refc.abi.commands import AskUnless, Command, Compute, JumpUnless, encode
from refc.abi.plan import Plan
from refc.abi.requests import Request


class Encoder:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._constants: dict[int, int] = {}

    @property
    def position(self) -> int:
        """The next command will have this position."""
        return len(self.plan.commands)

    def register(self, value: int = 0) -> int:
        """Returns a new register, which holds `value` when the function is loaded."""
        self.plan.registers.append(value)
        return len(self.plan.registers) - 1

    def constant(self, value: int) -> int:
        """Returns a register that always holds `value`."""
        if value not in self._constants:
            self._constants[value] = self.register(value)
        return self._constants[value]

    def emit(self, command: Command) -> None:
        self.plan.commands += encode(command)

    def compute(self, opcode: int, *operands: int, into: int | None = None) -> int:
        """Returns the result's register, by default a new one. Missing operands are 0."""
        result = self.register() if into is None else into
        self.emit(Compute(opcode, result, *operands, *[self.constant(0)] * (3 - len(operands))))
        return result

    def add_request(self, request: Request) -> int:
        self.plan.requests.append(request)
        return len(self.plan.requests) - 1

    def ask(self, request: Request, unless: int | None = None) -> None:
        condition = self.constant(0) if unless is None else unless
        self.emit(AskUnless(condition, self.add_request(request)))

    def jump(self, target: int = 0, unless: int | None = None) -> int:
        """Returns the jump's position, by which `set_target` can aim a forward jump later."""
        position = self.position
        self.emit(JumpUnless(self.constant(0) if unless is None else unless, target))
        return position

    def set_target(self, jump: int, target: int) -> None:
        self.plan.commands[jump + 2] = target
