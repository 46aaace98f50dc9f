"""linalg as an input, against NumPy: on the reference, and once it has been through every pass."""

import re

import numpy as np
import pytest

import refc
from refc.dialects import linalg
from refc.dialects.core.op import walk
from refc.lowering.text import parse
from tests.gpus import compiled_for
from tests.support import after, assert_close, assert_parses_back, interpret, random_array, run

NAMES = {"float32": "f32", "int32": "i32", "int64": "i64", "int8": "i8", "bool": "i1"}


def floats(*shapes):
    random = np.random.default_rng(0)
    return [random_array(random, shape) for shape in shapes]


def type_of(array, dynamic=False):
    sizes = "".join("?x" if dynamic else f"{size}x" for size in array.shape)
    return f"tensor<{sizes}{NAMES[array.dtype.name]}>"


def program(body, arguments, results, dynamic=False):
    """The arguments are %a, %b, ... of types !a, !b, ..., and the results %r0 of !r0 and so on."""
    named = dict(zip("abcd", arguments, strict=False))
    given = {f"r{n}": result for n, result in enumerate(results)}
    aliases = "".join(f"!{name} = {type_of(x, dynamic)}\n" for name, x in (named | given).items())
    parameters = ", ".join(f"%{name}: !{name}" for name in named)
    values, types = (", ".join(sigil + name for name in given) for sigil in "%!")
    main = f"func.func @main({parameters}) -> ({types})"
    return f"{aliases}{main} {{\n{body}\nreturn {values} : {types}\n}}"


def assert_computes(body, arguments, expected, dynamic=(False, True)):
    for is_dynamic in dynamic:
        text = program(body, arguments, expected, is_dynamic)
        assert_parses_back(parse(text))
        assert_close(run(text, *arguments, target="reference"), expected)
        assert_close(interpret(after(text, "allocate"), *arguments), expected)


def assert_fails(body, arguments, result, message, targets=("reference",)):
    text = program(body, arguments, [result], dynamic=True)
    for target in targets:
        with pytest.raises(refc.Error, match=message):
            run(text, *arguments, target=target)
    with pytest.raises(refc.Error, match=message):
        interpret(after(text, "allocate"), *arguments)


def generic(maps, ins, outs, body, results="%r0"):
    def group(keyword, names):
        values, types = (", ".join(sigil + name for name in names) for sigil in "%!")
        return f"{keyword}({values} : {types})" if names else ""

    loops, *indices = maps
    listed = ", ".join(f"affine_map<({loops}) -> ({index})>" for index in indices)
    kinds = ", ".join('"parallel"' if x in indices[-1] else '"reduction"' for x in loops.split(","))
    return f"""{results} = linalg.generic {{indexing_maps = [{listed}], iterator_types = [{kinds}]}}
      {group("ins", ins)} {group("outs", outs)} {{ {body} }} -> ({", ".join("!" + x for x in outs)})
    """


ADD = "^bb0(%x: f32, %o: f32): %s = arith.addf %x, %o : f32 linalg.yield %s : f32"
MULTIPLY_ADD = """^bb0(%x: f32, %y: f32, %o: f32):
  %p = arith.mulf %x, %y : f32  %s = arith.addf %o, %p : f32  linalg.yield %s : f32"""
GATHER = """^bb0(%x: i32, %o: f32):
  %i = arith.index_cast %x : i32 to index
  {} %e = tensor.extract %a[%i] : !a  linalg.yield %e : f32"""


def test_a_generic_contraction_in_any_order_is_one_for_the_schedules():
    a, b, c = arguments = floats((4, 3), (5, 4), (5, 3))
    body = generic(["k,m,n", "k,m", "n,k", "n,m"], "ab", "c", MULTIPLY_ADD)
    assert_computes(body, arguments, [c + b @ a])
    ops = walk(after(program(body, arguments, [c]), "fuse-elementwise"))
    assert sum(isinstance(op, linalg.Generic) and bool(op.nest.factors()) for op in ops) == 1


