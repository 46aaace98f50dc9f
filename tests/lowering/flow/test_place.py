import functools
import re
import runpy

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

import refc
from refc.dialects import flow, stream
from refc.dialects.core.op import walk
from refc.dialects.iree import hal
from refc.dialects.iree.globals import globals_of
from refc.dialects.upstream import scf
from refc.lowering.text import parse, to_text
from tests.devices import FORK, LOOP, T, X, pin, program, square, transfer
from tests.lowering.test_random_programs import STEPS, like
from tests.support import (
    after,
    assert_close,
    assert_passes_keep_meaning,
    interpret,
    lowered,
    op_names,
    random_array,
)


def placement(text):
    """The device of each dispatch, and `>d` for each transfer to d."""
    return [
        hal.device_of(op) or "" if isinstance(op, flow.Dispatch) else f">{op.target}"
        for op in walk(after(text, "deduplicate-executables"))
        if type(op) in (flow.Dispatch, flow.Transfer)
    ]


def chain(*steps, **rest):
    """Each step makes the next value from the last: a transfer to a device, or a square."""
    lines, value = [], "%x"
    for n, step in enumerate(steps):
        hints = pin(step[1:]) if step[1:] else ""
        lines.append(f"%{n} = {transfer(value, step[1:]) if '>' in step else square(value, hints)}")
        value = f"%{n}"
    return program("\n".join([*lines, f"return {value} : {T}"]), **rest)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("* >b * *", "a >b b b"),  # work follows its input, and starts on the default
        ("* *b *", "b b b"),  # or goes to its user
        ("*a *b *c", "a >b b >c c"),  # missing transfers are inserted
        ("* >a * >b", "a a >b"),  # a transfer to where the value is
        ("* >b >a *", "a a"),  # there and back
        ("* >b >c *", "a >c c"),  # through a device that does nothing
        (">b * >c *", "b >c c"),  # an argument arrives where it is wanted
    ],
)
def test_placement_is_inferred(steps, expected):
    assert placement(chain(*steps.split())) == expected.split()


@pytest.mark.parametrize("key", ["stream.affinity", "iree.abi.affinity"])
def test_arguments_and_results_have_affinities(key):
    b, c = (f"{T} {{{key} = #hal.device.promise<@{name}, [0, 2]>}}" for name in "bc")
    assert placement(chain("*", arguments=f"%x: {b}", results=c)) == ["b", ">c"]
    assert placement(chain("*", results=c)) == ["c"]


def test_a_broadcast_is_made_where_it_is_used():
    steps = [f"%v0 = {square('%x', pin('a'))}"]
    for n in range(150):  # a long chain of them needs no deep recursion
        steps.append(f"%w{n} = stablehlo.transpose %v{n}, dims = [1, 0] : ({T}) -> {T}")
        steps.append(f"%v{n + 1} = {transfer(f'%w{n}', 'b')}")
    body = f"""%wide = stablehlo.broadcast_in_dim %v150, dims = [1, 2] : ({T}) -> tensor<9x4x4xf32>
      %0 = stablehlo.tanh %wide {pin("c")} : tensor<9x4x4xf32>
      return %0 : tensor<9x4x4xf32>"""
    module = after(program("\n".join([*steps, body]), "tensor<9x4x4xf32>"), "place")
    assert {str(op.type) for op in walk(module) if type(op) is flow.Transfer} == {T}


def test_a_function_runs_on_its_device_until_a_transfer():
    callee = f"""func.func private @f(%x: {T}) -> {T} attributes {pin("b")} {{
      %0 = {square("%x")}
      %1 = {transfer("%0", "c")}
      %2 = {square("%1")}
      return %2 : {T}
    }}"""
    body = f"%0 = {square('%x', pin('a'))}\n%1 = call @f(%0) : ({T}) -> {T}\nreturn %1 : {T}"
    assert placement(program(body, before=callee)) == ["a", ">b", "b", ">c", "c"]


def test_an_entry_point_has_a_device_too():
    text = chain("*", "*", ">c", "*").replace(f"-> ({T})", f"-> ({T}) attributes {pin('b')}")
    assert placement(text) == ["b", "b", ">c", "c"]


