"""This module holds the parser to the limits on numbers, attributes, types and regions."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from xdsl.dialects import builtin
from xdsl.ir import Attribute, ParametrizedAttribute, Region
from xdsl.ir.affine import AffineBinaryOpExpr

from refc.dialects.core.attributes import DenseAttr
from refc.lowering.read.context import ReadContext
from refc.lowering.read.limits import MAX_EXPANSION, MAX_NESTING
from refc.lowering.read.parser.ops import ProgramParser, Source

A = TypeVar("A", bound=Attribute | None)

_ALIAS = re.compile(r"[#!][\w$.-]++")
_LONG_NUMBER = re.compile(r"-?\s*+[0-9]\w{40}")
_TOO_LARGE = "is too large or too deep once its aliases are expanded"
_TOO_DEEP = f"this is nested too deeply: attributes and types nest at most {MAX_NESTING} deep"


class BoundedParser(ProgramParser):
    def __init__(self, context: ReadContext, source: Source) -> None:
        super().__init__(context, source)
        self._level = self._region_level = 0
        self._depths: dict[int, int] = {}  # The keys are ids of attributes that aliases keep alive.
        # This is the length of each alias once the aliases in it are expanded.
        self._alias_lengths: dict[str, int] = {}

    def parse_optional_region(
        self, arguments: Sequence[ProgramParser.Argument] | None = None
    ) -> Region | None:
        if self._region_level == MAX_NESTING:
            self.raise_error(f"regions nest at most {MAX_NESTING} deep")
        self._region_level += 1
        region = super().parse_optional_region(arguments)
        self._region_level -= 1
        return region

    def parse_optional_attribute(self) -> Attribute | None:
        return self._bounded(super().parse_optional_attribute)

    def parse_optional_integer(
        self, allow_boolean: bool = True, allow_negative: bool = True
    ) -> int | None:
        if _LONG_NUMBER.match(self._text, self.pos):
            self.raise_error("this number does not fit in 64 bits")
        return super().parse_optional_integer(allow_boolean, allow_negative)

    def _parse_tuple_attrs(self) -> builtin.TupleType:
        return self._bounded(super()._parse_tuple_attrs)

    def _parse_alias_def(self) -> None:
        name, start = self._current_token.text, self.pos
        super()._parse_alias_def()
        if self._depth(self.attribute_aliases[name]) > MAX_NESTING:
            self.raise_error(f"{name} {_TOO_LARGE}", start)
        # A location is kept as one position, so it does not grow.
        if not isinstance(self.attribute_aliases[name], builtin.FileLineColLoc):
            self._alias_lengths[name] = self.pos - start + self._added_since(start)

    def _bounded(self, parse: Callable[[], A]) -> A:
        start = self.pos
        if self._level == MAX_NESTING:
            self.raise_error(_TOO_DEEP)
        self._level += 1
        attribute = parse()
        self._level -= 1
        if isinstance(attribute, builtin.AffineMapAttr | builtin.AffineSetAttr) and _is_deep(
            attribute
        ):
            self.raise_error(_TOO_DEEP, start)
        may_hold_aliases = self._alias_lengths and not isinstance(attribute, DenseAttr)
        if may_hold_aliases and self._added_since(start) > len(self._text) + MAX_EXPANSION:
            self.raise_error(f"this {_TOO_LARGE}", start)
        return attribute

    def _depth(self, attribute: Attribute) -> int:
        if id(attribute) not in self._depths:
            self._depths[id(attribute)] = 1 + max(map(self._depth, _parts_of(attribute)), default=0)
        return self._depths[id(attribute)]

    def _added_since(self, start: int) -> int:
        """Returns how much longer the text from `start` on would be with its aliases expanded."""
        used = _ALIAS.findall(self._text, start, self.pos)
        return sum(self._alias_lengths.get(name, 0) for name in used)


def _parts_of(attribute: Attribute) -> Iterable[Attribute]:
    if isinstance(attribute, builtin.DictionaryAttr):
        return attribute.data.values()
    if isinstance(attribute, builtin.ArrayAttr):
        return attribute.data
    return attribute.parameters if isinstance(attribute, ParametrizedAttribute) else ()


def _is_deep(attribute: builtin.AffineMapAttr | builtin.AffineSetAttr) -> bool:
    if isinstance(attribute, builtin.AffineMapAttr):
        level = list(attribute.data.results)
    else:
        level = [side for rule in attribute.data.constraints for side in (rule.lhs, rule.rhs)]
    for _ in range(MAX_NESTING):
        level = [x for e in level if isinstance(e, AffineBinaryOpExpr) for x in (e.lhs, e.rhs)]
        if not level:
            return False
    return True
