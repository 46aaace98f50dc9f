"""The ops with which IREE's initializers bring constants from the host's memory into resources."""

from typing import Any, Self

import numpy as np
from xdsl.ir import Attribute, OpResult
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import DENSE, list_kind
from refc.dialects.core.op import Operand, Operands, Property, Value
from refc.dialects.core.traits import UNKNOWN_EFFECTS
from refc.dialects.core.types import BOOL, ElementType
from refc.dialects.iree.assembly import Reader, parse_dims, write
from refc.dialects.iree.hal import PIN
from refc.dialects.iree.parameters import WEIGHT
from refc.dialects.stream.memory import Resource
from refc.dialects.stream.syntax import (
    AWAITS_OR_COLON,
    ON,
    StreamOp,
    joined,
    parse_affinity,
    parse_done,
    sized,
)
from refc.dialects.stream.timeline import at, submission
from refc.dialects.stream.types import (
    CONSTANT,
    TIMEPOINT,
    BufferType,
    FileType,
    ResourceType,
    TimepointType,
)
from refc.elements import packed


class BufferConstant(StreamOp):
    name = "util.buffer.constant"
    form = "attr-dict : type(results) = $value"
    result_accepts = BufferType
    value = Property(DENSE)

    def evaluate(self, env: Interpreter) -> Any:
        return Resource.holding(self, self.value.array)


class TryMap(StreamOp):
    """Gives a buffer's own bytes as a resource, and whether it could: only a constant can."""

    name = "stream.resource.try_map"
    form = f"{ON} $source [ $offset ] : type($source) -> i1 , made($size) attributes"
    result_count = 2
    result_accepts = ElementType | ResourceType
    source = Operand(BufferType)
    offset = Operand(ElementType)
    size = Operand(ElementType)

    @staticmethod
    def read_made(reader: Reader, name: str) -> None:
        reader.results.append(BOOL)
        StreamOp.read_made(reader, name)

    def check(self) -> None:
        fits = self.result.type is BOOL and isinstance(self.results[1].type, ResourceType)
        self.require(fits, "it gives an i1 and a resource")

    def evaluate(self, env: Interpreter) -> Any:
        mapped = env[self.source].range(self, *env.ints([self.offset, self.size]))
        return [np.bool_(self.results[1].type == CONSTANT), Resource.holding(self, mapped.bytes)]


class FileConstant(StreamOp):
    name = "stream.file.constant"
    form = (
        f"{ON} $source [ $offset for $size ] "
        ": type($source) dims($source_size) -> type(results) attributes"
    )
    result_accepts = FileType
    source = Operand(BufferType)
    offset = Operand(ElementType)
    size = Operand(ElementType)
    source_size = Operand(ElementType)

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.source].range(self, *env.ints([self.offset, self.size]))


class FileRead(StreamOp):
    name = "stream.file.read"
    form = (
        f"{ON} {AWAITS_OR_COLON} $source [ $source_offset ] , $target [ $offset ] , $size "
        ": type($source) -> sized($target) done(results) attributes"
    )
    traits = UNKNOWN_EFFECTS
    result_accepts = TimepointType
    source = Operand(FileType)
    source_offset = Operand(ElementType)
    target = Operand(ResourceType)
    offset = Operand(ElementType)
    size = Operand(ElementType)
    awaits = Operands(TimepointType)

    def evaluate(self, env: Interpreter) -> Any:
        source = env[self.source].range(self, *env.ints([self.source_offset, self.size]), "a file")
        with at(submission(env.all(self.awaits))) as done:
            env[self.target].range(self, *env.ints([self.offset, self.size])).copy_from(
                self, source
            )
        return done


class Constants(StreamOp):
    """Gives resources with these values, from its timepoint on. IREE later packs them in a file."""

    name = "stream.resource.constants"
    traits = UNKNOWN_EFFECTS
    result_count = None
    result_accepts = ResourceType | TimepointType
    sizes = Operands(ElementType)
    values = Property(list_kind(WEIGHT))

    def size_source(self, resource: Value) -> Value | None:
        assert isinstance(resource, OpResult)
        return self.sizes[resource.index]

    def check(self) -> None:
        fits = len(self.values) == len(self.sizes) == len(self.results) - 1
        self.require(fits and self.result_types[-1] == TIMEPOINT, "each value has a resource")

    def evaluate(self, env: Interpreter) -> Any:
        with at(submission([])) as done:
            return [
                *(Resource.holding(self, packed(x.array)).clone(self) for x in self.values),
                done,
            ]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def constant() -> tuple[Attribute, list[Value], Any]:
            type, size = parser.parse_type(), parse_dims(parser)
            parser.parse_punctuation("=")
            return type, size, WEIGHT.value_from(parser)

        attributes = parse_affinity(parser) | parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        listed = parser.parse_comma_separated_list(parser.Delimiter.NONE, constant)
        types, sizes, values = zip(*listed, strict=True)
        op = cls.build(
            *types, parse_done(parser), sizes=[x for size in sizes for x in size], values=values
        )
        op.attributes |= attributes
        return op

    def print(self, printer: Printer) -> None:
        write(printer, *(f" {x}" for x in self.spell_on("")))
        syntax.print_attributes(self, printer, [PIN, "values"])
        pairs = zip(self.results, self.values, strict=False)
        write(
            printer,
            " : ",
            *joined([[*sized(x), " = ", value] for x, value in pairs]),
            f" => {TIMEPOINT}",
        )
