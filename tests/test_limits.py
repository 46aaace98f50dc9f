"""`docs/limits.md`: a short program is refused or compiled, and never makes the compiler swell."""

import tracemalloc

import numpy as np
import pytest

import refc
from tests.lowering.read.serialising import as_bytecode
from tests.support import assert_gives

T, S, VAST = "tensor<2xf32>", "tensor<f32>", "tensor<1000000000000xf32>"
ZERO = f"%zero = stablehlo.constant dense<0.0> : {S}"
DATA = f"%data = stablehlo.constant dense<[1.0, 2.0]> : {T}"


def function(body, result=T, name="@main"):
    """Of %x and %p. It returns %r."""
    signature = f"(%x: {T}, %p: tensor<i1>) -> {result}"
    return f"func.func {name}{signature} {{\n{body}\nreturn %r : {result}\n}}\n"


def call(number, argument="%x"):
    return f"func.call @f{number}({argument}, %p) : ({T}, tensor<i1>) -> {T}"


def callees(count, body_that_calls):
    bodies = [f"%r = stablehlo.tanh %x : {T}", *map(body_that_calls, range(count))]
    return "".join(function(body, name=f"private @f{n}") for n, body in enumerate(bodies))


def twice(number):
    return f"%y = {call(number)}\n%r = {call(number, '%y')}"


def in_branches(op, depth):
    for n in range(depth):
        taken, other = f"%v{n} = {op}\nstablehlo.return %v{n} : {T}", f"stablehlo.return %x : {T}"
        op = f'"stablehlo.if"(%p) ({{ {taken} }}, {{ {other} }}) : (tensor<i1>) -> {T}'
    return f"%r = {op}"


def with_attribute(attribute, aliases=""):
    return aliases + function(f"%r = stablehlo.negate %x {{note = {attribute}}} : {T}")


def doubling(sigil, first, pair, count):
    lines = (f"{sigil}a{n + 1} = {pair.replace('_', f'{sigil}a{n}')}\n" for n in range(count))
    return f"{sigil}a0 = {first}\n{''.join(lines)}"


def nested_reductions(depth):
    body = f"%r0 = stablehlo.add %a0, %b0 : {S}"
    for n in range(depth):
        body = f"""
          %t{n} = stablehlo.broadcast_in_dim %a{n + 1}, dims = [] : ({S}) -> tensor<200xf32>
          %r{n + 1} = "stablehlo.reduce"(%t{n}, %b{n + 1}) ({{ ^bb0(%a{n}: {S}, %b{n}: {S}):
            {body} stablehlo.return %r{n} : {S}
          }}) {{dimensions = array<i64: 0>}} : (tensor<200xf32>, {S}) -> {S}"""
    arguments = f"%a{depth}: {S}, %b{depth}: {S}"
    return f"func.func @main({arguments}) -> {S} {{ {body} return %r{depth} : {S} }}"


