"""Generates cases of control flow, of ops that pass values on, and of one-process collectives."""

from collections.abc import Iterator

import numpy as np

from refc.conformance.spelling import dense, named, region, spelled
from refc.conformance.suite.case import Case
from refc.conformance.suite.values import Draw, widened
from refc.conformance.suite.writing import case, combining, computed, covers
from refc.elements import Array


def _branching_code(draw: Draw, branches: int) -> str:
    """Returns code in which branch n returns the argument n + 1."""
    regions = [region({}, [], {f"%x{n + 1}": "$y0"}) for n in range(branches)]
    return spelled(draw.op, {"%x0": "$x0"}, {"%y0": "$y0"}, regions=regions)


@covers("if")
def if_(draw: Draw) -> Iterator[Case]:
    code = _branching_code(draw, 2)
    for corner, x in draw.tensors(3, 4):
        yield case(draw, corner, [np.array(True), x, draw.varied(*x.shape)], [x], code=code)
    x, y = draw.varied(3), draw.varied(3)
    yield case(draw, "ordinary", [np.array(False), x, y], [y], code=code, variant="false")


@covers("case")
def case_(draw: Draw) -> Iterator[Case]:
    code = _branching_code(draw, 3)
    for index in (1, 0, 2, 3, -1, -(2**31)):
        choices = [draw.varied(4) for _ in range(3)]
        corner, taken = ("ordinary", index) if 0 <= index < 3 else ("out-of-bounds", -1)
        given = [np.array(index, np.int32), *choices]
        yield case(draw, corner, given, [choices[taken]], code=code, variant=f"index{index}")


def swapping_case(draw: Draw, corner: str, trips: int, x: Array, variant: str = "") -> Case:
    """Makes a loop in which each iteration swaps two tensors."""
    state = {"%n": "$x0", "%a": "$x1", "%b": "$x2"}
    zero = "%zero = stablehlo.constant dense<0> : $x0"
    test = "%goes = stablehlo.compare GT, %n, %zero : ($x0, $x0) -> tensor<i1>"
    step = ["%one = stablehlo.constant dense<1> : $x0", "%left = stablehlo.subtract %n, %one : $x0"]
    regions = [
        region(state, [zero, test], {"%goes": "tensor<i1>"}),
        region(state, step, {"%left": "$x0", "%b": "$x2", "%a": "$x1"}),
    ]
    y = draw.varied(*x.shape)
    given, results = (
        [np.array(trips, np.int32), x, y],
        [np.int32(0), *((y, x) if trips % 2 else (x, y))],
    )
    return case(draw, corner, given, results, regions=regions, variant=variant)


@covers("while")
def while_(draw: Draw) -> Iterator[Case]:
    for corner, x in draw.tensors(3, 4):
        yield swapping_case(draw, corner, 3, x)
    yield swapping_case(draw, "zeros", 0, draw.varied(3, 4), "no-turn")


@covers("map", "iufc")
def map_(draw: Draw) -> Iterator[Case]:
    body, dimensions = combining("multiply", draw.scalar_type), named(dimensions=[0, 1])
    for corner, rows in (("ordinary", 3), ("empty", 0)):
        x, y = draw.small(rows, 4), draw.small(rows, 4)
        result = draw.of(widened(x) * widened(y))
        yield computed(draw, corner, [x, y], [result], dimensions, regions=[body])


@covers("optimization_barrier")
def optimization_barrier(draw: Draw) -> Iterator[Case]:
    for corner, x in draw.tensors(3, 4):
        given = [x, draw.varied(2)]
        yield case(draw, corner, given, given)


@covers("tuple get_tuple_element")
def tuples(draw: Draw) -> Iterator[Case]:
    code = """%pair = stablehlo.tuple %x0, %x1 : tuple<$x0, $x1>
%y0 = stablehlo.get_tuple_element %pair[1] : (tuple<$x0, $x1>) -> $y0"""
    for corner, x in draw.tensors(3, 4):
        yield case(draw, corner, [draw.varied(2), x], [x], code=code)


@covers("composite")
def composite(draw: Draw) -> Iterator[Case]:
    function = "func.func private @second(%a: $x0, %b: $x1) -> $y0 {\n  return %b : $y0\n}"
    attributes = 'name = "suite.second", decomposition = @second'
    for corner, x in draw.tensors(3, 4):
        yield case(draw, corner, [draw.varied(*x.shape), x], [x], attributes, functions=function)


@covers("after_all create_token", only=["f32"])
def tokens(draw: Draw) -> Iterator[Case]:
    """A token has no value, so the case only passes one through a barrier beside a tensor."""
    x, token = draw.varied(3), {"%token": "!stablehlo.token"}
    results = {"%y0": "$y0", "%later": "!stablehlo.token"}
    barrier = spelled("stablehlo.optimization_barrier", {"%x0": "$x0"} | token, results)
    yield case(draw, "ordinary", [x], [x], code=f"{spelled(draw.op, {}, token)}\n{barrier}")


@covers("replica_id partition_id", only=["ui32"])
def process_id(draw: Draw) -> Iterator[Case]:
    yield case(draw, "ordinary", [], [draw.of(0)])


_ALONE = f"replica_groups = {dense([[0]])}"
_COLLECTIVES = {
    "all_gather": f"{_ALONE}, {named(all_gather_dim=1)}",
    "all_reduce": _ALONE,
    "all_to_all": f"{_ALONE}, {named(split_dimension=1, concat_dimension=1, split_count=1)}",
    "collective_broadcast": _ALONE,
    "collective_permute": f"source_target_pairs = {dense([[0, 0]])}",
    "reduce_scatter": f"{_ALONE}, {named(scatter_dimension=1)}",
}


@covers(" ".join(_COLLECTIVES), only=["f32", "i32"])
def collective(draw: Draw) -> Iterator[Case]:
    """An engine runs one process, so each collective returns its operand."""
    name = draw.op.partition(".")[2]
    regions = [combining("add", draw.scalar_type)] * ("reduce" in name)
    x = draw.varied(3, 4)
    yield case(draw, "ordinary", [x], [x], _COLLECTIVES[name], regions=regions)