@pytest.mark.parametrize(
    ("cast", "given", "expected"),
    [
        ("unsigned", np.float32([200, 3]), np.int8([-56, 3])),
        ("unsigned", np.bool_([True, False]), np.int8([1, 0])),
        ("signed", np.bool_([True, False]), np.float32([-1, 0])),
        ("signed", np.int8([2, 3]), np.bool_([False, True])),
    ],
)
def test_a_named_op_converts_as_its_cast_says(cast, given, expected):
    attributes = f"{{cast = #linalg.type_fn<cast_{cast}>}}"
    body = f"%r0 = linalg.copy {attributes} ins(%a : !a) outs(%b : !b) -> !r0"
    assert_computes(body, [given, np.zeros_like(expected)], [expected])


def test_the_arguments_of_a_payload_may_have_locations():
    [a] = floats((3,))
    body = """%r0 = linalg.map ins(%a : !a) outs(%a : !a) (%x: f32 loc("model.py":1:2)) {
      %y = arith.negf %x : f32  linalg.yield %y : f32 }"""
    assert_computes(body, [a], [-a])


def test_maps_may_divide_and_outs_may_be_partly_written():
    a, b = floats((6,), (4, 6))
    expected = b.copy()
    np.add.at(expected, (np.arange(6) // 2, (np.arange(6) - 7) % 3), a)
    body = generic(["i", "i", "i floordiv 2, (i - 7) mod 3"], "a", "b", ADD)
    assert_computes(body, [a, b], [expected])


def test_outs_may_have_maps_of_their_own():
    a, b, _, d = arguments = floats((2, 3), (3, 2), (2, 3), (1, 3))
    step = """^bb0(%x: f32, %o: f32, %p: f32, %q: f32):
      %s = arith.addf %x, %o : f32  %t = arith.maximumf %x, %q : f32
      linalg.yield %s, %x, %t : f32, f32, f32"""
    body = generic(["i,j", "i,j", "j,i", "i,j", "0,j"], "a", "bcd", step, "%r0, %r1, %r2")
    assert_computes(body, arguments, [a.T + b, a, np.maximum(d, a.max(0))])


def test_an_index_out_of_range_and_a_failed_assertion_are_errors():
    a, c = floats((4,), (3,))
    good, bad = np.int32([3, 0, 2]), np.int32([1, 4, 0])
    body = generic(["i", "i", "i"], "b", "c", GATHER.format(""))
    assert_computes(body, [a, good, c], [a[good]])
    assert_fails(body, [a, bad, c], c, "index out of range", ["reference", "cpu"])
    check = (
        '%n = arith.constant 3 : i32 %ok = arith.cmpi slt, %x, %n : i32 cf.assert %ok, "too big"'
    )
    assert_fails(generic(["i", "i", "i"], "b", "c", GATHER.format(check)), [a, good, c], c, "big")
    assert_fails(generic(["i", "i + 2", "i"], "a", "c", ADD), [a, good, c], c, "out of range")
    assert_fails(generic(["i", "i", "i"], "a", "c", ADD), [a, good, c], c, "needs equal sizes")
    sliced = """%n = arith.constant 3 : index
      %r0 = tensor.extract_slice %a[2] [%n] [1] : !a to !r0"""
    assert_fails(sliced, [a], c, "out of range in a size of 4")
    extracted = """%n = arith.constant 4 : index  %e = tensor.extract %a[%n] : !a
      %r0 = linalg.fill ins(%e : f32) outs(%a : !a) -> !a"""
    assert_fails(extracted, [a], a, "out of range in a size of 4")


def test_a_read_that_is_not_reached_cannot_fail():
    a, c = floats((4,), (3,))
    step = """^bb0(%x: i32, %o: f32):
      %i = arith.index_cast %x : i32 to index  %z = arith.constant 0 : index
      %n = tensor.dim %a, %z : !a  %ok = arith.cmpi ult, %i, %n : index
      %v = scf.if %ok -> f32 { %e = tensor.extract %a[%i] : !a  scf.yield %e : f32 }
        else { scf.yield %o : f32 }
      linalg.yield %v : f32"""
    body = generic(["i", "i", "i"], "b", "c", step)
    assert_computes(body, [a, np.int32([1, 9, -1]), c], [np.array([a[1], c[1], c[2]])])


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("dot", "k,k->"),
        ("vecmat", "k,kn->n"),
        ("batch_matmul_transpose_b", "bmk,bnk->bmn"),
        ("batch_reduce_matmul", "bmk,bkn->mn"),
        ("mmt4d", "abmk,cbnk->acmn"),
    ],
)
def test_products(name, formula):
    sizes = dict(zip("abcmnk", (2, 3, 1, 4, 5, 2), strict=True))
    a, b, c = floats(*([sizes[x] for x in part] for part in re.split(",|->", formula)))
    body = f"%r0 = linalg.{name} ins(%a, %b : !a, !b) outs(%c : !c) -> !c"
    assert_computes(body, [a, b, c], [np.asarray(c + np.einsum(formula, a, b))])


