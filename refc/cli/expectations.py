"""Compares the results of `refc run` with those that `--expect` gives."""

import argparse
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from refc.abi.signatures import TensorSpec, in_order
from refc.cli import calling
from refc.cli.values import Given
from refc.elements import NAMES, Array, kind_of, raw
from refc.iree.values import spell_number, spell_type
from refc.options.parsing import REPEATED, flags_of, number

_ANY = ("(ignored)", "(null)")
_TOLERANCES = {"f16": 1e-3, "bf16": 1e-2, "f32": 1e-4, "f64": 1e-4}  # These are IREE's defaults.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flag = flags_of(parser.add_argument_group("checking results"))
    help = "what a result must be, or (ignored); give it once for each result"
    flag("--expect VALUE", help, **REPEATED)
    flag("--rtol X", "default: %(default)s", type=number, default=1e-5)
    for name, default in _TOLERANCES.items():
        flag(f"--atol-{name} X", f"default: {default}", type=number, default=default)
    flag("--exact", "compare bits")


def read(texts: Sequence[str], is_loose: bool) -> list[Given]:
    """Reads the expected values. None stands for a result that may have any value."""
    values = list[Given]()
    for is_any, group in groupby(texts, lambda text: text in _ANY):
        same = list(group)
        anything = [Given(None)] * len(same)
        values += anything if is_any else calling.values_of(same, "--expect", is_loose)
    return values


def in_order_of(expected: Sequence[Given], names: Sequence[str]) -> list[Any]:
    """Orders the expected values as the results. If some have names, the rest may be left out."""
    unnamed, named = calling.by_name(expected, names)
    placed = in_order(names, unnamed, named, "output")
    return [placed.get(position) for position in range(len(names))] if named else unnamed


def failures(
    results: Sequence[Array],
    expected: Sequence[Any],
    flags: argparse.Namespace,
    spell: Callable[[Array], str],
) -> list[str]:
    """Describes each mismatch in the words of `iree-run-module`, since scripts look for those."""
    if len(expected) != len(results):
        return [f"expected {len(expected)} list elements but {len(results)} provided"]
    specs, found = [TensorSpec(x.shape, x.dtype) for x in results], []
    for position, value in enumerate(calling.declared(expected, specs, flags.loose_types)):
        if value is None:
            continue
        result = results[position]
        is_typed = isinstance(value, np.ndarray) and value.dtype in NAMES
        wanted = value if is_typed else specs[position].checked(value, f"--expect {position}")
        if difference := _difference(result, wanted, flags):
            found.append(
                f"result[{position}]: {difference}; "
                f"expected that the view is equal to contents of a view of {spell_type(wanted)}\n"
                f"  expected:\n{spell(wanted)}\n  actual:\n{spell(result)}"
            )
    return found


def _difference(result: Array, wanted: Array, flags: argparse.Namespace) -> str | None:
    if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
        found, expected = spell_type(result), spell_type(wanted)
        return f"metadata is {found}; expected that the view matches {expected}"
    result, wanted = result.reshape(-1), wanted.reshape(-1)
    for index in np.flatnonzero(~_matches(result, wanted, flags))[:1]:
        found, expected = spell_number(result[index]), spell_number(wanted[index])
        return f"element at index {index} ({found}) does not match the expected ({expected})"
    return None


def _matches(result: Array, wanted: Array, flags: argparse.Namespace) -> Array:
    if flags.exact or kind_of(result.dtype) not in "fc":
        return np.asarray(raw(result) == raw(wanted))
    # Floats of 8 bits or fewer have no absolute tolerance.
    atol = getattr(flags, f"atol_{NAMES[result.real.dtype]}", 0)
    wide = np.complex128 if result.dtype.kind == "c" else np.float64
    return np.isclose(result.astype(wide), wanted.astype(wide), flags.rtol, atol, equal_nan=True)
