"""Runs a test's function on another compiler, which does not know the test's check ops.

The checks are cut out of the program, and their operands become further results. The reference
interpreter then runs the checks on those results.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp, StringAttr

from refc.abi.signatures import TensorSpec
from refc.conformance import programs
from refc.conformance.engines import Run
from refc.conformance.processes import Failure
from refc.dialects import stablehlo
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op, last_op, walk
from refc.dialects.core.types import BOOL, TensorType
from refc.dialects.stablehlo.tuples import leaf_types
from refc.dialects.upstream.func import Func, entry_points
from refc.elements import Array
from refc.errors import ArgumentError, Error
from refc.lowering.input.flatten_tuples import flatten_tuples
from refc.lowering.input.inline import inline
from refc.lowering.rewriting import Inserter
from refc.lowering.text import to_text_for_peers


class Unsuitable(Error):
    """Signals a case that no engine but refc can run."""


def as_arguments_of(function: Func, values: Sequence[Any]) -> list[Array]:
    """Converts `values` to the declared types, since other engines may not check them."""
    types = [type for type in leaf_types(function.inputs) if isinstance(type, TensorType)]
    if len(values) != len(types):
        count = f"{len(types)} argument{'s' * (len(types) != 1)}"
        raise ArgumentError(f"@{function.sym_name} takes {count}, but was given {len(values)}")
    return [
        TensorSpec(type.shape, type.element.dtype).checked(x, f"argument {n}")
        for n, (x, type) in enumerate(zip(values, types, strict=True))
    ]


def call(
    engine: Run, module: ModuleOp, hides_constants: bool, name: str, *arguments: Array
) -> Sequence[Array]:
    """Runs the function `name` on the engine, and then runs its checks on the host."""
    for op in walk(module):
        if op.dialect_name() == "interpreter":
            raise Unsuitable(f"only refc can run {op.name}", op.where)
    module = module.clone()
    [main] = [function for function in entry_points(module) if function.sym_name == name]
    programs.keep_public(module, [main])
    inline(module)
    flatten_tuples(module)
    main.properties["sym_name"] = StringAttr("main")
    if hides_constants:
        programs.mark_constants(module)
        arguments += tuple(programs.lift_constants(main))
    checks, own_count = _take_checks(main), len(main.outputs)
    checked = [value for check in checks for value in check.operands]
    returning = last_op(main.body)
    returning.operands = [*returning.operands, *checked]
    main.update_signature()
    for key in ("arg_attrs", "res_attrs"):
        main.properties.pop(key, None)
        main.attributes.pop(key, None)

    results = engine(to_text_for_peers(module), arguments)
    if len(results) != len(main.outputs):
        raise Failure(f"the engine gives {len(results)} results, not {len(main.outputs)}")
    host = Interpreter()
    for value, result in zip(checked, results[own_count:], strict=True):
        host[value] = result
    for check in checks:
        host.step(check)
    return results[:own_count]


def _take_checks(main: Func) -> list[Op]:
    checks = list(filter(programs.is_check, walk(main)))
    for check in checks:
        if check.parent is not main.body:
            raise Unsuitable("only refc can run a check inside a loop or a branch", check.where)
        for result in check.results:  # `check.eq` gives true whenever it returns.
            truth = stablehlo.Constant.build(result.type, value=DenseAttr.of(np.array(True), BOOL))
            result.replace_all_uses_with(Inserter(check).insert(truth).result)
        main.body.detach_op(check)
    return checks