def test_factors_are_widened_as_the_cast_says():
    a, c = np.int8([[-1, 2], [3, -128]]), np.zeros((2, 2), np.int32)
    body = """%r0 = linalg.matmul ins(%a, %a : !a, !a) outs(%b : !b) -> !b
      %r1 = linalg.matmul {cast = #linalg.type_fn<cast_unsigned>}
        ins(%a, %a : !a, !a) outs(%b : !b) -> !b"""
    signed, unsigned = a.astype(np.int32), a.view(np.uint8).astype(np.int32)
    assert_computes(body, [a, c], [signed @ signed, unsigned @ unsigned], [False])


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("conv_2d_nhwc_hwcf", "nhwc,HWcf->nhwf"),
        ("conv_2d_ngchw_gfchw", "ngchw,gfcHW->ngfhw"),
        ("depthwise_conv_2d_nhwc_hwcm", "nhwc,HWcm->nhwcm"),
        ("pooling_nchw_sum", "nchw,HW->nchw"),
    ],
)
def test_windows(name, formula):
    image, window, out = re.split(",|->", formula)
    sizes = {"n": 2, "c": 3, "f": 4, "g": 2, "m": 2, "h": 3, "w": 4, "H": 3, "W": 2}
    shapes = (
        [(sizes | {"h": 7, "w": 6})[x] for x in image],
        *([sizes[x] for x in part] for part in (window, out)),
    )
    a, b, c = floats(*shapes)
    slid = np.lib.stride_tricks.sliding_window_view(a, (3, 3), (image.index("h"), image.index("w")))
    slid = slid.take([0, 2, 4], image.index("h"))[..., ::2]
    weights = np.ones_like(b) if "pooling" in name else b
    body = f"""%r0 = linalg.{name}
      {{strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 2]> : vector<2xi64>}}
      ins(%a, %b : !a, !b) outs(%c : !c) -> !c"""
    assert_computes(body, [a, b, c], [c + np.einsum(f"{image}HW,{window}->{out}", slid, weights)])


def test_ops_that_name_dimensions():
    a, b, c = arguments = floats((2, 3), (3, 2), (3,))
    body = """
      %r0 = linalg.transpose ins(%a : !a) outs(%b : !b) permutation = [1, 0]
      %r1 = linalg.broadcast ins(%c : !c) outs(%b : !b) dimensions = [1]
      %r2 = linalg.reduce { arith.addf } ins(%a : !a) outs(%c : !c) dimensions = [0]
      %r3 = linalg.map { arith.subf } ins(%b, %r0 : !b, !b) outs(%b : !b)
      %r4 = linalg.map ins(%c : !c) outs(%c : !c) (%x: f32) {
        %n = arith.constant -3 : i64  %y = math.fpowi %x, %n : f32, i64  linalg.yield %y : f32 }
      %r5 = linalg.softmax dimension(0) ins(%a : !a) outs(%a : !a) -> !a
      %r6 = linalg.square ins(%a : !a) outs(%a : !a) -> !a"""
    moved = [a.T, np.stack([c, c], 1), c + a.sum(0), b - a.T]
    assert_computes(body, arguments, [*moved, c**-3, np.exp(a) / np.exp(a).sum(0), a * a])


