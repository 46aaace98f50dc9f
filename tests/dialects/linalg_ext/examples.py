"""A program for each use of an op of `iree_linalg_ext`, with arguments and NumPy's results."""

from typing import NamedTuple

import numpy as np

from refc.elements import NAMES


class Example(NamedTuple):
    text: str
    arguments: list
    expected: list


def spelled(x, is_dynamic):
    """With dynamic sizes, only those up to 2 stay static, as the length of an index must."""
    sizes = "".join("?x" if is_dynamic and n > 2 else f"{n}x" for n in x.shape)
    return f"tensor<{sizes}{NAMES[x.dtype]}>"


def example(body, arguments, expected, is_dynamic):
    """The arguments are %a, %b, ... of the types !a, !b, ..., and the results are %r#n."""
    expected, names = list(map(np.asarray, expected)), "abcdefg"[: len(arguments)]
    lines = [f"!{n} = {spelled(x, is_dynamic)}" for n, x in zip(names, arguments, strict=True)]
    types = ", ".join(spelled(x, is_dynamic) for x in expected)
    results = ", ".join(f"%r#{n}" for n in range(len(expected)))
    lines.append(f"func.func @main({', '.join(f'%{n}: !{n}' for n in names)}) -> ({types}) {{")
    lines += body.replace("%r =", f"%r:{len(expected)} ="), f"return {results} : {types} }}"
    return Example("\n".join(lines), arguments, expected)


def floats(random, *shape):
    return random.standard_normal(shape).astype(np.float32)


def binary(op, result="f32"):
    return f"""{{ ^bb0(%x: f32, %y: f32): %z = {op} %x, %y : f32
      iree_linalg_ext.yield %z : {result} }}"""


def maps(loops, *operands):
    listed = (f"affine_map<({', '.join(loops)}) -> ({', '.join(x)})>" for x in operands)
    return f"indexing_maps = [{', '.join(listed)}]"


def scatter_with_batches_and_a_mask(random):
    updates, original = floats(random, 3, 4, 5), floats(random, 3, 6, 5)
    indices = np.stack([random.integers(0, n, (3, 4), np.int32) for n in (6, 3)], -1)
    mask, result = random.random((3, 4)) < 0.7, original.copy()
    for row in np.ndindex(3, 4):
        if mask[row]:
            at = tuple(indices[row][::-1])
            result[at] = updates[row] - result[at]
    body = f"""%r = iree_linalg_ext.scatter dimension_map = [1, 0] unique_indices(false)
      ins(%a, %b, %c : !a, !b, !c) outs(%d : !d) {binary("arith.subf")} -> !d"""
    return body, [updates, indices, mask, original], [result]


def scatter_of_unique_rows(random):
    updates, original = floats(random, 4, 3), floats(random, 7, 3)
    indices, result = random.permutation(7)[:4], original.copy()
    result[indices] *= updates
    body = f"""%r = iree_linalg_ext.scatter dimension_map = [0] unique_indices(true)
      ins(%a, %b : !a, !b) outs(%c : !c) {binary("arith.mulf")} -> !c"""
    return body, [updates, indices, original], [result]


def gather_with_a_mask(random):
    source, out = floats(random, 6, 3), floats(random, 5, 3)
    indices, mask = random.integers(0, 6, 5, np.int32), random.random(5) < 0.6
    body = """%r = iree_linalg_ext.gather dimension_map = [0]
      ins(%a, %b, %c : !a, !b, !c) outs(%d : !d) -> !d"""
    return body, [source, indices, mask, out], [np.where(mask[:, None], source[indices], out)]


def exclusive_scan(random):
    x, start = floats(random, 3, 6), floats(random, 3)
    totals = np.cumsum(np.concatenate([start[:, None], x[:, :-1]], 1), 1)
    body = f"""%r = iree_linalg_ext.scan dimension(1) inclusive(false)
      ins(%a : !a) outs(%a, %b : !a, !b) {binary("arith.addf")} -> !a, !b"""
    return body, [x, start], [totals, totals[:, -1]]


def sort(setting, predicate):
    def build(random):
        keys = random.integers(0, 3, (9, 3)).astype(np.float32)
        values = floats(random, 9, 3) if setting else keys + 1  # Only a stable sort fixes ties.
        order = np.argsort(-keys, 0, stable=True)
        body = f"""%r = iree_linalg_ext.sort dimension(0) {setting}
          ins(%a, %b : !a, !b) outs(%a, %b : !a, !b) {{
          ^bb0(%x: f32, %y: f32, %u: f32, %v: f32): %z = arith.cmpf {predicate}, %x, %y : f32
          iree_linalg_ext.yield %z : i1 }} -> !a, !b"""
        return body, [keys, values], [np.take_along_axis(x, order, 0) for x in (keys, values)]

    return build


