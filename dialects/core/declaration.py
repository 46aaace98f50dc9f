"""The fields that an op class declares, and the base class that builds and checks ops by them.

`syntax.py` parses and prints an op by its fields, and `op.py` adds its traits and its meaning.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise, takewhile
from operator import attrgetter
from typing import Any, ClassVar, Generic, Self, TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC, FileLineColLoc, LocationAttr
from xdsl.ir import (
    Attribute,
    Block,
    Operation,
    OpOperands,
    OpResult,
    Region,
    SSAValue,
    SSAValues,
    Use,
)

from refc.dialects.core.attributes import IntsAttr
from refc.dialects.core.kinds import Kind
from refc.dialects.core.types import I32, Nominal, TensorType
from refc.errors import CompileError

T = TypeVar("T")
Value = SSAValue
SEGMENT_SIZES = "operandSegmentSizes"


class Field:
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name


class OperandField(Field):
    """A field for operands, whose types must be instances of `accepts`."""

    def __init__(self, accepts: Any = TensorType) -> None:
        self.accepts = accepts


class Operand(OperandField):
    def __get__(self, op: DeclaredOp, owner: type) -> Value:
        if (position := op._fixed_positions.get(self.name)) is not None:
            return op._operands[position]
        return op.group(self.name)[0]


class Operands(OperandField):
    def __get__(self, op: DeclaredOp, owner: type) -> tuple[Value, ...]:
        return op.group(self.name)


class Body(Field):
    """A field for a region, which reads as the region's one block."""

    def __get__(self, op: DeclaredOp, owner: type) -> Block:
        return op.regions[op.body_fields.index(self)].block


class Property(Field, Generic[T]):
    """A field for an attribute, which is required unless it has a default.

    `keyword` introduces it in the pretty syntax. `key` is its name in the IR, if that differs.
    """

    def __init__(
        self, kind: Kind[T], keyword: str | None = None, default: T | None = None, key: str = ""
    ) -> None:
        self.kind, self.keyword, self.default = kind, keyword, default
        self.key = key

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.key = name, self.key or name

    def __get__(self, op: DeclaredOp, owner: type) -> T:
        attribute = op.properties.get(self.key)
        value = self.default if attribute is None else self.kind.decode(attribute)
        if value is None:
            raise op.error(f"needs '{self.key}' to be {self.kind.description}")
        return value


class Option(Property[T]):
    """A property that reads as None when it is left out."""

    def __get__(self, op: DeclaredOp, owner: type) -> T | None:  # type: ignore[override]
        return super().__get__(op, owner) if self.key in op.properties else None


class _Result(OpResult):
    """An `OpResult` whose hash, equality and type run no Python, since passes use them most."""

    __hash__, __eq__ = object.__hash__, object.__eq__
    type = property(attrgetter("_type"))


class _Values(SSAValues[Any]):
    __getitem__ = tuple.__getitem__  # type: ignore[assignment]


