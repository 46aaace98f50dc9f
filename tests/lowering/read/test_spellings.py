import numpy as np
import pytest

import refc
from refc.lowering.text import parse, to_text
from tests.support import assert_close, assert_gives, op_names, run

M, V, S = "tensor<4x4xf32>", "tensor<4xf32>", "tensor<f32>"
ARGUMENTS = f"%m: {M}, %v: {V}, %s: {S}, %i: tensor<i32>, %p: tensor<i1>, %k: tensor<2xui64>"


def program(body):
    return f"func.func @main({ARGUMENTS}) {{\n{body}\nreturn\n}}"


def compare(direction):
    return (
        f'"mhlo.compare"(%s, %s) {{comparison_direction = {direction}}} : ({S}, {S}) -> tensor<i1>'
    )


def ints(*values):
    return f"dense<{list(values) or ''}> : tensor<{len(values)}xi64>"


GREATER = f"stablehlo.compare GT, %s, %s : ({S}, {S}) -> tensor<i1>"
CONV_TYPES = f": ({M}, {M}) -> {M}"
GROUPS = "feature_group_count = 1, batch_group_count = 1"
BITS = "(tensor<2xui64>) -> (tensor<2xui64>, tensor<3xui32>)"
SAME = [
    (compare('"GT"'), GREATER),
    (compare('#mhlo<"comparison_direction GT">'), GREATER),
    (compare("#mhlo<comparison_direction GT>"), GREATER),
    (compare("#mhlo.comparison_direction<GT>"), GREATER),
    (compare("#chlo<comparison_direction GT>"), GREATER),
    (f"mhlo.add(%v, %v) : ({V}, {V}) -> {V}", f"stablehlo.add %v, %v : {V}"),
    (f"mhlo.abs(%v) : {V}", f"stablehlo.abs %v : {V}"),
    (f"mhlo.erf %v : {V}", f"chlo.erf %v : {V} -> {V}"),
    (f"mhlo.tan %v : {V}", f"stablehlo.tan %v : {V}"),
    (f"std.constant dense<1.0> : {V}", f"arith.constant dense<1.0> : {V}"),
    ('"mhlo.create_token"() : () -> !mhlo.token', "stablehlo.create_token : !stablehlo.token"),
    (
        f'"mhlo.transpose"(%m) {{permutation = {ints(1, 0)}}} : ({M}) -> {M}',
        f'"stablehlo.transpose"(%m) <{{permutation = array<i64: 1, 0>}}> : ({M}) -> {M}',
    ),
    (
        f'"mhlo.dynamic-slice"(%v, %i) {{slice_sizes = {ints(4)}}} : ({V}, tensor<i32>) -> {V}',
        f"stablehlo.dynamic_slice %v, %i, sizes = [4] : ({V}, tensor<i32>) -> {V}",
    ),
    (
        f"""  "mhlo.dot_general"(%m, %m) {{precision_config = ["HIGH", "DEFAULT"],
            dot_dimension_numbers = {{lhs_batching_dimensions = {ints()},
            lhs_contracting_dimensions = {ints(1)}, rhs_contracting_dimensions = {ints(0)}}}}}
            {CONV_TYPES}""",
        f"stablehlo.dot_general %m, %m, contracting_dims = [1] x [0], precision = [HIGH, DEFAULT]"
        f" {CONV_TYPES}",
    ),
    (
        f"""  "mhlo.convolution"(%m, %m) {{{GROUPS}, dimension_numbers = {{
            input_batch_dimension = 0 : i64, input_feature_dimension = 1 : i64,
            kernel_input_feature_dimension = 0 : i64, kernel_output_feature_dimension = 1 : i64,
            output_batch_dimension = 1 : i64, output_feature_dimension = 0 : i64,
            output_spatial_dimensions = {ints()}}}}} {CONV_TYPES}""",
        f"stablehlo.convolution(%m, %m) dim_numbers = [b, f]x[i, o]->[f, b], window = {{}}"
        f" {{{GROUPS}}} {CONV_TYPES}",
    ),
    (
        f'"mhlo.rng_bit_generator"(%k) {{rng_algorithm = 2 : i32}} : {BITS}',
        f"stablehlo.rng_bit_generator %k, algorithm = PHILOX : {BITS}",
    ),
    (
        f'"mhlo.rng_normal"(%s, %s, %n) : ({S}, {S}, tensor<1xi64>) -> {V}',
        f"stablehlo.rng %s, %s, %n, distribution = NORMAL : ({S}, {S}, tensor<1xi64>) -> {V}",
    ),
    (
        f'mhlo.custom_call "Sharding"(%v) : ({V}) -> {V}',
        f"stablehlo.custom_call @Sharding(%v) : ({V}) -> {V}",
    ),
    (
        f"mhlo.reduce(%v init: %s) applies mhlo.add across dimensions = [0] : ({V}, {S}) -> {S}",
        f"stablehlo.reduce(%v init: %s) applies stablehlo.add across dimensions = [0]"
        f" : ({V}, {S}) -> {S}",
    ),
    (
        f"tensor.cast %v : {V} to tensor<?xf32, #mhlo.type_extensions<bounds = [8]>>",
        f"tensor.cast %v : {V} to tensor<?xf32, #stablehlo.bounds<8>>",
    ),
    (
        f"%c = constant true select %c, %v, %v : {V}",
        f"%c = arith.constant true arith.select %c, %v, %v : i1, {V}",
    ),
    (f"mhlo.abs %v : ({V}) -> tensor<*xf32>", f"stablehlo.abs %v : {V}"),
]


