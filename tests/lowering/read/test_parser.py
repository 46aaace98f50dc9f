import random
import re

import numpy as np
import pytest

import refc
from refc.dialects.core.op import walk
from refc.lowering.text import parse, to_text
from tests.support import assert_parses_back, lowered, run

PROGRAM = """// A comment with "one quote and a café.
!row = tensor<2xf32>
func.func @main(%x: !row) -> !row {
  %w = stablehlo.constant dense_resource<"w.1"> : !row
  %0 = stablehlo.add %x, %w {hint = #tuner.tiles<2,
      4>} : !row
  return %0 : !row
}
{-#
  dialect_resources: { builtin: { w: "0x04000000", "w.1": "0x040000000000803F00000040" } }
#-}
"""


def test_a_resource_is_read_from_the_end_of_the_file():
    [result] = run(PROGRAM, np.float32([10, 20]), target="reference")
    assert result.tolist() == [11, 22]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_line_ends_and_byte_order_marks_change_nothing(encoding, newline):
    module = parse(PROGRAM.replace("\n", newline).encode(encoding))
    assert to_text(module, locations=True) == to_text(parse(PROGRAM), locations=True)


@pytest.mark.parametrize(
    "type",
    [
        "tensor<0x?x3xcomplex<f64>>",
        "tensor<2x!quant.uniform<i8<-127:127>:f32:0, {0.5:1, 2.0}>>",
        "tensor<?x2xf8E4M3FN, #stablehlo.bounds<5, ?>>",
        "tuple<tensor<i4>, tuple<>, !stablehlo.token>",
        "tensor<*xf32>",
    ],
)
def test_types_parse_back(type):
    assert_parses_back(parse(f"func.func private @declared({type}) -> {type}"))


def test_a_complex_number_parses_back():
    text = """func.func @main(%x: T) -> T {
      %0 = "chlo.constant_like"(%x)
        {value = #complex.number<:f32 0xFF800000, -2.0> : complex<f32>} : (T) -> T
      return %0 : T
    }""".replace("T", "tensor<1xcomplex<f32>>")
    [result] = run(text, np.complex64([0]), target="reference")
    assert result.tolist() == [complex(-np.inf, -2)]


@pytest.mark.parametrize(
    "op",
    [
        "arith.cmpf olt, %x, %x PIN : tensor<1xf32>",
        "arith.select %c, %x, %x PIN : tensor<1xf32>",
        "arith.extf %x PIN : tensor<1xf32> to tensor<1xf64>",
        "tensor.empty() PIN : tensor<1xf32>",
        "tensor.dim PIN %x, %i : tensor<1xf32>",
        "tensor.extract %x[%i] PIN : tensor<1xf32>",
        "tensor.from_elements %i PIN : tensor<1xindex>",
        "tensor.cast %x PIN : tensor<1xf32> to tensor<?xf32>",
        "scf.while : () -> () { scf.condition(%c) } do { } attributes PIN",
        "scf.index_switch %i PIN default { }",
        "scf.if %c { } PIN",
        "scf.for %k = %i to %i step %i { } PIN",
    ],
)
def test_the_pretty_syntax_keeps_an_affinity(op):
    pin = "{stream.affinity = #hal.device.promise<@b>}"
    body = op.replace("PIN", pin)
    module = parse(f"func.func @main(%x: tensor<1xf32>, %c: i1, %i: index) {{ {body} return }}")
    assert pin in to_text(parse(to_text(module)))


def test_escapes_that_form_utf8_are_text():
    module = parse('func.func @main() { return loc("caf\\C3\\A9.py":3:4 to :9) }')
    assert walk(module)[-1].where == "café.py:3:4"


def _in_main(body):
    return f"func.func @main(%x: tensor<f32>) {{\n{body}\n\nreturn\n}}"


def _with_hint(attribute):
    return _in_main(f"stablehlo.abs %x {{hint = {attribute}}} : tensor<f32>")


