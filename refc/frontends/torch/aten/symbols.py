"""Computes the numbers that change between calls, which PyTorch gives as SymPy formulas."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import sympy
import torch

from refc.dialects.core.types import BOOL, F64, I64
from refc.frontends import arrays as xp
from refc.frontends.arrays import Array, Size
from refc.frontends.torch.tensors import SYMBOLIC

Number = Size | float | Array  # A symbolic float or boolean is an array of rank 0.


class Symbols:
    def __init__(self) -> None:
        self._values: dict[Any, Number] = {}

    def copy(self) -> "Symbols":
        """Returns a copy for use in a region, whose values cannot be used after it."""
        inner = Symbols()
        inner._values = dict(self._values)
        return inner

    def knows(self, example: Any) -> bool:
        return not isinstance(example, SYMBOLIC) or self._knows(example.node.expr)

    def _knows(self, formula: Any) -> bool:
        if formula in self._values:
            return True
        return not formula.is_Symbol and all(map(self._knows, formula.args))

    def learn(self, example: Any, value: Number) -> None:
        """Records the value of a formula, and solves for its symbol if that is easy."""
        if self.knows(example):
            return
        formula = example.node.expr
        offset, term = formula.as_coeff_Add() if formula.is_integer else (0, formula)
        factor, symbol = term.as_coeff_Mul() if formula.is_integer else (1, formula)
        self._values[formula] = value
        if symbol is not formula and isinstance(value, int | xp.Symbolic):
            self._values.setdefault(symbol, (value - int(offset)) // int(factor))

    def learn_from(self, example: Any, value: Any) -> None:
        """Records the value of a number, or the sizes of a tensor."""
        if not isinstance(example, torch.Tensor):
            self.learn(example, value)
        elif value is not None:
            for size, actual in zip(example.shape, value.shape, strict=True):
                self.learn(size, actual)

    def assume(self, symbol: Any, scalar: Array) -> None:
        self._values.setdefault(symbol, xp.as_size(scalar) if symbol.is_integer else scalar)

    def value_of(self, example: Any) -> Any:
        return self.evaluate(example.node.expr) if isinstance(example, SYMBOLIC) else example

    def shape_of(self, example: torch.Tensor) -> xp.Shape:
        return tuple(map(self.value_of, example.shape))

    def evaluate(self, formula: Any) -> Any:
        if formula not in self._values:
            self._values[formula] = self._computed(formula)
        return self._values[formula]

    def _computed(self, formula: Any) -> Any:
        name = type(formula).__name__.removeprefix("OpaqueUnaryFn_")
        if formula.is_Symbol:
            raise xp.Unsupported(f"needs the number {formula}, which no input of its graph gives")
        if formula in (sympy.true, sympy.false):
            return bool(formula)
        if formula.is_Number:
            return int(formula) if formula.is_Integer else float(formula)
        if name == "Piecewise":
            *cases, (otherwise, _) = formula.args
            chosen = self.evaluate(otherwise)
            for value, condition in reversed(cases):
                chosen = _choose(self.evaluate(condition), self.evaluate(value), chosen)
            return chosen
        args = list(map(self.evaluate, formula.args))
        if name in ("FloorDiv", "PythonMod") and all(x.is_nonnegative for x in formula.args):
            name = "CleanDiv" if name == "FloorDiv" else "Mod"
        if name in _ON_SIZES and all(map(_is_size, args)) and _is_whole_power(name, args):
            return _ON_SIZES[name](*args)
        if name not in _ON_ARRAYS:
            raise xp.Unsupported(f"computes a number by {name}, which has no rule")
        return _ON_ARRAYS[name](*_as_arrays(args, in_floats=name not in _EXACT))


def _is_size(x: Number) -> bool:
    return isinstance(x, int | xp.Symbolic) and not isinstance(x, bool)


def _is_whole_power(name: str, args: Sequence[Number]) -> bool:
    return "Pow" not in name or (isinstance(args[1], int) and args[1] >= 0)


def _as_arrays(args: Sequence[Number], in_floats: bool = False) -> list[Array]:
    if not in_floats and all(map(_is_size, args)):
        return [xp.asarray(x, I64) for x in args]
    are_truths = all(isinstance(x, bool) or getattr(x, "dtype", None) is BOOL for x in args)
    return [xp.asarray(x, BOOL if are_truths and not in_floats else F64) for x in args]


def _choose(condition: Number, if_true: Number, if_false: Number) -> Number:
    chosen = xp.where(xp.asarray(condition, BOOL), *_as_arrays([if_true, if_false]))
    return xp.as_size(chosen) if chosen.dtype is I64 else chosen


def _folding(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *args: reduce(combine, args)


def _to_size(rounding: Callable[[Array], Array]) -> Callable[[Array], Size]:
    return lambda x: xp.as_size(rounding(x))


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "Add": _folding(operator.add),
    "Mul": _folding(operator.mul),
    "Max": _folding(xp.max_size),
    "Min": _folding(xp.min_size),
    "Abs": lambda x: xp.max_size(x, -x),
    "Identity": lambda x: x,
    "CleanDiv": operator.floordiv,
    "FloorDiv": xp.floor_divide_sizes,
    "Mod": operator.mod,
    "PythonMod": lambda x, y: x - y * xp.floor_divide_sizes(x, y),
    **dict.fromkeys(("Pow", "PowByNatural"), lambda x, n: xp.count([x] * n)),
}
_EXACT: dict[str, Callable[..., Any]] = {
    "Equality": Array.eq,
    "Unequality": Array.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "And": _folding(operator.and_),
    "Or": _folding(operator.or_),
    "Not": operator.invert,
    "PowByNatural": lambda x, n: xp.as_size(x**n),
    "BitwiseFn_bitwise_and": lambda x, y: xp.as_size(x & y),
    "BitwiseFn_bitwise_or": lambda x, y: xp.as_size(x | y),
    "BitwiseFn_bitwise_xor": lambda x, y: xp.as_size(x ^ y),
}
_IN_CHLO = ("tan", "asin", "acos", "atan", "sinh", "cosh")
_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    **_EXACT,
    "Add": _folding(operator.add),
    "Mul": _folding(operator.mul),
    "Max": _folding(xp.maximum),
    "Min": _folding(xp.minimum),
    "Abs": abs,
    **dict.fromkeys(("Identity", "ToFloat"), lambda x: x),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("Pow", "FloatPow"), operator.pow),
    **dict.fromkeys(("FloorToInt", "floor"), _to_size(xp.floor)),
    **dict.fromkeys(("CeilToInt", "ceiling"), _to_size(xp.ceil)),
    "TruncToInt": _to_size(xp.trunc),
    "RoundToInt": _to_size(xp.rint),
    "TruncToFloat": xp.trunc,
    "log2": lambda x: xp.log(x) / xp.log(xp.asarray(2, F64)),
    **{name: getattr(xp, name) for name in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
    **{name: partial(xp.elementwise, f"chlo.{name}") for name in _IN_CHLO},
}