def test_functions_given_as_attributes():
    a, b = floats((2, 3), (3,))
    body = """%r0 = linalg.elementwise kind=#linalg.elementwise_kind<sub> indexing_maps = [
        affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>]
        ins(%a, %b : !a, !b) outs(%a : !a) -> !a
      %z = arith.constant 0 : i32
      %r1 = linalg.elemwise_binary {fun = #linalg.binary_fn<max_signed>}
        ins(%a, %z : !a, i32) outs(%a : !a) -> !a"""
    assert_computes(body, [a, b], [a - b, np.maximum(a, 0)], [False])


def test_the_spellings_of_2022_and_of_iree():
    [a] = floats((2, 3))
    body = """%0 = arith.constant 0 : index  %n = tensor.dim %a, %0 : !a
      %3 = arith.constant 3 : index  %x = arith.constant 2.0 : f32
      %e = linalg.init_tensor [%n, %3] : !a
      %r0 = linalg.fill(%x, %e) : f32, !a -> !a
      %t = flow.tensor.tie_shape %a : !a{%n, %3}
      %r1 = flow.tensor.reshape %t : !a{%n, %3} -> !a{%3, %n}"""
    assert_computes(body, [a], [np.full_like(a, 2), a.reshape(3, 2)], [True])
    assert_fails(
        "%n = arith.constant 9 : index %r0 = flow.tensor.tie_shape %a : !a{%n, %n}", [a], a, "size"
    )


def test_cutting_and_packing():
    a, _ = arguments = floats((5, 3), (2, 3, 2, 2))
    body = """%one = arith.constant 1 : index  %z = arith.constant 0.0 : f32
      %r0 = tensor.extract_slice %a[%one, 2] [2, 1] [2, 1] : !a to !r0
      %r1 = tensor.insert_slice %r0 into %a[4, 0] [1, 2] [1, 2] : !r0 into !a
      %r2 = tensor.pad %r0 low[%one] high[2] { ^bb0(%i: index): tensor.yield %z : f32 } : !r0 to !r2
      %r3 = tensor.concat dim(0) %r0, %r2, %r0, %r0, %r2 : (!r0, !r2, !r0, !r0, !r2) -> !r3
      %r4 = linalg.pack %a padding_value(%z : f32) outer_dims_perm = [1, 0]
        inner_dims_pos = [1, 0] inner_tiles = [2, 2] into %b : !a -> !b
      %r5 = tensor.unpack %r4 outer_dims_perm = [1, 0]
        inner_dims_pos = [1, 0] inner_tiles = [2, 2] into %r1 : !b -> !a
      %r6 = tensor.generate { ^bb0(%i: index):
        %j = affine.apply affine_map<(i)[s] -> ((i - 3) floordiv 2 + s)>(%i)[%one]
        %k = arith.index_cast %j : index to i32  tensor.yield %k : i32 } : !r6"""
    part, placed = a[1::2, 2], a.copy()
    placed[4, ::2], padded = part, np.pad(part, (1, 2))
    joined = np.concatenate([part, padded, part, part, padded])
    packed = np.pad(a, [(0, 1), (0, 1)]).reshape(3, 2, 2, 2).transpose(2, 0, 3, 1)
    expected = [part, placed, padded, joined, packed, a, np.int32([-1, 0, 0, 1])]
    assert_computes(body, arguments, expected, [False])


def test_narrow_types_are_packed_by_a_bitcast():
    body = """%n = flow.tensor.bitcast %a : !a -> tensor<4xi4>
      %r0 = arith.extsi %n : tensor<4xi4> to !r0
      %r1 = flow.tensor.bitcast %n : tensor<4xi4> -> !r1"""
    a = np.int8([0x21, 0x7F])
    assert_computes(body, [a], [np.int32([1, 2, -1, 7]), a], [False])


