"""Runs many elementwise ops in one kernel, since each kernel takes a while to compile."""

import ml_dtypes
import numpy as np

from refc.conformance.engines import find
from refc.dialects.core.discovery import import_all
from refc.dialects.core.op import DEFINED
from refc.elements import NAMES, kind_of
from tests.support import run

import_all("refc.dialects")


def full_name(name):
    return name if "." in name else f"stablehlo.{name}"


def arity(name):
    return len(DEFINED[full_name(name)].operand_fields)


def run_each(cases, target):
    """For each op's name in `cases`, its result on the operands that are given with it."""
    sizes = [len(operands[0]) for operands in cases.values()]
    x, y = (np.concatenate([operands[n] for operands in cases.values()]) for n in (0, -1))
    choice = np.repeat(np.arange(len(cases), dtype=np.int32), sizes)
    # One round size for most calls lets them share a kernel, and spares it a second, partial loop.
    length = -(-len(x) // 8192) * 8192 if target == "cpu" else len(x)
    choice, x, y = (np.append(a, np.ones(length - len(a), a.dtype)) for a in (choice, x, y))
    data, ints, flags = (f"tensor<{length}x{e}>" for e in (NAMES[x.dtype], "i32", "i1"))
    lines = [f"func.func @main(%choice: {ints}, %r0: {data}, %y: {data}) -> {data} {{"]
    for n, name in enumerate(cases):
        operands = ", ".join(["%r0", "%y"][: arity(name)])
        lines += [
            f"%v{n} = {full_name(name)} {operands} : {data}",
            f"%n{n} = stablehlo.constant dense<{n}> : {ints}",
            f"%is{n} = stablehlo.compare EQ, %choice, %n{n} : ({ints}, {ints}) -> {flags}",
            f"%r{n + 1} = stablehlo.select %is{n}, %v{n}, %r{n} : {flags}, {data}",
        ]
    lines.append(f"return %r{len(cases)} : {data} }}")
    if target == "formulas":  # The interpreter runs these once they are in a loop nest.
        [result] = find("after:convert-to-linalg")("\n".join(lines), [choice, x, y])
    else:
        [result] = run("\n".join(lines), choice, x, y, target=target)
    return dict(zip(cases, np.split(result, np.cumsum(sizes))[:-1], strict=True))


def complex_array(real, imag):
    """Unlike `real + 1j * imag`, it keeps infinities and the signs of zeros."""
    return np.stack([real, imag], -1).view(f"c{2 * real.itemsize}")[..., 0]


def pairs(values):
    return [grid.ravel() for grid in np.meshgrid(values, values, indexing="ij")]


def corners(dtype):
    """The values at which ops tend to go wrong."""
    dtype = np.dtype(dtype)
    match kind_of(dtype):
        case "b":
            return np.array([False, True])
        case "c":
            return complex_array(*pairs(corners(f"f{dtype.itemsize // 2}")[::2]))
        case "f":
            info = ml_dtypes.finfo(dtype)
            sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 1.5, 2, 3, info.max, np.inf]
            sizes = np.array([*sizes, np.nan], np.float64)
            with np.errstate(all="ignore"):
                return np.concatenate([sizes, -sizes]).astype(dtype)
    info = ml_dtypes.iinfo(dtype)
    values = [info.min, info.min + 1, -2, -1, 0, 1, 2, 3, info.bits - 1, info.bits, info.max]
    return np.array([value for value in values if info.min <= value <= info.max], dtype)


def corner_operands(name, dtype):
    return pairs(corners(dtype)) if arity(name) == 2 else [corners(dtype)]


def assert_same(result, expected, message=""):
    """Equal, with the signs of zeros. All NaNs count as one."""
    assert result.dtype == expected.dtype
    if kind_of(result.dtype) == "c":
        assert_same(result.real, expected.real, message)
        assert_same(result.imag, expected.imag, message)
    elif kind_of(result.dtype) == "f":
        result, expected = result.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_array_equal(result, expected, message)
        zeros = expected == 0
        np.testing.assert_array_equal(
            np.signbit(result[zeros]), np.signbit(expected[zeros]), message
        )
    else:
        assert result.tolist() == expected.tolist(), message
