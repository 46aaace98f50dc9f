"""Registers the generators of cases, and spells the MLIR that they share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from refc.conformance.suite.case import IDENTICAL, Case, Tolerance
from refc.conformance.suite.values import Draw, dtypes_of
from refc.elements import Array, describe

Generator = Callable[[Draw], Iterator[Case]]


class Coverage(NamedTuple):
    generate: Generator
    dtypes: list[str]


COVERED: dict[str, Coverage] = {}


def covers(
    ops: str, kinds: str = "biufc", narrow: bool = False, only: Sequence[str] = ()
) -> Callable[[Generator], Generator]:
    """Registers a generator for `ops`, which are StableHLO's unless they name a dialect.

    Its first case, and all that are elementwise, run on each dtype. The others run on f32 and i32.
    """

    def register(generate: Generator) -> Generator:
        for op in ops.split():
            name = op if "." in op else f"stablehlo.{op}"
            COVERED[name] = Coverage(generate, list(only) or dtypes_of(kinds, narrow))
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
    code: str = "",
    variant: str = "",
    tolerance: Tolerance = IDENTICAL,
    **more: Any,
) -> Case:
    """Makes a case. Without `code`, the op takes the arguments and then `constants` of i64."""
    if not code:
        operands = {f"%x{n}": f"$x{n}" for n in range(len(arguments))}
        for n, values in enumerate(constants):
            operands[f"%c{n}"] = type_of(np.array(values, np.int64))
            code += f"%c{n} = stablehlo.constant {dense(values)}\n"
        results = {f"%y{n}": f"$y{n}" for n in range(len(expected))}
        code += spelled(draw.op, operands, results, attributes, regions)
    given, wanted = ([np.array(x, order="C") for x in side] for side in (arguments, expected))
    return Case(draw.op, draw.dtype, corner, variant, given, wanted, tolerance, code, **more)


def spelled(
    op: str,
    operands: dict[str, str],
    results: dict[str, str],
    attributes: str = "",
    regions: Sequence[str] = (),
) -> str:
    """Spells an op in the generic syntax, which every parser reads.

    The dicts map names to types.
    """
    pieces = [f'{", ".join(results)} = "{op}"({", ".join(operands)})']
    if regions:
        pieces.append("(" + ", ".join(f"{{\n{region}\n}}" for region in regions) + ")")
    if attributes:
        pieces.append(f"{{{attributes}}}")
    types = f"({', '.join(operands.values())}) -> ({', '.join(results.values())})"
    return f"{' '.join(pieces)} : {types}"


def region(parameters: dict[str, str], lines: Iterable[str], results: dict[str, str]) -> str:
    header = ", ".join(f"{name}: {type}" for name, type in parameters.items())
    end = f"stablehlo.return {', '.join(results)} : {', '.join(results.values())}"
    return "\n".join([f"^bb0({header}):"] * bool(header) + [f"  {line}" for line in (*lines, end)])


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


def type_of(array: Array) -> str:
    return f"tensor<{describe(array.shape, array.dtype)}>"


def dense(values: Sequence[Any]) -> str:
    array = np.array(values, np.int64)
    return f"dense<{array.tolist()}> : {type_of(array)}"


def integers(**values: int | Sequence[int]) -> str:
    """Spells attributes that are an i64 or an array of i64."""

    def one(value: int | Sequence[int]) -> str:
        if isinstance(value, int):
            return f"{value} : i64"
        return f"array<i64: {', '.join(map(str, value))}>" if value else "array<i64>"

    return ", ".join(f"{name} = {one(value)}" for name, value in values.items())


def record(name: str, **fields: int | Sequence[int]) -> str:
    """Spells an attribute such as `#stablehlo.gather<...>`, and leaves out its empty lists."""
    fields = {key: x for key, x in fields.items() if isinstance(x, int) or x}
    spelt = (f"{key} = {x if isinstance(x, int) else list(x)}" for key, x in fields.items())
    return f"#{name}<{', '.join(spelt)}>"