@pytest.mark.parametrize("length", [5, 37])
def test_scans(length):
    a, b = floats((2, length), (2,))
    scan = """ = tm_tensor.scan dimension(1) inclusive({}) ins(%a : !a) outs(%a, %b : !a, !b) {{
      ^bb0(%x: f32, %y: f32): %s = arith.addf %x, %y : f32  tm_tensor.yield %s : f32 }} -> !a, !b
    """
    body = "%r0, %r1" + scan.format("true") + "%r2, %unused" + scan.format("false")
    exclusive = np.column_stack([b, a[:, :-1]]).cumsum(1)
    assert_computes(body, [a, b], [a.cumsum(1), a.sum(1), exclusive])


def test_scatter():
    (a, c), rows = floats((3, 2), (4, 2)), np.int32([[3], [0], [3]])
    body = """%r0 = tm_tensor.scatter {dimension_map = array<i64: 0>} unique_indices(false)
      ins(%a, %b : !a, !b) outs(%c : !c) {
      ^bb0(%x: f32, %y: f32): %s = arith.subf %y, %x : f32  tm_tensor.yield %s : f32 } -> !c"""
    expected = c.copy()
    np.subtract.at(expected, rows[:, 0], a)
    assert_computes(body, [a, rows, c], [expected], [False])


def test_attention():
    a, b = floats((2, 3, 4), (2, 5, 4))
    mask = np.broadcast_to(np.tri(3, 5, dtype=bool), (2, 3, 5)).copy()
    weights = np.exp(a @ b.swapaxes(1, 2) / 2) * mask
    body = "%r0 = tm_tensor.attention ins(%a, %b, %b, %c : !a, !b, !b, !c) outs(%a : !a) -> !a"
    assert_computes(body, [a, b, mask], [weights / weights.sum(2, keepdims=True) @ b])


def test_attention_has_a_scale_and_gives_zeros_for_a_row_that_is_all_masked():
    a, b = floats((1, 3, 4), (1, 5, 4))
    mask = np.tri(3, 5, -1, dtype=bool)[None]
    weights = np.exp(a @ b.swapaxes(1, 2) * 0.3) * mask
    expected = weights / np.maximum(weights.sum(2, keepdims=True), 1e-30) @ b
    body = """%r0 = tm_tensor.attention {scale = 0.3 : f64}
      ins(%a, %b, %b, %c : !a, !b, !b, !c) outs(%a : !a) -> !a"""
    assert_computes(body, [a, b, mask], [expected], dynamic=[False])
    assert_computes(body, [a, b, np.float32(np.where(mask, 0, -np.inf))], [expected], [True])


def test_a_sort_is_stable_whatever_its_body_says_of_equal_elements():
    a, b = np.float32([[2, 1, 2, np.nan, 1, 2]]), np.int64([range(6)])
    body = """%r0, %r1 = tm_tensor.sort dimension(1) outs(%a, %b : !a, !b) {
      ^bb0(%x: f32, %y: f32, %i: i64, %j: i64):
        %first = arith.cmpf oge, %x, %y : f32  tm_tensor.yield %first : i1
      } -> !a, !b"""
    assert_computes(
        body, [a, b], [np.float32([[np.nan, 2, 2, 2, 1, 1]]), np.int64([[3, 0, 2, 5, 1, 4]])]
    )


def test_topk_also_chooses_among_what_its_outs_hold():
    a, b, c = np.float32([2, 7, 1, 7]), np.float32([5, -np.inf, -np.inf]), np.int32([9, 0, 0])
    body = """%r0, %r1 = tm_tensor.topk dimension(0) ins(%a : !a) outs(%b, %c : !b, !c) {
      ^bb0(%x: f32, %y: f32): %first = arith.cmpf ogt, %x, %y : f32  tm_tensor.yield %first : i1
      } -> !b, !c"""
    assert_computes(body, [a, b, c], [np.float32([7, 7, 5]), np.int32([1, 3, 9])])


def mapped(body, result="f32"):
    """Applies `body` to each %x of %a, for the %y of %r0, which is like %b."""
    return f"""%r0 = linalg.map ins(%a : !a) outs(%b : !b) (%x: f32) {{
      {body}
      linalg.yield %y : {result} }}"""


