"""The base class of every op, and the ways to walk ops.

    class Reverse(Op):
        name = "stablehlo.reverse"
        operand = Operand()
        dimensions = Property(INTS, keyword="dims")

Fields read as plain Python values. `check` holds an op's constraints, and `evaluate` its meaning.
An op is pure unless it sets `traits` to one of the sets in `traits.py`.
"""

from __future__ import annotations

from operator import attrgetter
from typing import Any, ClassVar, Self, TypeVar

from xdsl.ir import Attribute, Block, Operation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoMemoryEffect, Pure, RecursiveMemoryEffect

from refc.dialects.core import syntax
from refc.dialects.core.declaration import (
    Body,
    DeclaredOp,
    Operand,
    Operands,
    Option,
    Property,
    Value,
    describe_location,
)
from refc.dialects.core.traits import PURE, RECURSIVELY_PURE, TERMINATOR
from refc.dialects.core.types import ElementType, TensorType, element_of, type_of, working_type
from refc.errors import ExecutionError

# These names are passed on, so that a dialect can import them together with `Op`.
__all__ = ["Body", "Operand", "Operands", "Option", "Property", "Value", "describe_location"]

OpT = TypeVar("OpT", bound="Op")


class Op(DeclaredOp):
    traits = PURE
    terminator: ClassVar[type[Op] | None] = None  # Each of its regions ends with this op.
    is_elementwise: ClassVar[bool] = False  # Its meaning on scalars also holds for whole arrays.
    takes_per_axis: ClassVar[bool] = True  # Its operands may be quantized per axis.

    # These follow from `traits`. Each class works them out once, because `has_trait` is slow.
    is_pure: ClassVar[Any]  # The op may be dropped when unused, and merged with an equal op.
    is_terminator: ClassVar[bool]
    is_isolated: ClassVar[bool]
    _has_own_effects: ClassVar[bool]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        assert not vars(cls).keys() & {"is_pure", "is_terminator", "is_isolated"}, "set `traits`"
        if cls.traits is PURE and (cls.body_fields or cls.has_more_regions):
            cls.traits = RECURSIVELY_PURE
        depends_on_regions = cls.traits is RECURSIVELY_PURE
        cls.is_pure = property(cls._holds_no_effect) if depends_on_regions else cls.has_trait(Pure)
        cls.is_terminator = cls.has_trait(IsTerminator)
        cls.is_isolated = cls.has_trait(IsolatedFromAbove)
        cls._has_own_effects = not any(map(cls.has_trait, (NoMemoryEffect, RecursiveMemoryEffect)))

    def _holds_no_effect(self) -> bool:
        return not any(map(attrgetter("_has_own_effects"), walk(self)))

    @property
    def type(self) -> TensorType:
        """Returns the type of the first result, which must be a tensor."""
        return type_of(self.result)

    @property
    def element_type(self) -> ElementType:
        return element_of(self.result)

    @property
    def working_type(self) -> ElementType:
        """Returns the type in which an op of many steps computes, before it rounds its result."""
        return working_type(self.element_type)

    def require(self, holds: object, constraint: str) -> None:
        if not holds:
            raise self.error(f"breaks a constraint: {constraint}")

    def runtime_error(self, cause: str) -> ExecutionError:
        """Returns the error for a fault that shows only when the op runs."""
        return ExecutionError(f"{self.name} {cause}", self.where)

    def check(self) -> None:
        """Raises if a constraint fails. Counts and classes of fields are already checked."""

    def evaluate(self, env: Any) -> Any:
        """Computes the result, or a list of them. The `Interpreter` `env` holds the operands."""
        raise self.error("cannot be interpreted")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return syntax.parse_op(cls, parser)

    def print(self, printer: Printer) -> None:
        syntax.print_op(self, printer)

    def verify_(self) -> None:
        """Checks this op for xDSL's verifier. Ours, in `verifier.py`, also checks dominance."""
        for trait in self.traits:
            trait.verify(self)
        self.check_fields()
        self.check()

    def is_structurally_equivalent(self, other: Any, context: Any = None) -> bool:
        """Also compares result types. Without them, xDSL's `cse` would confuse two conversions."""
        is_equivalent = super().is_structurally_equivalent(other, context)
        return is_equivalent and self.result_types == other.result_types


class Terminator(Op):
    """Ends a block and hands `values` to the op that owns it."""

    traits = TERMINATOR
    result_count = 0
    values = Operands(Attribute)


def ops_of(block: Block) -> list[Op]:
    """Lists the ops of a block, which may then change while the list is walked."""
    found, op = [], block._first_op
    while op is not None:
        if isinstance(op, Op):
            found.append(op)
        op = op._next_op
    return found


def walk(root: Operation | Block) -> list[Op]:
    """Lists all ops in `root`, each before those nested in it."""
    found: list[Op] = []
    if isinstance(root, Operation):
        _collect(root, found)
    else:
        _collect_block(root, found)
    return found


def _collect(op: Operation, found: list[Op]) -> None:
    if isinstance(op, Op):
        found.append(op)
    for region in op.regions:
        block = region._first_block
        while block is not None:
            _collect_block(block, found)
            block = block._next_block


def _collect_block(block: Block, found: list[Op]) -> None:
    op = block._first_op
    while op is not None:
        _collect(op, found)
        op = op._next_op


def last_op(block: Block) -> Op:
    assert isinstance(block.last_op, Op)
    return block.last_op


def yielded(block: Block) -> tuple[Value, ...]:
    return tuple(last_op(block).operands)


def captures(op: Op) -> list[Value]:
    """Lists the outside values that an op's regions use, in order of first use."""
    if not op.regions:
        return []
    nested = walk(op)[1:]
    inside: set[Value] = {result for inner in nested for result in inner.results}
    inside.update(arg for inner in (op, *nested) for block in inner.blocks for arg in block.args)
    used = (value for inner in nested for value in inner._operands)
    return list(dict.fromkeys(value for value in used if value not in inside))


DEFINED: dict[str, Any] = {}  # A base class refers to its subclasses only weakly.


def define_op(name: str, *bases: type[Op], **members: Any) -> None:
    """Defines an op class from a row of a table, as a `class` statement would."""
    DEFINED[name] = type(name, bases, {"name": name, **members})
