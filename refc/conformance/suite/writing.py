"""Registers the generators of cases, and makes the cases and the regions that they share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from refc.conformance.spelling import dense, named, region, spelled, type_of
from refc.conformance.suite.case import EQUAL, IDENTICAL, Case, Tolerance
from refc.conformance.suite.values import Draw, dtypes_of
from refc.elements import Array

Generator = Callable[[Draw], Iterator[Case]]


class Coverage(NamedTuple):
    generate: Generator
    dtypes: list[str]


COVERED: dict[str, Coverage] = {}
# These are the further generators for an op and a dtype, each with the one corner that it fills.
EXTENDED: dict[tuple[str, str], list[tuple[str, Generator]]] = {}


def full_names(ops: str) -> list[str]:
    """Splits a list of ops, which are StableHLO's unless they name a dialect."""
    return [op if "." in op else f"stablehlo.{op}" for op in ops.split()]


def covers(
    ops: str, kinds: str = "biufc", narrow: bool = False, only: Sequence[str] = ()
) -> Callable[[Generator], Generator]:
    """Registers a generator for the `full_names` of `ops`.

    Its first case, and all that are elementwise, run on each dtype. The others run on f32 and i32.
    """

    def register(generate: Generator) -> Generator:
        for name in full_names(ops):
            COVERED[name] = Coverage(generate, list(only) or dtypes_of(kinds, narrow))
        return generate

    return register


def extends(ops: str, corner: str, *dtypes: str) -> Callable[[Generator], Generator]:
    """Registers a generator of one more corner, for ops that another one `covers`."""

    def register(generate: Generator) -> Generator:
        for key in product(full_names(ops), dtypes):
            EXTENDED.setdefault(key, []).append((corner, generate))
        return generate

    return register


def case(
    draw: Draw,
    corner: str,
    arguments: Sequence[Array],
    expected: Sequence[Any],
    attributes: str = "",
    *,
    regions: Sequence[str] = (),
    constants: Sequence[Sequence[Any]] = (),
    sizes: Mapping[str, Sequence[int]] | None = None,
    code: str = "",
    variant: str = "",
    tolerance: Tolerance = IDENTICAL,
    **more: Any,
) -> Case:
    """Makes a case. Without `code`, the op takes the arguments and then `constants` of i64.

    `sizes` are such constants for a dynamic op, and attributes for its static variant.
    """
    if sizes and draw.is_dynamic:
        constants = list(sizes.values())
    elif sizes:
        attributes = ", ".join(filter(None, [attributes, named(**sizes)]))
    if not code:
        operands = {f"%x{n}": f"$x{n}" for n in range(len(arguments))}
        for n, values in enumerate(constants):
            operands[f"%c{n}"] = type_of(np.array(values, np.int64))
            code += f"%c{n} = stablehlo.constant {dense(values)}\n"
        results = {f"%y{n}": f"$y{n}" for n in range(len(expected))}
        code += spelled(draw.op, operands, results, attributes, regions)
    given, wanted = ([np.array(x, order="C") for x in side] for side in (arguments, expected))
    return Case(draw.op, draw.dtype, corner, variant, given, wanted, tolerance, code, **more)


# Arithmetic leaves the sign of a zero open, so a computed result need only be equal.
computed = partial(case, tolerance=EQUAL)


def combining(op: str, scalar: str) -> str:
    """Spells a region that applies a binary op."""
    line = f"%r = stablehlo.{op} %a, %b : {scalar}"
    return region({"%a": scalar, "%b": scalar}, [line], {"%r": scalar})


def comparing(direction: str, scalar: str, *payloads: str) -> str:
    """Spells a region that compares its first two parameters. Each payload adds two more."""
    parameters = {"%a": scalar, "%b": scalar}
    parameters |= {f"%{side}{n}": type for n, type in enumerate(payloads) for side in "ab"}
    line = f"%r = stablehlo.compare {direction}, %a, %b : ({scalar}, {scalar}) -> tensor<i1>"
    return region(parameters, [line], {"%r": "tensor<i1>"})
