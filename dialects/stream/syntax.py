"""This module adds the parts of syntax that stream ops share to those of `iree/assembly.py`.

| In a `form` | Stands for |
| --- | --- |
| `on($affinity)` | `on(#hal.device.promise<@a>)`, if the op is pinned |
| `peer($to)` | `to(...)`, the other side of a transfer. It is dropped, as no meaning needs it. |
| `flag($x)` | The keyword `x`, if that property is set |
| `sized($x)` | The types of some resources, each as `!stream.resource<*>{%size}` |
| `made($x)` | The type of a new resource, with the size `x` |
| `tied($x)` | `%x as !stream.resource<*>{%size}`, for a result that updates `x` |
| `done(results)` | `=> !stream.timepoint`, for the last result |

The size after an operand's type only repeats that of the op which has made the resource. So it is
no operand here: it is skipped when parsed, and looked up when printed.
"""

from collections.abc import Sequence

from xdsl.ir import Attribute, Block
from xdsl.parser import Parser

from refc.dialects.core import syntax
from refc.dialects.core.op import Value
from refc.dialects.iree import hal
from refc.dialects.iree.assembly import Formatted, Piece, Reader, dims, parse_dims, resolve
from refc.dialects.stream.types import TIMEPOINT, ResourceType

ON = "on($affinity)"
AWAITS = "(? await ( $awaits ) = > ?)"
# Some ops have a colon where they await nothing.
AWAITS_OR_COLON = f"{AWAITS} colon($awaits)"


class StreamOp(Formatted):
    def size_source(self, resource: Value) -> Value | None:
        """Returns the size of a resource that this op defines, or a resource of the same size."""
        return self.group("size")[0]

    @staticmethod
    def read_on(reader: Reader, _: str) -> None:
        reader.attributes |= parse_affinity(reader.parser)

    def spell_on(self, _: str) -> list[Piece]:
        return [f"on({self.attributes[hal.PIN]})"] if hal.PIN in self.attributes else []

    @staticmethod
    def read_peer(reader: Reader, keyword: str) -> None:
        parse_affinity(reader.parser, keyword)

    def spell_peer(self, _: str) -> list[Piece]:
        return []

    def shown_attributes(self) -> list[str]:
        return [*super().shown_attributes(), *[hal.PIN] * (ON in self.form)]

    @staticmethod
    def read_colon(reader: Reader, name: str) -> None:
        if not reader.values(name):
            reader.parser.parse_punctuation(":")

    def spell_colon(self, name: str) -> list[Piece]:
        return [] if self.group(name) else [":"]

    @staticmethod
    def read_sized(reader: Reader, name: str) -> None:
        parser = reader.parser
        types = parser.parse_comma_separated_list(
            parser.Delimiter.NONE, lambda: parse_sized(parser)
        )
        reader.give_types(name, types)

    def spell_sized(self, name: str) -> list[Piece]:
        return joined([sized(value) for value in self.group(name)])

    @staticmethod
    def read_made(reader: Reader, name: str) -> None:
        reader.results.append(reader.parser.parse_type())
        reader.resolved[name] = parse_dims(reader.parser)
        if len(reader.resolved[name]) != 1:
            reader.parser.raise_error("expected the size of the resource, as in {%size}")

    def spell_made(self, name: str) -> list[Piece]:
        [type] = (type for type in self.result_types if isinstance(type, ResourceType))
        return [type, *dims(self.group(name))]

    @staticmethod
    def read_tied(reader: Reader, name: str) -> None:
        reader.parser.parse_unresolved_operand()
        reader.parser.parse_keyword("as")
        reader.results.append(parse_sized(reader.parser))
        reader.give_types(name, reader.results)

    def spell_tied(self, name: str) -> list[Piece]:
        return [*self.group(name), " as ", *sized(self.result)]

    @staticmethod
    def read_done(reader: Reader, _: str) -> None:
        reader.results.append(parse_done(reader.parser))

    def spell_done(self, _: str) -> list[Piece]:
        return [f"=> {TIMEPOINT}"]


def parse_affinity(parser: Parser, keyword: str = "on") -> dict[str, Attribute]:
    """Parses `on(...)` if it comes next. Memory that suits several devices is pinned to none."""
    if not parser.parse_optional_keyword(keyword):
        return {}
    with parser.in_parens():
        affinity = parser.parse_attribute()
    return {} if str(affinity).startswith("#hal.device.optimal") else {hal.PIN: affinity}


def parse_arrow(parser: Parser) -> None:
    parser.parse_punctuation("=")
    parser.parse_punctuation(">")


def parse_done(parser: Parser) -> Attribute:
    parse_arrow(parser)
    return parser.parse_type()


def parse_sized(parser: Parser) -> Attribute:
    type = parser.parse_type()
    parse_dims(parser)
    return type


def parse_listed(parser: Parser, opening: str = "[", closing: str = "]") -> list[Value]:
    """Parses `[%a, %b]` if it comes next."""
    if not parser.parse_optional_characters(opening):
        return []
    values = [resolve(parser, operand) for operand in syntax.parse_operands(parser)]
    parser.parse_characters(closing)
    return values


def sized(resource: Value) -> list[Piece]:
    """Spells a type with its size. That is not known of a resource that control flow passes on."""
    size: Value | None = resource
    while size is not None and isinstance(size.type, ResourceType):
        op = size.owner.parent_op() if isinstance(size.owner, Block) else size.owner
        size = op.size_source(size) if isinstance(op, StreamOp) else None
    return [resource.type, *dims([] if size is None or size is resource else [size])]


def joined(items: Sequence[Sequence[Piece]]) -> list[Piece]:
    return [piece for item in items for piece in (", ", *item)][1:]


def when(condition: object, *pieces: Piece) -> list[Piece]:
    return list(pieces) if condition else []


def bracketed(*pieces: Piece) -> list[Piece]:
    return ["[", *pieces, "]"]