def test_the_llama_moves_only_its_activations_and_position(pytestconfig):
    example = runpy.run_path(pytestconfig.rootpath / "examples" / "split_llama.py")
    example["HOMES"][:] = ["front", "back"]
    weights, cache = example["random_weights"](np.random.default_rng(0)), example["empty_cache"]()
    split = functools.partial(example["forward"], is_split=True)
    module = after(lowered(split, weights, cache, np.zeros(1, np.int32), np.int32(0)), "place")
    moved = [(str(op.type), op.target) for op in walk(module) if type(op) is flow.Transfer]
    assert moved == [("tensor<i32>", "back"), ("tensor<1x64xf32>", "back")]


def test_fusion_and_merging_stop_at_a_device():
    body = f"""
      %c = stablehlo.iota dim = 0 : {T}
      %0 = stablehlo.add %x, %c {pin("a")} : {T}
      %1 = stablehlo.add %x, %c {pin("b")} : {T}
      %2 = stablehlo.tanh %0 {pin("b")} : {T}
      %3 = stablehlo.multiply %2, %0 {pin("b")} : {T}
      return %1, %3 : {T}, {T}"""
    # Each device makes the iota for itself, and %0 travels once.
    assert placement(program(body, f"{T}, {T}")) == [">b", "a", ">b", "b", "b"]


def test_a_loop_stays_where_its_body_works():
    def function(x, y):
        with set_xla_metadata(refc_device="a"):
            x, y = x @ x, y @ y

        def step(_, z):
            with set_xla_metadata(refc_device="b"):
                return z @ y

        return lax.fori_loop(0, 5, step, x)

    module = after(lowered(function, X, X), "place")
    [loop] = [op for op in walk(module) if isinstance(op, scf.While)]
    assert op_names(module).count(flow.Transfer.name) == 2
    assert flow.Transfer.name not in op_names(loop)


def test_a_global_lives_on_its_own_device_or_where_it_is_read():
    declared = f"""util.global private mutable @near : {T}
      util.global private mutable @far {pin("c")} : {T}"""
    body = f"""%0 = util.global.load @near : {T}
      %1 = stablehlo.add %0, %x {pin("b")} : {T}
      util.global.store %1, @near : {T}
      util.global.store %1, @far : {T}
      %2 = util.global.load @far : {T}
      return %1 : {T}"""
    text = program(body, before=declared)
    assert list(map(hal.device_of, globals_of(after(text, "place")))) == ["b", "c"]
    assert placement(text) == ["b", ">c"]


def test_one_device_is_no_device():
    module = after(chain("*a", ">a", "*"), "allocate")
    assert "stream.affinity" not in to_text(module)
    assert op_names(module).count(stream.CmdExecute.name) == 1


DECLARED = """
  util.global private @a = #hal.device.target<"local", {ordinal = 0 : index}> : !hal.device
  util.global private @b : !hal.device"""


def test_devices_may_be_declared():
    text = chain("*", ">b", "*", before=DECLARED).replace("device.promise", "device.affinity")
    assert hal.device_names(parse(text)) == ["a", "b"]
    assert placement(text) == ["a", ">b", "b"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (chain(">c", before=DECLARED), "unknown device @c; the program declares @a, @b"),
        (chain("*c").replace("promise<@c", "affinity<@c"), "unknown device @c"),
        (chain("*c").replace("#hal.device.promise<@c>", '"c"'), 'has the affinity "c"'),
        (chain('>"a=b"'), "'a=b' cannot be the name of a device"),
        (chain(*(f"*d{n}" for n in range(64))), "at most 64 devices"),
    ],
    ids=["undeclared", "no declarations", "string", "name", "many"],
)
def test_a_bad_device_is_named(text, complaint):
    with pytest.raises(refc.CompileError, match=re.escape(complaint)) as caught:
        parse(text)
    assert re.search(r":\d+:\d+", str(caught.value))


@pytest.mark.parametrize("text", [FORK, LOOP], ids=["fork", "loop"])
def test_passes_keep_the_meaning(text):
    assert_passes_keep_meaning(text, X)


