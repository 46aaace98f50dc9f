"""This module writes regions, branches, loops, run-time checks and host calls."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects.builtin import DictionaryAttr
from xdsl.ir import Block

from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.types import I64, ElementType
from refc.dialects.stablehlo.custom_call import ShapeAssertion
from refc.frontends.arrays.core import Array, Operand, asarray, type_with
from refc.frontends.arrays.program import add_op, current, op_named
from refc.frontends.arrays.sizes import Shape, Size, is_static, size_tensor

Body = Callable[..., Array | Sequence[Array]]
ArrayType = tuple[Shape, ElementType]


def region(body: Body, takes: Sequence[ArrayType] = ()) -> tuple[Block, list[Array]]:
    """Traces `body` on arguments of the types `takes`, and returns its block and its results."""
    program = current()
    with program.nested() as block:
        given = body(*(Array(program.add_argument(type_with(*type)), type[0]) for type in takes))
        results = [given] if isinstance(given, Array) else list(given)
        program.end_block(op_named("return").build(values=[x.value for x in results]))
    return block, results


def on_scalars(body: Body, like: Sequence[Array]) -> Block:
    """Traces `body` on one scalar for each array in `like`, as a reducer or a comparator needs."""
    return region(body, [((), x.dtype) for x in like])[0]


def make_all(name: str, types: Sequence[ArrayType], /, **fields: Any) -> list[Array]:
    """Adds an op with any number of results, and returns them."""
    op = add_op(name, *(type_with(*type) for type in types), **fields)
    return [Array(x, shape) for x, (shape, _) in zip(op.results, types, strict=True)]


def cond(condition: Array, if_true: Body, if_false: Body) -> list[Array]:
    """Runs one of two functions, whose results must have the same types."""
    (true, results), (false, _) = region(if_true), region(if_false)
    types = (x.value.type for x in results)
    op = add_op("if", *types, selector=condition.value, true_branch=true, false_branch=false)
    return list(map(Array.of, op.results))


def while_loop(condition: Body, step: Body, starts: Sequence[Array]) -> list[Array]:
    """Runs `step` while `condition` holds.

    Both take the carried arrays, which keep their shapes.
    """
    types = [(x.shape, x.dtype) for x in starts]
    blocks = {"cond": region(condition, types)[0], "body": region(step, types)[0]}
    return make_all("while", types, inits=[x.value for x in starts], **blocks)


def repeat(
    times: Size, step: Callable[..., Sequence[Array]], starts: Sequence[Array]
) -> list[Array]:
    """Runs `step` a number of times. It takes the iteration number and then the carried arrays."""
    return while_loop(
        lambda n, *_: n < times,
        lambda n, *carried: [n + 1, *step(n, *carried)],
        [asarray(0, I64), *starts],
    )[1:]


def check(holds: Array, message: str, *values: Operand, at_once: bool = False) -> None:
    """Fails the call unless the scalar `holds` is true.

    `{0}`, `{1}` and so on in the message stand for the integers in `values`. The host must wait for
    the condition, so unless `at_once` is set, the check goes to the end of the block, when all
    other work is under way.
    """
    inputs = [holds.value, *(asarray(x, I64).value for x in values)]
    op = ShapeAssertion.build(
        inputs=inputs, call_target_name="shape_assertion", error_message=message
    )
    (current().insert if at_once else current().defer)(op)


def call_host(
    target: str, operands: Sequence[Array], result_types: Sequence[ArrayType], **config: int
) -> list[Array]:
    """Adds a `custom_call` that runs on the host, such as a LAPACK routine."""
    inputs, fields = [x.value for x in operands], dict[str, Any]()
    if not all(is_static(*shape) for shape, _ in result_types):
        fields["indices_of_shape_operands"] = range(len(inputs), len(inputs) + len(result_types))
        inputs += [size_tensor(shape) for shape, _ in result_types]
    settings = DictionaryAttr({name: NumberAttr.of(n) for name, n in config.items()})
    fields |= {"call_target_name": target, "backend_config": settings, "api_version": 4}
    return make_all("custom_call", result_types, inputs=inputs, **fields)