_DOUBLING = "#a0 = [1]" + "".join(f" #a{i + 1} = [#a{i}, #a{i}]" for i in range(40))
_CALLS = " ".join(
    f"func.func @f{i}() {{ call @f{i + 1}() : () -> () return }}" for i in range(1000)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (_in_main("stablehlo.abs %y : tensor<f32>"), "%y is not defined"),
        (_in_main("%a, %b = stablehlo.abs %x : tensor<f32>"), "has 1 results, not 2"),
        (_in_main("call @absent() : () -> ()"), "@absent, which is not defined"),
        (_in_main("call @main(%x) : (tensor<f32>) -> ()"), "is recursive"),
        (_in_main("return %x : tensor<f32> } func.func @f() {"), "gives the declared types"),
        (_in_main('"stablehlo.case"() ({' * 70), "regions nest at most 64 deep"),
        (_with_hint('"' + "a" * 5000), "this string has no end"),
        (_with_hint("²"), "unexpected character"),
        (_with_hint("[" * 5000), "nested too deeply"),
        (_with_hint("tensor<2xf32, #stablehlo.bounds<3>>"), "only a dynamic dimension"),
        (_with_hint("tensor<?xf32, #stablehlo.bounds<3, 4>>"), "cannot have 2 bounds"),
        (_with_hint("tensor<2xf32, #other.layout>"), "encoding .* is not supported"),
        (_with_hint("tensor<99999999x99999999x?xf32>"), r"2\^48 elements"),
        (_with_hint("dense_resource<__elided__> : tensor<2xf32>"), "were left out"),
        (_with_hint("#stablehlo.dot<lhs = [0]>"), "expected one of lhs_batching_dimensions"),
        (_with_hint("#stablehlo.gather<offset_dims = [], offset_dims = []>"), "given twice"),
        (_with_hint("affine_map<(i) -> (i * i)>"), "this is malformed"),
        (
            '\n"func.func"() {sym_name = "f", function_type = () -> (), arg_attrs = []} : () -> ()',
            "0 regions",
        ),
        ("\nfunc.func private @f(!stablehlo.unheard_of)", "unknown type"),
        ("\n" + _DOUBLING, "too large or too deep"),
        ("\n" + _CALLS + " func.func @f1000() { return }", "more than 128 calls deep"),
    ],
    ids=lambda value: value[-30:],
)
def test_an_error_names_its_cause_and_line(text, message):
    with pytest.raises(refc.CompileError, match=f"^<string>:2:[0-9]+: .*{message}"):
        parse(text)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("", "the program is empty"),
        ("HloModule jit_f\nENTRY main {}", "XLA's HLO text"),
        (b"PK\x03\x04\xff", "neither MLIR text nor bytecode"),
        ('"\ud800"', "not valid Unicode"),
    ],
    ids=range(4),
)
def test_other_files_are_told_apart(program, message):
    with pytest.raises(refc.CompileError, match=message):
        parse(program)


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_declared_function_cannot_be_called(target):
    text = "func.func private @f()\nfunc.func @main() { call @f() : () -> () return }"
    with pytest.raises(refc.Error, match=r"^<string>:1:1: .*declared without a body"):
        run(text, target=target)


def test_mutated_programs_are_refused_or_parse_back():
    import jax.numpy as jnp

    text = lowered(lambda x: jnp.sort(x @ x)[jnp.argmax(x, 0)].cumsum(), np.eye(3, dtype="f"))
    tokens, choices, refused = re.findall(r"[%#@]?[\w.]+|\s+|.", text), random.Random(0), 0
    for _ in range(150):
        mutated, at = tokens.copy(), choices.randrange(len(tokens))
        mutated[at : at + choices.randrange(3)] = choices.sample(tokens, choices.randrange(2))
        try:
            module = parse("".join(mutated))
        except refc.CompileError as error:
            refused += 1
            assert error.location
        else:
            assert to_text(parse(to_text(module))) == to_text(module)
    assert refused > 50
