"""This module defines named parameters, and constants that are rearranged only when needed."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, StringAttr
from xdsl.ir import Attribute
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.attributes import DenseAttr, IntsAttr
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INTS, Kind, attribute_kind, list_kind, union_kind
from refc.dialects.core.op import Op, Property
from refc.dialects.core.types import ELEMENTS, Builtin, ElementType, TensorType
from refc.dialects.iree.util import DynamicConstant
from refc.elements import NAMES, Array
from refc.errors import ExecutionError
from refc.host.derivations import note_derivation
from refc.host.layouts import Layout, Recipe, View


@dataclass(frozen=True)
class Parameter:
    """A parameter is an array that is given when the artifact is loaded."""

    scope: str
    key: str
    type: TensorType
    given: Array | None = field(default=None, compare=False)

    @property
    def array(self) -> Array:
        if self.given is None:
            raise ExecutionError(f"the parameter {self.key!r} is known only once it is loaded")
        return self.given

    def recipe(self, layout: Layout) -> Recipe:
        name: dict[str, Any] = {"scope": self.scope, "key": self.key}
        type = {"shape": self.type.shape, "element": NAMES[self.type.element.dtype]}
        return Recipe(json.dumps(name | type | {"layout": layout._asdict()}).encode())


class Weight(NamedTuple):
    origin: Parameter | DenseAttr
    layout: Layout
    type: TensorType


class WeightAttr(Builtin[Weight]):
    """A weight is `#flow.parameter.named<"scope"::"key">`, or a constant, under a layout.

    The layout is applied only when the elements are needed, so that a large weight is copied once.
    """

    name = "flow.parameter.named"

    @staticmethod
    def of(origin: Parameter | DenseAttr | WeightAttr) -> WeightAttr:
        if isinstance(origin, WeightAttr):
            return WeightAttr(origin.data)
        return WeightAttr(Weight(origin, Layout(), origin.type))

    @property
    def origin(self) -> Parameter | DenseAttr:
        return self.data.origin

    @property
    def layout(self) -> Layout:
        return self.data.layout

    @property
    def type(self) -> TensorType:
        return self.data.type

    @property
    def array(self) -> Array:
        return self.layout.apply(self.origin.array).reshape(self.type.static_shape)

    def laid_out(self, layout: Layout, type: TensorType) -> WeightAttr:
        return WeightAttr(Weight(self.origin, layout, type))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Weight:
        start = parser.pos
        with parser.in_angle_brackets():
            scope, key = "", parser.parse_str_literal()
            if parser.parse_optional_punctuation(":"):
                parser.parse_punctuation(":")
                scope, key = key, parser.parse_str_literal()
            config = parser.parse_attribute() if parser.parse_optional_punctuation(",") else None
        type = syntax.parse_colon_type(parser)
        if not (isinstance(type, TensorType) and type.is_static):
            cause = f"the parameter {key!r} needs a static tensor type, not {type}"
            parser.raise_error(cause, start)
        if not (isinstance(config, DictionaryAttr) and config.data):
            return Weight(Parameter(scope, key, type), Layout(), type)
        if not (read := _read_layout(config.data, type)):
            parser.raise_error(f"the parameter {key!r} has settings that refc cannot use", start)
        return Weight(Parameter(scope, key, read[0]), read[1], type)

    def __str__(self) -> str:
        origin = self.origin
        if isinstance(origin, DenseAttr):
            return str(DenseAttr.packed(self.array, self.type))
        parts = [origin.scope, origin.key] if origin.scope else [origin.key]
        name = "::".join(str(StringAttr(part)) for part in parts)
        is_plain = self.layout == Layout() and self.type == origin.type
        config = "" if is_plain else f", {_spell_layout(origin.type, self.layout)}"
        return f"#{WeightAttr.name}<{name}{config}> : {self.type}"


class StreamWeightAttr(WeightAttr):
    name = "stream.parameter.named"


_VIEWS = list_kind(INTS)  # Each view lists its sizes, its strides and its offset.
_CONVERSIONS = list_kind(attribute_kind(ElementType))


def _spell_layout(stored: TensorType, layout: Layout) -> DictionaryAttr:
    views = [IntsAttr.of([*view.sizes, *view.strides, view.offset]) for view in layout.views]
    config: dict[str, Attribute] = {"stored": stored}
    if views:
        config["views"] = ArrayAttr(views)
    if layout.conversions:
        config["conversions"] = ArrayAttr(ELEMENTS[name] for name in layout.conversions)
    if layout.is_demoted:
        config["is_demoted"] = FLAG.encode(True)
    return DictionaryAttr(config)


def _read_layout(
    config: Mapping[str, Attribute], type: TensorType
) -> tuple[TensorType, Layout] | None:
    """Returns the stored type and the layout, if they give `type`. Printed IR is never packed."""
    stored, nothing = config.get("stored"), ArrayAttr[Attribute]([])
    numbers = _VIEWS.decode(config.get("views", nothing))
    elements = _CONVERSIONS.decode(config.get("conversions", nothing))
    if not isinstance(stored, TensorType) or stored.count is None:
        return None
    if numbers is None or elements is None or any(len(row) % 2 == 0 for row in numbers):
        return None
    views = tuple(View(row[: len(row) // 2], row[len(row) // 2 : -1], row[-1]) for row in numbers)
    layout = Layout(views, tuple(NAMES[x.dtype] for x in elements), 0, "is_demoted" in config)
    keeps_kind = all(element.kind == stored.element.kind for element in elements)
    gives_type = (stored.element, *elements)[-1].dtype == type.element.dtype
    fits = keeps_kind and gives_type and layout.result_count(stored.count) == type.count
    return (stored, layout) if fits else None


WEIGHT: Kind[DenseAttr | WeightAttr] = union_kind(
    "a dense tensor or a named parameter", DenseAttr | WeightAttr
)


class Constant(Op):
    """Gives a constant whose elements no pass looks at."""

    name = "flow.tensor.constant"
    value = Property(WEIGHT)

    @classmethod
    def of(cls, value: DenseAttr | WeightAttr) -> Self:
        return cls.build(value.type, value=value)

    def check(self) -> None:
        held = self.value.type
        fits = held.shape == self.type.shape and held.element.dtype == self.element_type.dtype
        self.require(fits, "the value has the result's type")

    def evaluate(self, env: Interpreter) -> Any:
        return self.value.array

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        attributes = parser.parse_optional_attr_dict()
        value = WEIGHT.value_from(parser)
        attributes |= parser.parse_optional_attr_dict() | {"value": value}
        # This is the older spelling of `flow.tensor.dynamic_constant`.
        if parser.parse_optional_punctuation("->"):
            return syntax.assemble(DynamicConstant, [], [parser.parse_type()], attributes)
        return syntax.assemble(cls, [], [value.type], attributes)

    def print(self, printer: Printer) -> None:
        syntax.print_attributes(self, printer, ["value"])
        printer.print_string(f" {self.value}")


def is_parameter(value: Attribute | None) -> bool:
    return isinstance(value, WeightAttr) and isinstance(value.origin, Parameter)


def blob_of(value: DenseAttr | WeightAttr) -> bytes:
    """Returns what an artifact stores: the elements, or for a parameter a recipe."""
    weight = WeightAttr.of(value)
    origin, layout = weight.origin, weight.layout
    if isinstance(origin, Parameter):
        return origin.recipe(layout)
    if layout == Layout() and not origin.is_splat:
        return origin.data[0]
    blob = weight.array.tobytes()
    note_derivation(blob, origin.data[0], Parameter("", "", origin.type).recipe(layout))
    return blob
