"""This module defines StableHLO's enumerations, records of dimension numbers, and paddings."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple, get_type_hints

import numpy as np
from xdsl.ir import Attribute, Data, SpacedOpaqueSyntaxAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from refc.dialects.core.attributes import DenseAttr, IntsAttr
from refc.dialects.core.kinds import (
    FLAG,
    FLOAT,
    INT,
    INTS,
    Kind,
    is_index_list,
    read_int,
    read_ints,
    read_list,
)
from refc.dialects.core.types import BOOL, I64

Dims = tuple[int, ...]
Padding = tuple[tuple[int, int], ...]


def kind_of(cls: type[Data[Any]], **syntax: Any) -> Kind[Any]:
    """Returns the kind of a property whose value is the `data` of an attribute."""
    return Kind(f"a #{cls.name}", lambda a: a.data if isinstance(a, cls) else None, cls, **syntax)


def enumeration(mnemonic: str, *words: str, dialect: str = "stablehlo") -> Kind[str]:
    """Defines the attribute `#stablehlo<mnemonic WORD>`, which is `WORD` alone after a keyword."""

    def read(parser: AttrParser) -> str:
        return parser.parse_keyword_in(words)

    class Enumeration(Data[str], SpacedOpaqueSyntaxAttribute):
        name = f"{dialect}.{mnemonic}"

        @classmethod
        def parse_parameter(cls, parser: AttrParser) -> str:
            if parser.parse_optional_punctuation("<") is None:
                return read(parser)
            word = read(parser)
            parser.parse_punctuation(">")
            return word

        def print_parameter(self, printer: Printer) -> None:
            printer.print_string(self.data)

    return kind_of(Enumeration, read=read, spell=str)


DIRECTION = enumeration("comparison_direction", "EQ", "NE", "GE", "GT", "LE", "LT")
ORDERING = enumeration("comparison_type", "NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED")
PRECISION = enumeration("precision", "DEFAULT", "HIGH", "HIGHEST")

_FIELD_KINDS: dict[Any, Kind[Any]] = {int: INT, Dims: INTS, bool: FLAG, float: FLOAT}


def record(
    mnemonic: str,
    dataclass: type[Any],
    dialect: str = "stablehlo",
    spells_defaults: bool = False,
    **kinds: Kind[Any],
) -> Kind[Any]:
    """Defines `#stablehlo.mnemonic<field = [1, 2], other = 3>`, or `<...>` after a keyword.

    A field with a default may be left out, but is printed if upstream's parser needs it, as
    `spells_defaults` says. `kinds` gives the kinds of the fields that are neither numbers nor
    `Dims`.
    """
    defaults = {field.name: field.default for field in dataclasses.fields(dataclass)}
    hints = get_type_hints(dataclass)
    kinds = {key: kinds.get(key) or _FIELD_KINDS[hints[key]] for key in defaults}

    def read(parser: AttrParser) -> Any:
        start = parser.pos
        with parser.in_angle_brackets():
            values = read_fields(parser, kinds)
        for key, default in defaults.items():
            if default is dataclasses.MISSING and key not in values:
                parser.raise_error(f"#{dialect}.{mnemonic} needs '{key}'", start)
        return dataclass(**values)

    def spell(value: Any) -> str:
        shown = {k: v for k, v in vars(value).items() if spells_defaults or v != defaults[k]}
        return "<" + ", ".join(f"{k} = {kinds[k].text_of(v)}" for k, v in shown.items()) + ">"

    class Record(Data[Any]):
        name = f"{dialect}.{mnemonic}"

        @classmethod
        def parse_parameter(cls, parser: AttrParser) -> Any:
            return read(parser)

        def print_parameter(self, printer: Printer) -> None:
            printer.print_string(spell(self.data))

    return kind_of(Record, read=read, spell=spell)


def read_fields(parser: AttrParser, kinds: dict[str, Kind[Any]]) -> dict[str, Any]:
    """Parses `key = value, ...` in any order, with or without a last comma."""
    values: dict[str, Any] = {}
    while True:
        position, key = parser.pos, parser.parse_optional_identifier()
        if key is None:
            return values
        if key not in kinds:
            parser.raise_error(f"expected one of {', '.join(kinds)}", position)
        if key in values:
            parser.raise_error(f"'{key}' is given twice", position)
        parser.parse_punctuation("=")
        values[key] = kinds[key].value_from(parser)
        if not parser.parse_optional_punctuation(","):
            return values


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


DOT: Kind[DotDimensions] = record("dot", DotDimensions)
GATHER: Kind[GatherDimensions] = record("gather", GatherDimensions)
SCATTER: Kind[ScatterDimensions] = record("scatter", ScatterDimensions)


class ConvLayout(NamedTuple):
    """Lists the dimensions of each tensor in the order of their roles."""

    input: Dims  # The roles are batch, feature and the spatial ones.
    kernel: Dims  # The roles are output feature, input feature and the spatial ones.
    output: Dims  # The roles are batch, feature and the spatial ones.


_CONV_LETTERS = ("bf", "oi", "bf")
_CONV_FIELDS = tuple(
    (f"{tensor}_{first}_dimension", f"{tensor}_{second}_dimension", f"{tensor}_spatial_dimensions")
    for tensor, first, second in (
        ("input", "batch", "feature"),
        ("kernel", "output_feature", "input_feature"),
        ("output", "batch", "feature"),
    )
)


def _read_conv(parser: AttrParser) -> ConvLayout:
    def dims(letters: str, then: str) -> Dims:
        start = parser.pos
        labels = read_list(parser, lambda p: p.parse_optional_identifier() or str(read_int(p)))
        roles = [*letters, *map(str, range(len(labels) - 2))]
        if sorted(labels) != sorted(roles):
            parser.raise_error(f"expected each of {', '.join(roles)} once", start)
        if then:
            parser.parse_characters(then)
        return tuple(map(labels.index, roles))

    if not parser.parse_optional_keyword("raw"):
        return ConvLayout(*map(dims, _CONV_LETTERS, ("x", "->", "")))
    kinds: dict[str, Kind[Any]] = {}
    for first, second, spatial in _CONV_FIELDS:
        kinds |= {first: INT, second: INT, spatial: INTS}
    given = read_fields(parser, kinds)
    return ConvLayout(
        *((given.get(a, 0), given.get(b, 0), *given.get(rest, ())) for a, b, rest in _CONV_FIELDS)
    )


def _spell_conv(layout: ConvLayout) -> str:
    def labels(letters: str, dims: Dims) -> str:
        roles = [*letters, *map(str, range(len(dims) - 2))]
        return ", ".join(roles[dims.index(d)] for d in range(len(dims)))

    if all(sorted(dims) == list(range(len(dims))) for dims in layout):
        return "[{}]x[{}]->[{}]".format(*map(labels, _CONV_LETTERS, layout))
    return "raw " + ", ".join(
        f"{a} = {dims[0]}, {b} = {dims[1]}, {rest} = {list(dims[2:])}"
        for (a, b, rest), dims in zip(_CONV_FIELDS, layout, strict=True)
    )


class _ConvAttr(Data[ConvLayout]):
    """Holds `#stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>` or `<raw field = 0, ...>`."""

    name = "stablehlo.conv"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> ConvLayout:
        with parser.in_angle_brackets():
            return _read_conv(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{_spell_conv(self.data)}>")


CONV: Kind[ConvLayout] = kind_of(_ConvAttr, read=_read_conv, spell=_spell_conv)


def _decode_padding(attribute: Attribute) -> Padding | None:
    if not isinstance(attribute, DenseAttr) or attribute.type.shape[1:] != (2,):
        return None
    if not is_index_list(attribute):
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