def top_k_after_its_outs(random):
    x = random.integers(0, 4, (3, 9)).astype(np.float32)
    x[0, 2:] = -np.inf
    best, places = np.full((3, 4), -np.inf, np.float32), np.full((3, 4), 2**31 - 1, np.int32)
    order = np.argsort(-x, 1, stable=True)[:, :4].astype(np.int32)
    body = f"""%r = iree_linalg_ext.topk dimension(1) ins(%a : !a) outs(%b, %c : !b, !c)
      {binary("arith.cmpf ogt,", "i1")} -> !b, !c"""
    return body, [x, best, places], [np.take_along_axis(x, order, 1), order]


def top_k_with_given_indices(random):
    x, names = floats(random, 8, 3), random.integers(0, 99, (8, 3), np.int32)
    order = np.argsort(x, 0)[:3]
    body = f"""%r = iree_linalg_ext.topk_v2 dimension(0) is_sorted ins(%a, %b : !a, !b)
      outs(%c, %d : !c, !d) {binary("arith.cmpf olt,", "i1")} -> !c, !d"""
    return (
        body,
        [x, names, x[:3] + 9, names[:3]],
        [np.take_along_axis(y, order, 0) for y in (x, names)],
    )


def arg_compare_from_a_base(random):
    x, start = random.integers(0, 4, (7, 3)).astype(np.float32), np.float32([-1, 9, -1])
    body = f"""%base = arith.constant 10 : index
      %r = iree_linalg_ext.arg_compare dimension(0) ins(%a : !a) outs(%b, %c : !b, !c)
      index_base(%base : index) {binary("arith.cmpf ogt,", "i1")} -> !b, !c"""
    places = np.where(start > 4, 5, x.argmax(0) + 10).astype(np.int32)
    return body, [x, start, np.full(3, 5, np.int32)], [np.maximum(x.max(0), start), places]


def fft_in_two_stages(random):
    real, imag = floats(random, 3, 4), floats(random, 3, 4)
    spectrum, reversal = np.fft.fft(real + 1j * imag), [0, 2, 1, 3]
    body = """%first = arith.constant 1 : index  %second = arith.constant 2 : index
      %cos = arith.constant dense<[1.0, 0.0]> : tensor<2xf32>
      %sin = arith.constant dense<[0.0, -1.0]> : tensor<2xf32>
      %t:2 = iree_linalg_ext.fft ins(%first : index) outs(%a, %b : !a, !b) : !a, !b
      %r = iree_linalg_ext.fft ins(%second, %cos, %sin : index, tensor<2xf32>, tensor<2xf32>)
        outs(%t#0, %t#1 : !a, !b) : !a, !b"""
    return body, [real[:, reversal], imag[:, reversal]], [spectrum.real, spectrum.imag]


def map_load_with_padding(random):
    x = floats(random, 4, 3)
    body = """%one = arith.constant 1 : index  %pad = arith.constant 7.0 : f32
      %r = iree_linalg_ext.map_load %a into %b { ^bb0(%i: index, %j: index):
        %k = arith.subi %j, %one : index
        iree_linalg_ext.yield %k, %i, %pad : index, index, f32 } : !a into !b -> !b"""
    return body, [x, floats(random, 3, 6)], [np.pad(x.T, [(0, 0), (1, 1)], constant_values=7)]


def map_store_with_a_mask(random):
    x, out = floats(random, 4, 3), floats(random, 3, 3)
    body = """%two = arith.constant 2 : index
      %r = iree_linalg_ext.map_store %a into %b { ^bb0(%i: index, %j: index):
        %keep = arith.cmpi slt, %i, %two : index
        iree_linalg_ext.yield %j, %i, %keep : index, index, i1 } : !a into !b -> !b"""
    return body, [x, out], [np.concatenate([x[:2].T, out[:, 2:]], 1)]


def softmax(scores, axes=-1):
    powers = np.exp(scores - scores.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)


def attention_of_grouped_heads(random):
    """The value is transposed, the mask is shared, and one row keeps nothing."""
    q, k, v = floats(random, 3, 2, 9, 4), floats(random, 3, 5, 4), floats(random, 3, 6, 5)
    mask = np.tri(9, 5, -1, bool)
    scores = np.where(mask, np.einsum("bgmc,blc->bgml", q, k) * np.float32(0.5), -np.inf)
    with np.errstate(invalid="ignore"):
        result = np.einsum("bgml,bnl->bmgn", softmax(scores), v)
    body = f"""%scale = arith.constant 0.5 : f32
      %r = iree_linalg_ext.attention <{maps("bgmncl", "bgmc", "blc", "bnl", "", "ml", "bmgn")}>
      ins(%a, %b, %c, %scale, %d : !a, !b, !c, f32, !d) outs(%e : !e) {{
      ^bb0(%s: f32): iree_linalg_ext.yield %s : f32 }} -> !e"""
    return body, [q, k, v, mask, np.zeros_like(result)], [result]


