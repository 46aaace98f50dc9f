"""The base of every op, and the fields that ops declare.

    class Reverse(Op):
        name = "stablehlo.reverse"
        operand = Operand()
        dimensions = Property(INTS, keyword="dims")

Fields read as plain Python values. `check` holds an op's constraints, `evaluate` its meaning.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC, FileLineColLoc, LocationAttr
from xdsl.ir import (
    Attribute,
    Block,
    Operation,
    OpOperands,
    OpResult,
    OpTraits,
    Region,
    SSAValue,
    SSAValues,
    Use,
)
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.attributes import IntsAttr
from refc.dialects.core.kinds import Kind
from refc.dialects.core.nominal import Nominal
from refc.dialects.core.types import I32, ElementType, TensorType, element_of, type_of
from refc.errors import CompileError

if TYPE_CHECKING:
    from refc.dialects.core.interpreter import Interpreter

T = TypeVar("T")
Value = SSAValue


class Field:
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name


class OperandField(Field):
    """`accepts` is the class of type that the operands must have."""

    def __init__(self, accepts: Any = TensorType) -> None:
        self.accepts = accepts


class Operand(OperandField):
    def __get__(self, op: Op, owner: type) -> Value:
        return op.group(self.name)[0]


class Operands(OperandField):
    def __get__(self, op: Op, owner: type) -> tuple[Value, ...]:
        return op.group(self.name)


class Body(Field):
    """The one block of a region."""

    def __get__(self, op: Op, owner: type) -> Block:
        return op.regions[op.body_fields.index(self)].block


class Property(Field, Generic[T]):
    """Without a default, it is required. `keyword` introduces it in the pretty syntax."""

    def __init__(
        self, kind: Kind[T], keyword: str | None = None, default: T | None = None, key: str = ""
    ) -> None:
        self.kind, self.keyword, self.default = kind, keyword, default
        self.key = key  # its name in the IR

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.key = name, self.key or name

    def __get__(self, op: Op, owner: type) -> T:
        attribute = op.properties.get(self.key)
        value = self.default if attribute is None else self.kind.decode(attribute)
        if value is None:
            raise op.error(f"needs '{self.key}' to be {self.kind.description}")
        return value


class Option(Property[T]):
    """A property that reads as None when it is left out."""

    def __get__(self, op: Op, owner: type) -> T | None:  # type: ignore[override]
        return super().__get__(op, owner) if self.key in op.properties else None


class _Result(OpResult):
    """As xDSL's, with no call of Python for what passes do most."""

    __hash__, __eq__ = object.__hash__, object.__eq__
    type = property(attrgetter("_type"))


class _Values(SSAValues[Any]):
    __getitem__ = tuple.__getitem__  # type: ignore[assignment]