class DeclaredOp(Operation, metaclass=Nominal):
    """An xDSL operation whose class declares its operands, properties and regions as fields."""

    __hash__, __eq__ = object.__hash__, object.__eq__

    result_count: ClassVar[int | None] = 1  # None allows any number of results.
    result_accepts: ClassVar[Any] = TensorType
    has_equal_groups: ClassVar[bool] = False  # All its `Operands` fields are equally long.
    has_more_regions: ClassVar[bool] = False  # Any number of regions follow the declared bodies.
    has_short_form: ClassVar[bool] = True  # If all its types are the same, it prints only one.

    operand_fields: ClassVar[tuple[OperandField, ...]] = ()
    property_fields: ClassVar[tuple[Property[Any], ...]] = ()
    body_fields: ClassVar[tuple[Body, ...]] = ()
    _variadic_count: ClassVar[int] = 0
    _fixed_positions: ClassVar[dict[str, int]] = {}  # These operands come before any group.

    def __init_subclass__(cls) -> None:
        # `object`, xDSL's classes and their many members hold no fields.
        bases = [base for base in reversed(cls.__mro__) if base not in DeclaredOp.__mro__]
        members = {name: x for base in bases for name, x in vars(base).items()}
        declared = {name: x for name, x in members.items() if isinstance(x, Field)}
        cls.operand_fields = tuple(f for f in declared.values() if isinstance(f, OperandField))
        cls.property_fields = tuple(f for f in declared.values() if isinstance(f, Property))
        cls.body_fields = tuple(f for f in declared.values() if isinstance(f, Body))
        cls._variadic_count = sum(isinstance(f, Operands) for f in cls.operand_fields)
        singles = takewhile(lambda field: isinstance(field, Operand), cls.operand_fields)
        cls._fixed_positions = {field.name: n for n, field in enumerate(singles)}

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
        """Does what xDSL's `create` does, with fewer calls of Python."""
        op = cls.__new__(cls)
        op._use(_Values(operands))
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
        """Builds an op from its result types and its fields by name. `more` adds regions."""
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
            properties[SEGMENT_SIZES] = IntsAttr.of(sizes, I32)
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
        """Returns whether the op must record how its operands divide into groups."""
        return cls._variadic_count > 1 and not cls.has_equal_groups

    def group_sizes(self) -> tuple[int, ...]:
        if isinstance(sizes := self.properties.get(SEGMENT_SIZES), IntsAttr):
            return sizes.values
        return _equal_shares(self.operand_fields, len(self._operands))

    def group(self, name: str) -> tuple[Value, ...]:
        if (span := _spans(self.operand_fields, self.group_sizes()).get(name)) is None:
            raise AttributeError(name)
        return tuple.__getitem__(self._operands, span)

    def set_group(self, name: str, values: Sequence[Value]) -> None:
        groups = [values if f.name == name else self.group(f.name) for f in self.operand_fields]
        if self.has_segments():
            self.properties[SEGMENT_SIZES] = IntsAttr.of(map(len, groups), I32)
        self.operands = [value for group in groups for value in group]

    @property
    def operands(self) -> OpOperands:
        return OpOperands(self)

    @operands.setter
    def operands(self, new: Sequence[Value]) -> None:
        if (values := _Values(new)) == self._operands:
            return
        for operand, use in zip(self._operands, self._operand_uses, strict=False):
            operand.remove_use(use)
        self._use(values)

    def _use(self, values: _Values) -> None:
        uses = [Use(self, n) for n in range(len(values))]
        self._operands, self._operand_uses = values, tuple(uses)
        for operand, use in zip(values, uses):  # noqa: B905 (`strict` would double its time)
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
    def blocks(self) -> list[Block]:
        """Returns the blocks of all regions. A verified op has one in each."""
        return [block for region in self.regions for block in region.blocks]

    @property
    def where(self) -> str | None:
        return describe_location(self.location)

    def error(self, cause: str) -> CompileError:
        return CompileError(f"{self.name} {cause}", self.where)

    def check_fields(self) -> None:
        """Raises unless the operands, results, properties and regions are as declared."""
        sizes, types = self.group_sizes(), self.operand_types
        if len(sizes) != len(self.operand_fields) or sum(sizes) != len(types):
            raise self.error(f"cannot take {len(types)} operands")
        remaining = iter(types)
        for field, size in zip(self.operand_fields, sizes, strict=True):
            if size < 0 or (isinstance(field, Operand) and size != 1):
                raise self.error(f"cannot take {size} operands as '{field.name}'")
            for _ in range(size):
                if not isinstance(type := next(remaining), field.accepts):
                    raise self.error(f"cannot take {type} as '{field.name}'")
        if self.result_count not in (None, len(self.results)):
            raise self.error(f"cannot give {len(self.results)} results")
        for type in self.result_types:
            if not isinstance(type, self.result_accepts):
                raise self.error(f"cannot give {type}")
        for declared in self.property_fields:
            getattr(self, declared.name)
        extra = len(self.regions) - len(self.body_fields)
        if extra < 0 or (extra and not self.has_more_regions):
            raise self.error(f"cannot have {len(self.regions)} regions")
        if self._successors or (self.regions and any(len(r.blocks) != 1 for r in self.regions)):
            raise self.error("must have one block in each region: branches are not supported")


@lru_cache(maxsize=4096)
def _equal_shares(fields: tuple[OperandField, ...], count: int) -> tuple[int, ...]:
    is_single = [isinstance(field, Operand) for field in fields]
    share = max(0, count - sum(is_single)) // (is_single.count(False) or 1)
    return tuple(1 if single else share for single in is_single)


@lru_cache(maxsize=4096)
def _spans(fields: tuple[OperandField, ...], sizes: tuple[int, ...]) -> dict[str, slice]:
    ends = pairwise(accumulate(sizes, initial=0))
    return {field.name: slice(*span) for field, span in zip(fields, ends, strict=False)}


def describe_location(location: Attribute) -> str | None:
    if not isinstance(location, FileLineColLoc):
        return None
    return f"{location.filename.data}:{location.line.data}:{location.column.data}"