LONG_STRINGS = with_attribute("#a10", doubling("#", f'"{"x" * 10_000}"', "[_, _]", 10))
REFUSED = {
    "rank": (with_attribute(f"tensor<{'1x' * 33}f32>"), "at most 32 dimensions"),
    "elements": (with_attribute(f"tensor<{2**48 + 1}xf32>"), r"2\^48 elements"),
    "regions": (function(in_branches(call(0), 64)), "regions nest at most 64 deep"),
    "regions through calls": (
        callees(2, lambda n: in_branches(call(n), 32)),
        "func.call would nest regions over 64 deep",
    ),
    "calls": (callees(130, lambda n: f"%r = {call(n)}"), "more than 128 calls deep"),
    "inlining": (callees(40, twice) + function(twice(40)), "1000000 ops"),
    "inlining in all": (
        callees(15, twice) + "".join(function(twice(15), name=f"@m{n}") for n in range(9)),
        "1000000 ops",
    ),
    "unrolling": (nested_reductions(5), "unrolls to over 32768 ops"),
    "digits": (function(f"%r = stablehlo.iota dim = {'9' * 5000} : {T}"), "does not fit in 64"),
    "index": (function(f"%r = linalg.index {2**63} : index"), "does not fit in i64"),
    "arrays": (with_attribute("[" * 65 + "]" * 65), "at most 64 deep"),
    "tuples": (with_attribute("tuple<" * 65 + ">" * 65), "at most 64 deep"),
    "affine": (with_attribute(f"affine_map<(d) -> (d{' + d mod 2' * 3000})>"), "at most 64 deep"),
    "aliases of strings": (LONG_STRINGS, "too large"),
    "aliases of types": (with_attribute("!a17", doubling("!", S, "tuple<_, _>", 17)), "too large"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_past_a_limit_comes_a_refusal_that_names_it_and_its_place(name):
    text, message = REFUSED[name]
    with pytest.raises(refc.CompileError, match=rf"^<string>:\d+:\d+: .*{message}"):
        refc.compile_str(text, extra_args=["--compile-to=linalg"])


def test_bytecode_shares_no_more_than_text_may():
    with pytest.raises(refc.CompileError, match="too large"):
        refc.compile_str(as_bytecode(LONG_STRINGS))


def test_the_deepest_regions_that_are_allowed_compile_and_run():
    text = callees(2, lambda n: in_branches(call(n), 31)) + function(f"%r = {call(2)}")
    x = np.float32([0.5, -2])
    assert_gives(text, [x, np.array(True)], [np.tanh(x)])


SMALL = {
    "stablehlo": function(f"%r = stablehlo.constant dense<1.0> : {VAST}", VAST),
    "arith": function(f"%r = arith.constant dense<1.0> : {VAST}", VAST),
    "unfoldable": function(f"%r = util.unfoldable_constant dense<1.0> : {VAST}", VAST),
    "check": f"""func.func @main(%x: {VAST}) {{
        check.expect_eq_const %x, dense<1.0> : {VAST}
        return }}""",
    "initializer": f"""util.global private @g : {VAST}
        util.initializer {{
          %c = stablehlo.constant dense<1.0> : {VAST}
          util.global.store %c, @g : {VAST}
          util.return }}
        {function(f"%r = util.global.load @g : {VAST}", VAST)}""",
    "sum": function(f"""{DATA} {ZERO}
        %c = stablehlo.constant dense<1.0> : tensor<2x100000000xf32>
        %s = stablehlo.reduce(%c init: %zero) applies stablehlo.add across dimensions = [1]
            : (tensor<2x100000000xf32>, {S}) -> {T}
        %r = stablehlo.add %s, %data : {T}"""),
    "window": function(f"""{DATA} {ZERO}
        %r = "stablehlo.reduce_window"(%data, %zero) ({{
          ^bb0(%a: {S}, %b: {S}): stablehlo.return %b : {S}
        }}) {{window_dimensions = array<i64: 100000000>,
             padding = dense<[[0, 99999999]]> : tensor<1x2xi64>}} : ({T}, {S}) -> {T}"""),
    "empty": function(f"%e = tensor.empty() : {VAST}\n%r = stablehlo.abs %e : {VAST}", VAST),
}


@pytest.mark.parametrize("name", SMALL)
def test_a_vast_tensor_in_a_short_program_allocates_nothing(name):
    tracemalloc.start()
    try:
        artifact = refc.compile_str(SMALL[name], ["reference", "opencl"])
        _, most_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(artifact) < 1 << 16
    assert most_bytes < 1 << 26


def test_a_long_splat_has_its_value():
    long = "tensor<5000xf32>"
    text = f"""func.func @main() -> {long} {{
      %r = arith.constant dense<1.5> : {long}
      return %r : {long} }}"""
    assert_gives(text, [], [np.full(5000, 1.5, np.float32)])