class Op(Operation, metaclass=Nominal):
    traits = OpTraits(tuple)
    __hash__, __eq__ = object.__hash__, object.__eq__

    is_pure: ClassVar[bool] = True  # may be dropped when unused, and merged with an equal op
    is_isolated: ClassVar[bool] = False  # its regions cannot see outside values
    is_terminator: ClassVar[bool] = False
    is_elementwise: ClassVar[bool] = False  # its meaning on scalars also holds for whole arrays
    takes_per_axis: ClassVar[bool] = True  # its operands may be quantized per axis
    result_count: ClassVar[int | None] = 1  # None: any number
    result_accepts: ClassVar[Any] = TensorType
    terminator: ClassVar[type[Op] | None] = None  # what its regions end with
    has_equal_groups: ClassVar[bool] = False  # all its `Operands` are equally long
    has_more_regions: ClassVar[bool] = False  # any number follow the declared bodies

    operand_fields: ClassVar[tuple[OperandField, ...]] = ()
    property_fields: ClassVar[tuple[Property[Any], ...]] = ()
    body_fields: ClassVar[tuple[Body, ...]] = ()
    _variadic_count: ClassVar[int] = 0

    def __init_subclass__(cls) -> None:
        declared = {name: f for base in reversed(cls.__mro__) for name, f in vars(base).items()}
        cls.operand_fields = tuple(f for f in declared.values() if isinstance(f, OperandField))
        cls.property_fields = tuple(f for f in declared.values() if isinstance(f, Property))
        cls.body_fields = tuple(f for f in declared.values() if isinstance(f, Body))
        cls._variadic_count = sum(isinstance(f, Operands) for f in cls.operand_fields)

    @classmethod
    def create(
        cls,
        *,
        operands: Sequence[Value] = (),
        result_types: Sequence[Attribute] = (),
        properties: Mapping[str, Attribute] = {},
        attributes: Mapping[str, Attribute] = {},
        location: LocationAttr | None = None,
        successors: Sequence[Block] = (),
        regions: Sequence[Region] = (),
    ) -> Self:
        """As xDSL's, with fewer calls."""
        op = cls.__new__(cls)
        op.operands = operands
        op.results = _Values([_Result(type, op, n) for n, type in enumerate(result_types)])
        op.properties, op.attributes = dict(properties), dict(attributes)
        op.location = location or UNKNOWN_LOC
        if successors:
            op.successors = successors
        for region in regions:
            op.add_region(region)
        return op

    @classmethod
    def build(cls, *result_types: Attribute, more: Sequence[Block] = (), **fields: Any) -> Self:
        """A new op, from its result types and its fields by name."""
        operands, sizes, properties = list[Value](), [], {}
        for field in cls.operand_fields:
            is_single = isinstance(field, Operand)
            group = [fields.pop(field.name)] if is_single else list(fields.pop(field.name, ()))
            operands += group
            sizes.append(len(group))
        for declared in cls.property_fields:
            if declared.name in fields:
                properties[declared.key] = declared.kind.encode(fields.pop(declared.name))
        if cls.has_segments():
            properties[syntax.SEGMENT_SIZES] = IntsAttr.of(sizes, I32)
        blocks = [*(fields.pop(f.name) for f in cls.body_fields), *more]
        assert not fields, fields
        return cls.create(
            operands=operands,
            result_types=result_types,
            properties=properties,
            regions=list(map(Region, blocks)),
        )

    @classmethod
    def has_segments(cls) -> bool:
        """Whether the op must record how its operands divide into groups."""
        return cls._variadic_count > 1 and not cls.has_equal_groups

    def group_sizes(self) -> tuple[int, ...]:
        if isinstance(sizes := self.properties.get(syntax.SEGMENT_SIZES), IntsAttr):
            return sizes.values
        return _equal_shares(self.operand_fields, len(self._operands))

    def group(self, name: str) -> tuple[Value, ...]:
        if (span := _spans(self.operand_fields, self.group_sizes()).get(name)) is None:
            raise AttributeError(name)
        return tuple.__getitem__(self._operands, span)

    @property
    def operands(self) -> OpOperands:
        return OpOperands(self)

    @operands.setter
    def operands(self, new: Sequence[Value]) -> None:
        if (values := _Values(new)) == self._operands:
            return
        for operand, use in zip(self._operands, self._operand_uses, strict=False):
            operand.remove_use(use)
        self._operands = values
        self._operand_uses = tuple([Use(self, n) for n in range(len(values))])
        for operand, use in zip(values, self._operand_uses, strict=True):
            operand.add_use(use)

    @property
    def operand_types(self) -> tuple[Attribute, ...]:
        return tuple([value._type for value in self._operands])

    @property
    def result_types(self) -> tuple[Attribute, ...]:
        return tuple([value._type for value in self.results])

    @property
    def result(self) -> OpResult:
        return self.results[0]

    @property
    def type(self) -> TensorType:
        """The type of the first result, for ops that give tensors."""
        return type_of(self.result)

    @property
    def element_type(self) -> ElementType:
        return element_of(self.result)

    @property
    def blocks(self) -> list[Block]:
        """Once it is verified, there is one for each region."""
        return [block for region in self.regions for block in region.blocks]

    @property
    def where(self) -> str | None:
        return describe_location(self.location)

    def error(self, cause: str) -> CompileError:
        return CompileError(f"{self.name} {cause}", self.where)

    def require(self, holds: object, constraint: str) -> None:
        if not holds:
            raise self.error(f"breaks a constraint: {constraint}")

    def check(self) -> None:
        """Raises if a constraint fails. Counts and classes of fields are already checked."""

    def evaluate(self, env: Interpreter) -> Any:
        """The result, or a list of them, from the operands' values in `env`."""
        raise self.error("cannot be interpreted")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return syntax.parse_op(cls, parser)

    def print(self, printer: Printer) -> None:
        syntax.print_op(self, printer)


@lru_cache(maxsize=4096)
def _equal_shares(fields: tuple[OperandField, ...], count: int) -> tuple[int, ...]:
    is_single = [isinstance(field, Operand) for field in fields]
    share = max(0, count - sum(is_single)) // (is_single.count(False) or 1)
    return tuple(1 if single else share for single in is_single)


@lru_cache(maxsize=4096)
def _spans(fields: tuple[OperandField, ...], sizes: tuple[int, ...]) -> dict[str, slice]:
    ends = pairwise(accumulate(sizes, initial=0))
    return {field.name: slice(*span) for field, span in zip(fields, ends, strict=False)}


class Terminator(Op):
    """Ends a block and hands `values` to the op that owns it."""

    is_pure = False
    is_terminator = True
    result_count = 0
    values = Operands(Attribute)


def describe_location(location: Attribute) -> str | None:
    if not isinstance(location, FileLineColLoc):
        return None
    return f"{location.filename.data}:{location.line.data}:{location.column.data}"


def ops_of(block: Block) -> list[Op]:
    """A snapshot, so the block may change while it is walked."""
    found, op = [], block._first_op
    while op is not None:
        if isinstance(op, Op):
            found.append(op)
        op = op._next_op
    return found


def walk(root: Operation | Block) -> list[Op]:
    """A snapshot of all ops in `root`, each before those nested in it."""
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
    """The outside values that an op's regions use, in order of first use."""
    if not op.regions:
        return []
    nested = walk(op)[1:]
    inside: set[Value] = {result for inner in nested for result in inner.results}
    inside.update(arg for inner in (op, *nested) for block in inner.blocks for arg in block.args)
    used = (value for inner in nested for value in inner._operands)
    return list(dict.fromkeys(value for value in used if value not in inside))