@pytest.mark.parametrize(("old", "new"), SAME)
def test_an_old_spelling_gives_the_same_ir(old, new):
    shape = "%n = stablehlo.constant dense<4> : tensor<1xi64>\n"
    assert to_text(parse(program(shape + old))) == to_text(parse(program(shape + new)))


def test_functions_and_modules_of_2022():
    old = f"""module {{ module @inner {{
      builtin.func private @f(%x: {S}) -> {S} {{ "std.return"(%x) : ({S}) -> () }}
      func private @unused({S}) -> {S}
    }}
    func @main(%x: {S}) -> {S} {{
      %0 = std.call @inner::@f(%x) : ({S}) -> {S}
      "mhlo.return"(%0) : ({S}) -> ()
    }} }}"""
    assert run(old, np.float32(3), target="reference") == [3]


def test_operand_segment_sizes():
    text = """func.func @main(%c: i1, %x: tensor<f32>) -> tensor<f32> {
      "cf.cond_br"(%c, %x)[^a, ^b] {SEGMENTS} : (i1, tensor<f32>) -> ()
    ^a(%y: tensor<f32>): return %y : tensor<f32>
    ^b: return %x : tensor<f32>
    }"""
    old = text.replace("SEGMENTS", "operand_segment_sizes = dense<[1, 1, 0]> : vector<3xi32>")
    new = text.replace("SEGMENTS", "operandSegmentSizes = array<i32: 1, 1, 0>")
    assert to_text(parse(old)) == to_text(parse(new))


@pytest.mark.parametrize(
    "hint",
    [
        "#iree_codegen.compilation_info<lowering_config = <tile_sizes = [[2], []]>, a = <B->C>>",
        '#iree_codegen<"tile 4">',
        "#tuner<[1, {a}]>",
        "#mhlo.result_alias<result_index = [2], must_alias>",
        "#mhlo<fusion_kind kLoop>",
        '{nested = [unit, @a::@b, 1.5 : f16, "\\FF"]}',
    ],
)
def test_a_hint_is_harmless(hint):
    text = f"""func.func @main(%x: {S} {{a.b = {hint}}}) -> {S} {{
      %0 = mhlo.negate %x {{hint = {hint}}} : {S}
      return %0 : {S}
    }}"""
    assert run(text, np.float32(3), target="reference") == [-3]


def test_ops_that_only_mhlo_has():
    text = f"""func.func @main(%x: {V}) -> (tensor<2xf32>, tensor<2xi32>, tensor<2x2xf32>) {{
      %token = mhlo.create_token : !mhlo.token
      %0 = mhlo.add_dependency %x, %token : ({V}, !mhlo.token) -> {V}
      mhlo.trace %0, "tag" : {V}
      %1 = "mhlo.fusion"(%0) ({{
      ^bb0(%y: {V}):
        %copy = mhlo.copy %y : {V}
        %square = mhlo.multiply %copy, %y : {V}
        mhlo.return %square : {V}
      }}) : ({V}) -> {V}
      %2:2 = mhlo.topk(%1, k = 2, largest = false) : {V} -> (tensor<2xf32>, tensor<2xi32>)
      %3 = mhlo.bitcast %1 : ({V}) -> tensor<2x2xf32>
      return %2#0, %2#1, %3 : tensor<2xf32>, tensor<2xi32>, tensor<2x2xf32>
    }}"""
    assert not [name for name in op_names(parse(text)) if name.startswith("mhlo")]
    expected = [np.float32([1, 4]), np.int32([2, 1]), np.float32([[9, 4], [1, 16]])]
    assert_gives(text, [np.float32([-3, 2, -1, 4])], expected)


