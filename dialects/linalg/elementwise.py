"""This module defines linalg's elementwise ops.

The op's name or an attribute gives the function.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute
from xdsl.ir.affine import AffineMap

from refc.dialects.core.constraints import rank_of
from refc.dialects.core.kinds import Kind
from refc.dialects.core.op import Option, Property
from refc.dialects.core.types import BOOL
from refc.dialects.linalg.loops import MAPS, projection
from refc.dialects.linalg.named import Named, define
from refc.dialects.scalar.expression import Scalar, apply
from refc.dialects.scalar.primitives import PRIMITIVES
from refc.dialects.upstream.elementwise import unsigned
from refc.dialects.upstream.tensor.bodies import Iteration


class _Function(NamedTuple):
    arity: int
    kinds: str
    meaning: Callable[..., Scalar]


def _primitive(name: str, more_kinds: str = "") -> _Function:
    kinds = "".join(PRIMITIVES[name].ops) + more_kinds
    return _Function(PRIMITIVES[name].arity, kinds, partial(apply, name))


def _unsigned(name: str) -> _Function:
    return _Function(2, "iu", lambda x, y: apply(name, unsigned(x), unsigned(y)).to(x.type))


_OF_OPS = {
    **{name: _primitive(name) for name in ("div", "max", "min", "select", "exp", "log", "abs")},
    **{name: _primitive(name) for name in ("ceil", "floor", "sqrt", "rsqrt", "tanh", "erf")},
    "add": _primitive("add", "bc"),
    "sub": _primitive("sub", "c"),
    "mul": _primitive("mul", "bc"),
    "powf": _primitive("pow"),
    "negf": _primitive("neg"),
    "round": _primitive("round_away"),
    "square": _Function(1, "f", lambda x: x * x),
    "reciprocal": _Function(1, "f", lambda x: 1 / x),
    "div_unsigned": _unsigned("div"),
    "copy": _Function(1, "biufc", lambda x: x),
}
_FUNCTIONS = {
    **_OF_OPS,
    **{f"{name}_signed": _primitive(name) for name in ("max", "min")},
    **{f"{name}_unsigned": _unsigned(name) for name in ("max", "min")},
}


def _function_in(attribute: Attribute) -> str | None:
    """Returns the function that an attribute such as `#linalg.binary_fn<add>` names."""
    words = re.findall(r"\w+", str(attribute))
    return words[-1] if words and words[-1] in _FUNCTIONS else None


_FUNCTION = Kind[str]("a function that refc knows", _function_in, StringAttr)


class _Elementwise(Named):
    """An operand without dimensions stands for all elements."""

    function: Any  # This is a key of `_FUNCTIONS`.
    converts = False  # The op converts its operands to its result's type first.
    indexing_maps = Option(MAPS, "indexing_maps")

    @property
    def maps(self) -> Sequence[AffineMap]:
        rank = self.type.rank
        implied = [projection(rank, range(rank if rank_of(x) else 0)) for x in self.operands]
        return self.indexing_maps or implied

    def step(self, iteration: Iteration, xs: Sequence[Scalar]) -> Sequence[Scalar]:
        arity, kinds, meaning = _FUNCTIONS[self.function]
        self.require((len(self.ins), len(self.outs)) == (arity, 1), f"it has {arity} ins")
        xs = list(map(self.converted, xs[:-1])) if self.converts else xs[:-1]
        types = [self.element_type] * arity
        if self.function == "select":
            types[0] = BOOL
        fits = [x.type for x in xs] == types and self.element_type.kind in kinds
        self.require(fits, "types suit it")
        return [meaning(*xs)]


for _name in _OF_OPS:
    define(_Elementwise, _name, function=_name, converts=_name == "copy")


class ByKind(_Elementwise):
    name = "linalg.elementwise"
    function = Property(_FUNCTION, "kind", key="kind")


class Unary(_Elementwise):
    name = "linalg.elemwise_unary"
    function = Property(_FUNCTION, default="exp", key="fun")
    converts = True


class Binary(_Elementwise):
    name = "linalg.elemwise_binary"
    function = Property(_FUNCTION, default="add", key="fun")
    converts = True
