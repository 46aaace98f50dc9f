"""This module reads the section of ops, and so builds the module."""

from enum import IntFlag

from xdsl.dialects.builtin import (
    DictionaryAttr,
    FileLineColLoc,
    IntAttr,
    ModuleOp,
    NoneType,
    StringAttr,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.parser.core import ForwardDeclaredValue

from refc.dialects.core import syntax
from refc.dialects.core.op import Op, describe_location
from refc.errors import CompileError
from refc.lowering.read.bytecode import builtin, hlo, meshes, vhlo
from refc.lowering.read.bytecode.cursor import Damaged, item
from refc.lowering.read.bytecode.properties import read_properties
from refc.lowering.read.bytecode.tables import Decoder, Entry, Section, Since, Tables
from refc.lowering.read.context import ReadContext
from refc.lowering.read.limits import MAX_NESTING

_DECODERS: dict[tuple[str, bool], Decoder] = {
    ("builtin", False): builtin.decode_attribute,
    ("builtin", True): builtin.decode_type,
    ("chlo", False): hlo.decode_chlo_attribute,
    ("mhlo", False): hlo.decode_mhlo_attribute,
    ("mhlo", True): hlo.decode_mhlo_type,
    ("quant", True): hlo.decode_quant_type,
    ("sdy", False): meshes.decode_sdy_attribute,
    ("stablehlo", False): hlo.decode_stablehlo_attribute,
    ("stablehlo", True): hlo.decode_stablehlo_type,
    ("vhlo", False): hlo.decode_vhlo_attribute,
    ("vhlo", True): hlo.decode_vhlo_type,
}


class _Has(IntFlag):
    ATTRIBUTES = 0x01
    RESULTS = 0x02
    OPERANDS = 0x04
    SUCCESSORS = 0x08
    REGIONS = 0x10
    USE_ORDERS = 0x20
    PROPERTIES = 0x40


def read_module(context: ReadContext, data: bytes, filename: str) -> ModuleOp:
    try:
        return _Reader(Tables(data, context, _DECODERS), filename).module()
    except Damaged as error:
        raise CompileError(f"this bytecode is damaged: {error}", filename) from None
    except (ValueError, RecursionError) as error:
        raise CompileError(f"cannot read this bytecode: {error}", filename) from None


class _Scope:
    """A scope holds the values of an isolated op. Each open region reserves a run of numbers."""

    def __init__(self) -> None:
        self.values: dict[int, SSAValue] = {}
        self.reserved = 0

    def use(self, number: int) -> SSAValue:
        if number >= self.reserved:
            raise Damaged(f"there is no value number {number}")
        if number not in self.values:  # A later block defines the value.
            self.values[number] = ForwardDeclaredValue(NoneType())
        return self.values[number]

    def define(self, number: int | None, value: SSAValue) -> None:
        if number is None:
            raise Damaged("a region miscounts its values")
        if number in self.values:
            self.values[number].replace_all_uses_with(value)
        self.values[number] = value


class _OpenRegion:
    """This class holds a region while its blocks are read."""

    def __init__(self, scope: _Scope, blocks: list[Block], value_count: int, level: int) -> None:
        self.scope, self.blocks, self.level = scope, blocks, level
        self._numbers = range(scope.reserved, scope.reserved + value_count)
        self._unused = iter(self._numbers)
        scope.reserved += value_count

    def define(self, value: SSAValue) -> None:
        self.scope.define(next(self._unused, None), value)

    def close(self) -> Region:
        if next(self._unused, None) is not None:
            raise Damaged("a region miscounts its values")
        for number in self._numbers:
            del self.scope.values[number]
        self.scope.reserved = self._numbers.start
        return Region(self.blocks)


class _Reader:
    def __init__(self, tables: Tables, filename: str) -> None:
        self._tables, self._locations = tables, builtin.Locations(tables)
        self._nowhere = FileLineColLoc(StringAttr(filename), IntAttr(0), IntAttr(0))
        self._properties: dict[tuple[str, int], dict[str, Attribute]] = {}

    def module(self) -> ModuleOp:
        entry = Entry(self._tables, self._tables.section(Section.OPS))
        top = _OpenRegion(_Scope(), [Block()], 0, 0)
        self._block(entry, top.blocks[0], top)
        entry.finish("the section of ops")
        # `merge-modules` later merges the file's own module into this one.
        module = ModuleOp(top.close())
        module.location = self._nowhere
        return module

    def _region(self, entry: Entry, scope: _Scope, level: int) -> Region:
        if level > MAX_NESTING:
            raise ValueError(f"regions nest at most {MAX_NESTING} deep")
        blocks = entry.several(Block)
        region = _OpenRegion(scope, blocks, entry.varint() if blocks else 0, level)
        for block in blocks:
            self._block(entry, block, region)
        return region.close()

    def _block(self, entry: Entry, block: Block, region: _OpenRegion) -> None:
        def argument() -> None:
            may_lack_location = self._tables.version >= Since.OPTIONAL_LOCATIONS
            index, has_location = entry.flagged() if may_lack_location else (entry.varint(), True)
            region.define(block.insert_arg(entry.type_at(index), len(block.args)))
            if has_location:
                entry.varint()

        op_count, has_arguments = entry.flagged()
        if has_arguments:
            entry.several(argument)
            if self._tables.version >= Since.USE_ORDERS and entry.byte():
                _skip_use_orders(entry, len(block.args))
        block.add_ops(entry.repeat(op_count, lambda: self._op(entry, region)))

    def _op(self, entry: Entry, parent: _OpenRegion) -> Operation:
        def listed(part: _Has) -> range:
            return range(entry.varint() if has & part.value else 0)

        name, is_registered = item(self._tables.op_names, entry.varint(), "op name")
        has, location = entry.byte(), self._locations.position(entry.varint()) or self._nowhere
        cls = self._op_class(name, location)
        attributes = _entries(entry.attribute()) if has & _Has.ATTRIBUTES.value else {}
        if has & _Has.PROPERTIES.value:
            attributes |= self._read_properties(name, cls, is_registered, entry.varint())
        if name.startswith("vhlo."):
            attributes = vhlo.stablehlo_attributes(name, attributes)
        types = [entry.type() for _ in listed(_Has.RESULTS)]
        operands = [parent.scope.use(entry.varint()) for _ in listed(_Has.OPERANDS)]
        targets = [item(parent.blocks, entry.varint(), "block") for _ in listed(_Has.SUCCESSORS)]
        if has & _Has.USE_ORDERS.value:
            _skip_use_orders(entry, len(types))
        op = cls.create(
            operands=operands,
            result_types=types,
            attributes=attributes,
            successors=targets,
            regions=self._regions(entry, parent) if has & _Has.REGIONS.value else [],
            location=location,
        )
        if isinstance(op, Op):
            syntax.claim_properties(op)
        for result in op.results:
            parent.define(result)
        return op

    def _regions(self, entry: Entry, parent: _OpenRegion) -> list[Region]:
        count, is_isolated = entry.flagged()
        scope = _Scope() if is_isolated else parent.scope
        if is_isolated and self._tables.version >= Since.REGION_SECTIONS:
            entry = Entry(self._tables, entry.section()[1])
        return entry.repeat(count, lambda: self._region(entry, scope, parent.level + 1))

    def _op_class(self, name: str, location: FileLineColLoc) -> type[Operation]:
        current = vhlo.stablehlo_name(name) if name.startswith("vhlo.") else name
        if current is None:
            cause = f"{self._tables.producer[:40]!a} wrote it; refc reads VHLO to {vhlo.NEWEST}"
            raise CompileError(f"unknown op {name[:80]!a}: {cause}", describe_location(location))
        try:
            return self._tables.context.op_named(current)
        except ValueError as error:
            raise CompileError(str(error), describe_location(location)) from None

    def _read_properties(
        self, name: str, cls: type[Operation], is_registered: bool, index: int
    ) -> dict[str, Attribute]:
        if (name, index) not in self._properties:
            entry = Entry(self._tables, item(self._tables.properties, index, "set of properties"))
            group_count = len(cls.operand_fields) if issubclass(cls, Op) else 0
            self._properties[name, index] = (
                read_properties(name, entry, self._tables, group_count)
                if is_registered
                else _entries(entry.attribute())
            )
        return self._properties[name, index]


def _entries(dictionary: Attribute) -> dict[str, Attribute]:
    if not isinstance(dictionary, DictionaryAttr):
        raise Damaged("an op's attributes are not a dictionary")
    return dict(dictionary.data)


def _skip_use_orders(entry: Entry, value_count: int) -> None:
    """Skips use-list orders, since the order of a value's uses has no meaning."""
    for _ in range(entry.varint() if value_count > 1 else 1):
        if value_count > 1:
            entry.varint()
        entry.repeat(entry.flagged()[0], entry.varint)
