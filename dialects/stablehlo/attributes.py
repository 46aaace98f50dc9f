"""StableHLO's own attributes: enumerations, records of dimension numbers, and paddings."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from xdsl.ir import Attribute, Data, SpacedOpaqueSyntaxAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from refc.dialects.core.attributes import DenseAttr, IntsAttr
from refc.dialects.core.kinds import INTS, Kind, read_int, read_ints, read_list
from refc.dialects.core.types import BOOL, I64

T = TypeVar("T")
Dims = tuple[int, ...]
Padding = tuple[tuple[int, int], ...]


def _kind_of(cls: type[Data[Any]], **syntax: Any) -> Kind[Any]:
    return Kind(f"a #{cls.name}", lambda a: a.data if isinstance(a, cls) else None, cls, **syntax)


def _enumeration(mnemonic: str, *words: str) -> Kind[str]:
    """`#stablehlo<mnemonic WORD>`."""

    def read(parser: AttrParser) -> str:
        return parser.parse_keyword_in(words)

    class Enumeration(Data[str], SpacedOpaqueSyntaxAttribute):
        name = f"stablehlo.{mnemonic}"

        @classmethod
        def parse_parameter(cls, parser: AttrParser) -> str:
            return read(parser)

        def print_parameter(self, printer: Printer) -> None:
            printer.print_string(self.data)

    return _kind_of(Enumeration, read=read, spell=str)


DIRECTION = _enumeration("comparison_direction", "EQ", "NE", "GE", "GT", "LE", "LT")
ORDERING = _enumeration("comparison_type", "NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED")
PRECISION = _enumeration("precision", "DEFAULT", "HIGH", "HIGHEST")


def _record(mnemonic: str, record: type[T]) -> Kind[T]:
    """`#stablehlo.mnemonic<field = [1, 2], other = 3>`, without zero and empty fields."""
    defaults = vars(record())

    class Record(Data[Any]):
        name = f"stablehlo.{mnemonic}"

        @classmethod
        def parse_parameter(cls, parser: AttrParser) -> Any:
            def entry() -> tuple[str, Any]:
                key = parser.parse_keyword_in(defaults)
                parser.parse_punctuation("=")
                return key, read_int(parser) if defaults[key] == 0 else read_ints(parser)

            return record(**dict(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, entry)))

        def print_parameter(self, printer: Printer) -> None:
            entries = (
                f"{key} = {list(value) if isinstance(value, tuple) else value}"
                for key, value in vars(self.data).items()
                if value
            )
            printer.print_string(f"<{', '.join(entries)}>")

    return _kind_of(Record)


@dataclasses.dataclass(frozen=True)
class DotDimensions:
    lhs_batching_dimensions: Dims = ()
    rhs_batching_dimensions: Dims = ()
    lhs_contracting_dimensions: Dims = ()
    rhs_contracting_dimensions: Dims = ()


@dataclasses.dataclass(frozen=True)
class GatherDimensions:
    offset_dims: Dims = ()
    collapsed_slice_dims: Dims = ()
    operand_batching_dims: Dims = ()
    start_indices_batching_dims: Dims = ()
    start_index_map: Dims = ()
    index_vector_dim: int = 0


@dataclasses.dataclass(frozen=True)
class ScatterDimensions:
    update_window_dims: Dims = ()
    inserted_window_dims: Dims = ()
    input_batching_dims: Dims = ()
    scatter_indices_batching_dims: Dims = ()
    scatter_dims_to_operand_dims: Dims = ()
    index_vector_dim: int = 0


DOT = _record("dot", DotDimensions)
GATHER = _record("gather", GatherDimensions)
SCATTER = _record("scatter", ScatterDimensions)


class ConvLayout(NamedTuple):
    """For each tensor, the dimensions that play these roles, in this order."""

    input: Dims  # batch, feature, spatial...
    kernel: Dims  # output feature, input feature, spatial...
    output: Dims  # batch, feature, spatial...


class _ConvAttr(Data[ConvLayout]):
    """`#stablehlo.conv<[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]>`."""

    name = "stablehlo.conv"
    letters: ClassVar = ("bf", "oi", "bf")

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> ConvLayout:
        with parser.in_angle_brackets():
            return cls.read(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.spell(self.data)}>")

    @classmethod
    def read(cls, parser: AttrParser) -> ConvLayout:
        def dims(letters: str, then: str) -> Dims:
            labels = read_list(parser, lambda p: p.parse_optional_identifier() or str(read_int(p)))
            roles = [*letters, *map(str, range(len(labels) - 2))]
            if sorted(labels) != sorted(roles):
                parser.raise_error(f"expected each of {', '.join(roles)} once")
            if then:
                parser.parse_characters(then)
            return tuple(map(labels.index, roles))

        return ConvLayout(*map(dims, cls.letters, ("x", "->", "")))

    @classmethod
    def spell(cls, layout: ConvLayout) -> str:
        def labels(letters: str, dims: Dims) -> str:
            roles = [*letters, *map(str, range(len(dims) - 2))]
            return ", ".join(roles[dims.index(d)] for d in range(len(dims)))

        return "[{}]x[{}]->[{}]".format(*map(labels, cls.letters, layout))


CONV: Kind[ConvLayout] = _kind_of(_ConvAttr, read=_ConvAttr.read, spell=_ConvAttr.spell)


def _decode_padding(attribute: Attribute) -> Padding | None:
    if not isinstance(attribute, DenseAttr) or attribute.type.shape[1:] != (2,):
        return None
    return tuple((int(low), int(high)) for low, high in attribute.array)


def _read_padding(parser: AttrParser) -> Padding:
    pairs = read_list(parser, read_ints)
    if any(len(pair) != 2 for pair in pairs):
        parser.raise_error("expected a low and a high padding for each dimension")
    return tuple((low, high) for low, high in pairs)


PADDING = Kind[Padding](
    "a tensor of low and high paddings",
    _decode_padding,
    lambda pairs: DenseAttr.of(np.array(pairs).reshape(-1, 2), I64),
    _read_padding,
    lambda pairs: str([list(pair) for pair in pairs]),
)

REVERSAL = Kind[Dims](
    "an array of booleans",
    INTS.decode,
    lambda flags: IntsAttr.of(flags, BOOL),
    lambda parser: read_list(parser, lambda p: int(p.parse_integer(allow_boolean=True) != 0)),
    lambda flags: str(list(map(bool, flags))).lower(),
)