def test_dynamic_and_complex_tensors_travel():
    type = "tensor<?xcomplex<f32>>"
    body = f"""%0 = stablehlo.multiply %x, %x : {type}
      %n = arith.constant 3 : index
      %1 = {transfer("%0", "b", type + "{%n}")}
      %2 = stablehlo.add %1, %x : {type}
      return %2 : {type}"""
    x = np.array([1j, 2, 3 - 1j], np.complex64)
    assert_passes_keep_meaning(program(body, type, f"%x: {type}"), x)


def regions(text):
    return [op for op in walk(after(text, "allocate")) if isinstance(op, stream.CmdExecute)]


def waits_for(region, other):
    earlier = [point.owner for point in region.awaits if isinstance(point.owner, stream.CmdExecute)]
    return any(op is other or waits_for(op, other) for op in earlier)


def test_independent_work_is_not_ordered():
    found = regions(FORK)
    near, far = sorted((op for op in found if "contract" in to_text(op)), key=hal.device_of)
    assert (hal.device_of(near), hal.device_of(far)) == ("a", "b")
    assert not waits_for(near, far)
    assert not waits_for(far, near)
    assert waits_for(found[-1], near)
    assert waits_for(found[-1], far)
    last_submitted = found[-1].parent.get_operation_index(found[-1])
    assert stream.Await.name not in [op.name for op in found[-1].parent.ops][:last_submitted]


def test_two_batches_pass_through_a_pipeline():
    body = f"""%0 = {square("%x", pin("a"))}
      %1 = {square("%y", pin("a"))}
      %2 = {square("%0", pin("b"))}
      %3 = {square("%1", pin("b"))}
      return %2, %3 : {T}, {T}"""
    _, second_on_a, first_on_b, _ = regions(program(body, f"{T}, {T}", f"%x: {T}, %y: {T}"))
    assert (hal.device_of(second_on_a), hal.device_of(first_on_b)) == ("a", "b")
    assert not waits_for(first_on_b, second_on_a)


def test_the_interpreter_checks_timepoints_and_devices():
    module = after(FORK, "allocate")
    last = [op for op in walk(module) if isinstance(op, stream.CmdExecute)][-1]
    awaits = last.awaits
    last.set_group("awaits", [point for point in awaits if hal.device_of(point.owner) != "b"])
    with pytest.raises(refc.ExecutionError, match="before its timepoint"):
        interpret(module, X)
    last.set_group("awaits", awaits)
    hal.pin(last, "b")
    with pytest.raises(refc.CompileError, match="its own device's bytes"):
        refc.compile_str(to_text(module), ["opencl"])
    with pytest.raises(refc.ExecutionError, match="another device, @a"):
        interpret(module, X)


def scattered(random):
    """A chain of random steps on random devices, some of them in loops and branches."""

    def on_some_device(step):
        device = random.choice(["a", "b", "c", ""])

        def placed(x, y):
            with set_xla_metadata(**({"refc_device": str(device)} if device else {})):
                return step(x, y)

        return placed

    def drawn(depth):
        kind = random.integers(6) if depth else 5
        if kind > 1:
            return on_some_device(STEPS[random.integers(len(STEPS))])
        f, g = drawn(depth - 1), drawn(depth - 1)

        def turn(_, z):
            return like(z[0], jnp.tanh(f(*z))), like(z[1], jnp.tanh(g(*z)))

        def branch(x, y):
            return lax.cond(y[0, 0] > 0, lambda: like(x, f(x, y)), lambda: like(x, g(y, x)))

        return branch if kind else lambda x, y: lax.fori_loop(0, 2, turn, (x, y))[0]

    steps = [(drawn(2), random.random(2)) for _ in range(6)]

    def function(*values):
        values = list(values)
        for step, picks in steps:
            values.append(step(*(values[int(pick * len(values))] for pick in picks)))
        return values[-3:]

    return function


@pytest.mark.parametrize("seed", range(4))
def test_random_placements_keep_the_meaning(seed):
    random = np.random.default_rng(seed)
    function, arguments = scattered(random), [random_array(random, (3, 4)) for _ in range(2)]
    text = lowered(function, *arguments)
    expected = interpret(parse(text), *arguments)
    assert_close(interpret(after(text, "allocate"), *arguments), expected, 1e-4)