def attention_over_a_plane_of_keys(random):
    """The body adds a bias that depends on the key's position."""
    q, k, v = floats(random, 5, 4), floats(random, 3, 4, 4), floats(random, 3, 4, 6)
    scores = np.einsum("mc,hwc->mhw", q, k) * np.float32(0.5) + np.arange(4, dtype=np.float32)
    result = np.einsum("mhw,hwn->mn", softmax(scores, (1, 2)), v)
    body = f"""%scale = arith.constant 0.5 : f32
      %r = iree_linalg_ext.attention <{{{maps("mnchw", "mc", "hwc", "hwn", "", "mn")}}}>
      ins(%a, %b, %c, %scale : !a, !b, !c, f32) outs(%d : !d) {{
      ^bb0(%s: f32): %w = iree_linalg_ext.index 2 : index  %i = arith.index_cast %w : index to i32
        %f = arith.sitofp %i : i32 to f32  %t = arith.addf %s, %f : f32
        iree_linalg_ext.yield %t : f32 }} -> !d"""
    return body, [q, k, v, np.zeros_like(result)], [result]


def online_attention(random):
    q, k, v = floats(random, 2, 5, 4), floats(random, 2, 7, 4), floats(random, 2, 7, 3)
    weighted, peak, total = floats(random, 2, 5, 3), floats(random, 2, 5), floats(random, 2, 5) ** 2
    scores = q @ k.mT * np.float32(0.5 * np.log2(np.e))
    greatest = np.maximum(peak, scores.max(-1))
    powers, decay = np.exp2(scores - greatest[..., None]), np.exp2(peak - greatest)
    results = [weighted * decay[..., None] + powers @ v, greatest, total * decay + powers.sum(-1)]
    listed = maps("bmncl", "bmc", "blc", "bln", "", "bmn", "bm", "bm")
    body = f"""%scale = arith.constant 0.5 : f32
      %r = iree_linalg_ext.online_attention <{listed}>
      ins(%a, %b, %c, %scale : !a, !b, !c, f32) outs(%d, %e, %f : !d, !e, !f) {{
      ^bb0(%s: f32): iree_linalg_ext.yield %s : f32 }} -> !d, !e, !f"""
    return body, [q, k, v, weighted, peak, total], results


def quantized_and_back(random):
    """The levels are unsigned, and the scales are halves, in which the division is rounded."""
    x, scales = floats(random, 9, 3) * 40, np.float16([0.1, 0.5, 3])
    zeros, x[0] = np.uint8([200, 3, 128]), [np.nan, np.inf, 7.5]
    levels = np.nan_to_num(np.round(x.astype("f2") / scales) + zeros.astype("f2")).clip(0, 255)
    back = ((levels.astype(int) - zeros).astype("f2") * scales).astype("f4")
    listed = f"{maps('ij', 'ij', 'j', 'j', 'ij')}, zp_unsigned"
    body = f"""%levels = iree_linalg_ext.quantize_affine
        <{listed}, quant_min = 0, quant_max = 255, storage_unsigned>
        ins(%a, %b, %c : !a, !b, !c) outs(%d : !d) -> !d
      %r = iree_linalg_ext.dequantize_affine <{listed}, input_unsigned>
        ins(%levels, %b, %c : !d, !b, !c) outs(%a : !a) -> !a"""
    return body, [x, scales, zeros.view("i1"), np.zeros(x.shape, "i1")], [back]


BUILDERS = {
    "stable_sort": sort("is_stable(true)", "ogt"),
    "sort_by_a_weak_order": sort("", "oge"),
} | {
    build.__name__: build
    for build in (
        *(scatter_with_batches_and_a_mask, scatter_of_unique_rows, gather_with_a_mask),
        *(exclusive_scan, top_k_after_its_outs, top_k_with_given_indices, arg_compare_from_a_base),
        *(fft_in_two_stages, map_load_with_padding, map_store_with_a_mask, quantized_and_back),
        *(attention_of_grouped_heads, attention_over_a_plane_of_keys, online_attention),
    )
}


def example_named(name, seed=0, is_dynamic=False):
    return example(*BUILDERS[name](np.random.default_rng(seed)), is_dynamic)
