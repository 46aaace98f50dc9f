"""Inspects test programs for `refc check`, and hides their constants from the compiler."""

import re
from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr, SymbolRefAttr, UnitAttr
from xdsl.ir import Attribute

from refc.codegen.machine import ANY_CPU
from refc.dialects import stablehlo
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import Op, walk
from refc.dialects.core.types import element_of
from refc.dialects.testing import check
from refc.dialects.upstream.func import Func, entry_points
from refc.elements import Array
from refc.lowering.pipeline import PASSES, passes_for, run_passes
from refc.lowering.rewriting import replace
from refc.lowering.traversal import host_ops

_FROM_THE_TEST = "refc.from_the_test"

# These ops may reorder their sums, or approximate their functions.
_INEXACT = re.compile(
    r"(chlo|math|linalg|tosa)\..*|stablehlo\.(.*(reduce|scatter|conv|dot|einsum|batch_norm).*"
    r"|cross-replica-sum|fft|cholesky|triangular_solve|custom_call|exponential.*|log.*|power"
    r"|sine|cosine|tan|tanh|atan2|cbrt|rsqrt)"
)
_EXACT = ("stablehlo.convert", "stablehlo.bitcast_convert", "stablehlo.reduce_precision")
_INEXACT_IF_COMPLEX = re.compile(r"stablehlo\.(multiply|divide|abs|sign|sqrt)")


def is_check(op: Op) -> bool:
    is_call = isinstance(op, stablehlo.CustomCall) and op.call_target_name.startswith("check.")
    return is_call or isinstance(op, check.Check)


def has_checks(module: ModuleOp) -> bool:
    return any(map(is_check, walk(module)))


def is_inexact_op(op: Op) -> bool:
    if _INEXACT_IF_COMPLEX.fullmatch(op.name):
        return element_of(op.operands[0]).dtype.kind == "c"
    return bool(_INEXACT.fullmatch(op.name)) and op.name not in _EXACT and not is_check(op)


def may_differ_in_rounding(module: ModuleOp) -> bool:
    """Returns whether the tolerance rule applies. A program of exact ops has one right answer."""
    return any(map(is_inexact_op, walk(module)))


def roots(module: ModuleOp) -> list[Func]:
    """Returns the public functions that no op refers to."""

    def symbols(attribute: Attribute) -> Iterator[str]:
        if isinstance(attribute, SymbolRefAttr):
            yield attribute.root_reference.data
        elif isinstance(attribute, ArrayAttr):
            yield from (name for item in attribute.data for name in symbols(item))

    attributes = (a for op in walk(module) for a in (op.properties | op.attributes).values())
    named = {name for attribute in attributes for name in symbols(attribute)}
    return [function for function in entry_points(module) if function.sym_name not in named]


def keep_public(module: ModuleOp, kept: Sequence[Func]) -> None:
    for function in entry_points(module):
        if function not in kept:
            function.properties["sym_visibility"] = StringAttr("private")


def constants_to_arguments(module: ModuleOp) -> dict[str, list[Array]]:
    """Turns constants into further arguments, and returns their values for each function.

    Otherwise the compiler would fold the whole test, and no kernel would run. The scalars in a
    reducer's body stay where they are.
    """
    mark_constants(module)
    passes = passes_for(ANY_CPU, module)
    if PASSES["inline"] in passes:
        list(run_passes(module, passes[: passes.index(PASSES["inline"]) + 1]))
    return {function.sym_name: lift_constants(function) for function in entry_points(module)}


def mark_constants(module: ModuleOp) -> None:
    for op in walk(module):
        if op.name.endswith("constant") and isinstance(op.properties.get("value"), DenseAttr):
            op.attributes[_FROM_THE_TEST] = UnitAttr()


def lift_constants(function: Func) -> list[Array]:
    """Turns the marked constants into arguments of the function, and returns their values."""
    body, values = function.body, []
    for op in host_ops(body):
        value = op.properties.get("value")
        if _FROM_THE_TEST in op.attributes and isinstance(value, DenseAttr):
            values.append(value.array)
            replace(op, [body.insert_arg(op.result.type, len(body.args))])
    function.update_signature()
    return values