def test_complex_functions():
    [a] = floats((4,))
    body = "%k = complex.constant [0.5 : f32, 1.0 : f32] : complex<f32>\n"
    body += "%c = complex.create %x, %x : complex<f32>  %z = complex.add %c, %k : complex<f32>\n"
    body += "%sum0 = complex.pow %z, %k : complex<f32>\n"
    z, names = a * (1 + 1j) + 0.5 + 1j, ["exp", "log", "log1p", "sin", "cos", "tanh", "sqrt"]
    for n, name in enumerate(names):
        body += f"%{name} = complex.{name} %z : complex<f32>\n"
        body += f"%sum{n + 1} = complex.add %sum{n}, %{name} : complex<f32>\n"
    body += """%size = complex.abs %sum7 : complex<f32>  %angle = complex.angle %z : complex<f32>
      %differ = complex.neq %z, %k : complex<f32>  %im = complex.im %k : complex<f32>
      %scaled = arith.mulf %angle, %im : f32  %both = arith.addf %size, %scaled : f32
      %y = arith.select %differ, %both, %x : f32"""
    total = z ** (0.5 + 1j) + sum(getattr(np, name)(z) for name in names)
    assert_computes(mapped(body), [a, a], [np.float32(abs(total) + np.angle(z))], [False])


@pytest.mark.parametrize(
    ("name", "expected"),
    [("nan", "00001"), ("inf", "00010"), ("finite", "11100"), ("normal", "00100")],
)
def test_classes_of_floats(name, expected):
    a, expected = np.float32([0, 1e-40, -2, -np.inf, np.nan]), np.array(list(expected)) == "1"
    body = mapped(f"%y = math.is{name} %x : f32", "i1")
    assert_computes(body, [a, expected], [expected], [False])


def test_a_fill_converts_its_value():
    body = """%rank = tensor.rank %a : !a  %n = arith.index_cast %rank : index to i32
      %r0 = linalg.fill ins(%n : i32) outs(%a : !a) -> !a"""
    assert_computes(body, floats((2, 3)), [np.full((2, 3), 2, np.float32)])


def test_a_loop_in_a_body_reads_only_in_the_steps_that_it_takes():
    [a] = floats((5,))
    body = """%0 = arith.constant 0 : index  %1 = arith.constant 1 : index
      %i = linalg.index 0 : index
      %y = scf.for %k = %0 to %i step %1 iter_args(%s = %x) -> f32 {
        %back = arith.subi %i, %k : index  %at = arith.subi %back, %1 : index
        %e = tensor.extract %a[%at] : !a  %t = arith.addf %s, %e : f32  scf.yield %t : f32 }"""
    assert_computes(mapped(body), [a, a], [a.cumsum()], [False])
    with pytest.raises(refc.CompileError, match="unless it is known to take at most 1024 steps"):
        parse(program(mapped(body), [a, a], [a], dynamic=True))


def test_a_while_forwards_what_its_test_computes():
    [a] = floats((3,))
    body = """%0 = arith.constant 0 : index  %1 = arith.constant 1 : index
      %n = tensor.dim %a, %0 : !a
      %r0, %last = scf.while (%i = %0, %t = %a) : (index, !a) -> (!a, index) {
        %j = arith.addi %i, %1 : index  %more = arith.cmpi sle, %j, %n : index
        scf.condition(%more) %t, %j : !a, index
      } do {
      ^bb0(%t: !a, %j: index):
        %u = scf.index_switch %j -> !a
          case 2 { %v = arith.negf %t : !a  scf.yield %v : !a }
          case 7 { scf.yield %a : !a }
          default { %v = arith.addf %t, %t : !a  scf.yield %v : !a }
        %w = scf.execute_region -> !a { scf.yield %u : !a }
        scf.yield %j, %w : index, !a
      }"""
    assert_computes(body, [a], [-4 * a])