@pytest.mark.parametrize("size", ["i32", "index"])
def test_a_reshape_with_an_open_size(size):
    shape = f"tensor<2x{size}>"
    text = f"""func.func @main(%x: tensor<?xf32>) -> tensor<?x?xf32> {{
      %zero = arith.constant 0 : index
      %count = tensor.dim %x, %zero : tensor<?xf32>
      %open = arith.constant dense<[-1, 3]> : {shape}
      %fits = mhlo.cstr_reshapable %count, %open : (index, {shape}) -> !shape.witness
      %shape = mhlo.compute_reshape_shape %count, %open : (index, {shape}) -> {shape}
      %0 = mhlo.dynamic_reshape %x, %shape : (tensor<?xf32>, {shape}) -> tensor<?x?xf32>
      return %0 : tensor<?x?xf32>
    }}"""
    x = np.arange(12, dtype=np.float32)
    assert_gives(text, [x], [x.reshape(4, 3)])
    for target in ("reference", "cpu"):
        with pytest.raises(refc.ExecutionError):
            run(text, x[:11], target=target)


def test_tuples_and_branch_operands_as_in_hlo():
    pair = f"tuple<{S}, {S}>"
    text = f"""func @main(%p: tensor<i1>, %x: {V}) -> {S} {{
      %zero = mhlo.constant dense<0.0> : {S}
      %0 = "mhlo.reduce"(%x, %x, %zero, %zero) ({{
      ^bb0(%a: {S}, %b: {S}, %c: {S}, %d: {S}):
        %sum = mhlo.add %a, %c : {S}
        %most = mhlo.maximum %b, %d : {S}
        %both = "mhlo.tuple"(%sum, %most) : ({S}, {S}) -> {pair}
        "mhlo.return"(%both) : ({pair}) -> ()
      }}) {{dimensions = {ints(0)}}} : ({V}, {V}, {S}, {S}) -> {pair}
      %1 = "mhlo.get_tuple_element"(%0) {{index = 0 : i32}} : ({pair}) -> {S}
      %2 = "mhlo.get_tuple_element"(%0) {{index = 1 : i32}} : ({pair}) -> {S}
      %3 = "mhlo.if"(%p, %1, %2) ({{ ^bb0(%y: {S}): "mhlo.return"(%y) : ({S}) -> () }},
          {{ ^bb0(%y: {S}): "mhlo.return"(%y) : ({S}) -> () }}) : (tensor<i1>, {S}, {S}) -> {S}
      return %3 : {S}
    }}"""
    for condition, expected in ((True, 10), (False, 4)):
        results = run(text, np.bool_(condition), np.float32([1, 4, 2, 3]), target="reference")
        assert_close(results, [np.float32(expected)])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (compare('"GREATER"'), "needs 'comparison_direction'"),
        (compare('"GT, LT"'), "needs 'comparison_direction'"),
        (f"mhlo.copy %v : ({V}) -> {M}", "mhlo.copy breaks a constraint"),
        (f"mhlo.bitcast %m {{result_layout = {ints(0, 1)}}} : {M}", "'result_layout' is not supp"),
        (f"mhlo.multiplyy %v, %v : {V}", "unknown or unsupported op mhlo.multiplyy"),
        (f"stablehlo.multiplyy %v, %v : {V}", "did you mean stablehlo.multiply"),
        (f"torch.aten.relu %v : {V}", "torch-mlir's own dialect"),
        (f"mhlo.reverse %v, dims = [0] : ({V}) -> tensor<*xf32>", r"cannot give tensor<\*xf32>"),
    ],
)
def test_what_is_refused_names_its_cause_and_line(body, message):
    with pytest.raises(refc.CompileError, match=f"^<string>:2:.*{message}"):
        parse(program(body))


@pytest.mark.parametrize("input_type", ["auto", "none", "stablehlo", "mhlo", "vhlo", "xla"])
def test_the_input_type_changes_nothing(input_type):
    text = program(GREATER)
    assert refc.compile_str(text, ["reference"], input_type) == refc.compile_str(
        text, ["reference"]
    )


def test_a_block_that_was_used_before_its_definition_cannot_have_another():
    text = "func.func @main() {\ncf.br ^next\n^next: return\n^next: return\n}"
    with pytest.raises(refc.CompileError, match=r"^<string>:4:1: \^next is defined a second time"):
        parse(text)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_any_line_end_closes_a_comment_and_counts_as_one_line(end):
    text = end.join(["// a comment", "func.func @main() {", "  return", "  86", "}"])
    with pytest.raises(refc.CompileError, match=r"^<string>:4:3: expected an op, a block or '}'"):
        parse(text)