@pytest.mark.parametrize(("flag", "factor"), [(7, 1), (-2, -2), (0, 2)])
def test_a_switch_between_blocks(flag, factor):
    [a] = floats((3,))
    body = """%flag = tensor.extract %b[] : !b  %minus = arith.negf %a : !a
      cf.switch %flag : i32, [default: ^twice(%a : !a), 7: ^end(%a : !a), -2: ^twice(%minus : !a)]
    ^twice(%x: !a): %y = arith.addf %x, %x : !a  cf.br ^end(%y : !a)
    ^end(%r0: !a):"""
    assert_computes(body, [a, np.array(flag, np.int32)], [a * factor], [False])


def test_a_gpu_stores_all_the_bits_of_a_loop_s_counter():
    [a] = floats((3,))
    body = """%from = arith.constant -2 : index  %1 = arith.constant 1 : index
      %r0 = scf.for %i = %from to %1 step %1 iter_args(%t = %a) -> !a {
        %u = arith.addf %t, %t : !a  scf.yield %u : !a }"""
    assert_close([compiled_for("opencl", program(body, [a], [a]))(a)], [8 * a])


def test_forall():
    [a] = floats((2, 6))
    body = """%0 = arith.constant 0 : index  %n = tensor.dim %a, %0 : !a
      %r0 = scf.forall (%i, %j) = (0, 1) to (%n, 6) step (1, 3) shared_outs(%out = %a) -> (!a) {
        %part = tensor.extract_slice %a[%i, %j] [1, 2] [1, 1] : !a to tensor<2xf32>
        %new = arith.negf %part : tensor<2xf32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %new into %out[%i, %j] [1, 2] [1, 1] : tensor<2xf32> into !a
        }
      }"""
    assert_computes(body, [a], [a * np.float32([1, -1, -1, 1, -1, -1])])


def test_loops_and_branches():
    [a] = floats((5,))
    body = """%0 = arith.constant 0 : index  %2 = arith.constant 2 : index
      %z = arith.constant 0.0 : f32  %n = tensor.dim %a, %0 : !a
      %r0, %sum = scf.for %i = %0 to %n step %2 iter_args(%t = %a, %s = %z) -> (!a, f32) {
        %x = tensor.extract %a[%i] : !a  %more = arith.cmpf ogt, %x, %z : f32
        %next = scf.if %more -> f32 { %y = arith.addf %s, %x : f32  scf.yield %y : f32 }
          else { scf.yield %s : f32 }
        %u = tensor.insert %next into %t[%i] : !a
        scf.yield %u, %next : !a, f32
      }"""
    expected = a.copy()
    expected[::2] = np.maximum(a[::2], 0).cumsum()
    assert_computes(body, [a], [expected])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%r0 = linalg.matmul ins(%a, %a : !a, !a) outs(%a : !a) -> !a", "matmul needs equal"),
        ("%r0 = linalg.matmul ins(%a : !a) outs(%a : !a) -> !a", "it has 2 ins"),
        ("%r0 = linalg.transpose ins(%a : !a) outs(%a : !a) permutation = [0, 0]", "permutes"),
        ("%r0 = tensor.extract_slice %a[1, 0] [2, 3] [1, 1] : !a to !a", "out of range"),
        (generic(["i,j,k", "i,j", "i,j"], "a", "a", ADD), "takes its size from an operand"),
        (
            generic(
                ["i,j", "i,j"],
                "",
                "a",
                "^bb0(%o: f32): %e = tensor.empty() : !a linalg.yield %o : f32",
            ),
            "tensor.empty is not supported in the body",
        ),
    ],
)
def test_what_is_refused(body, message):
    [a] = floats((2, 3))
    with pytest.raises(refc.Error, match=message):
        parse(program(body, [a], [a]))


@pytest.mark.parametrize("cast, true", [("index_cast", -1), ("index_castui", 1)])
def test_a_boolean_becomes_an_index_as_in_mlir(cast, true):
    body = f"""%i = arith.{cast} %a : !a to tensor<2xindex>
      %r0 = arith.index_cast %i : tensor<2xindex> to !r0"""
    assert_computes(body, [np.array([True, False])], [np.int32([true, 0])], [False])
