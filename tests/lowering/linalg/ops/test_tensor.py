"""The NumPy meaning and the lowering of each op are written apart, so random cases compare them."""

import numpy as np
import pytest

import refc
from tests.lowering.linalg.ops.test_linalg import program
from tests.support import after, assert_close, interpret, random_array, run


def numbers(random, count, least, greatest):
    return random.integers(least, greatest + 1, count).tolist()


def indices(name, values):
    """Returns the constants of a list that the verifier cannot see, and the list."""
    names = [f"%{name}{n}" for n in range(len(values))]
    lines = map("{} = arith.constant {} : index\n".format, names, values)
    return "".join(lines), f"[{', '.join(names)}]"


def slices(random):
    shape = numbers(random, random.integers(1, 3), 2, 5)
    offsets, sizes, strides = (numbers(random, len(shape), *x) for x in [(0, 2), (0, 3), (-1, 2)])
    lines, lists = zip(*map(indices, "onk", (offsets, sizes, strides)), strict=True)
    a, b = random_array(random, shape), random_array(random, sizes)
    body = f"""{"".join(lines)}
      %r0 = tensor.extract_slice %a{" ".join(lists)} : !a to !r0
      %r1 = tensor.insert_slice %b into %a{" ".join(lists)} : !b into !a"""
    return body, [a, b], [b, a]


def pad(random):
    a = random_array(random, numbers(random, 2, 0, 4))
    lines, (low, high) = zip(*(indices(x, numbers(random, 2, -2, 4)) for x in "lh"), strict=True)
    body = f"""{"".join(lines)}
      %r0 = tensor.pad %a low{low} high{high} {{ ^bb0(%i: index, %j: index):
        %n = arith.index_cast %j : index to i32  %x = arith.sitofp %n : i32 to f32
        tensor.yield %x : f32 }} : !a to !r0"""
    return body, [a], [a]


def pack(random):
    a = random_array(random, numbers(random, 3, 0, 5))
    order, inner = random.permutation(3).tolist(), random.permutation(3)[:2].tolist()
    tiles = dict(zip(inner, numbers(random, 2, 1, 3), strict=True))
    counts = [-(-a.shape[d] // tiles.get(d, 1)) + (random.random() < 0.1) for d in order]
    b = random_array(random, [*counts, *tiles.values()])
    tiling = f"outer_dims_perm = {order} inner_dims_pos = {inner} inner_tiles = {[*tiles.values()]}"
    body = f"""%z = arith.constant 7.0 : f32
      %r0 = linalg.pack %a padding_value(%z : f32) {tiling} into %b : !a -> !b
      %r1 = linalg.unpack %b {tiling} into %a : !b -> !a"""
    return body, [a, b], [b, a]


def scan(random):
    axis, shape = random.integers(2), [2, 2]
    shape[axis] = random.choice([0, 1, 9, 70])
    a, b = random.integers(-9, 9, shape, np.int32), random.integers(-9, 9, 2, np.int32)
    primitive = random.choice(["addi", "subi", "maxsi", "xori", "andi"])
    body = f"""%r0, %r1 = tm_tensor.scan dimension({axis})
      inclusive({random.choice(["true", "false"])}) ins(%a : !a) outs(%a, %b : !a, !b) {{
      ^bb0(%x: i32, %y: i32): %s = arith.{primitive} %x, %y : i32  tm_tensor.yield %s : i32
      }} -> !a, !b"""
    return body, [a, b], [a, b]


def concat(random):
    a, b = (random_array(random, (random.integers(3), random.choice([2, 2, 2, 3]))) for _ in "ab")
    names = random.choice(["a", "b"], random.integers(1, 7))
    values, types = (", ".join(sigil + name for name in names) for sigil in "%!")
    return f"%r0 = tensor.concat dim(0) {values} : ({types}) -> !r0", [a, b], [a]


def bitcast(random):
    a, bits = random.integers(-128, 128, 8, np.int8), random.choice([2, 4, 16, 32, 64])
    other = f"tensor<{64 // bits}xi{bits}>"
    body = f"""%s = tensor.cast %a : !a to tensor<8xi8>
      %n = flow.tensor.bitcast %s : tensor<8xi8> -> {other}
      %b = flow.tensor.bitcast %n : {other} -> tensor<16xi4>
      %c = arith.extsi %b : tensor<16xi4> to tensor<16xi8>
      %r0 = tensor.cast %c : tensor<16xi8> to !r0"""
    return body, [a], [a]


@pytest.mark.parametrize("case", [slices, pad, pack, scan, concat, bitcast])
def test_the_meaning_and_the_lowering_give_the_same_results_and_errors(case):
    successes = 0
    for seed in range(16):
        body, arguments, like_results = case(np.random.default_rng(seed))
        text = program(body, arguments, like_results, dynamic=True)
        lowered = after(text, "convert-to-linalg")
        try:
            expected = run(text, *arguments, target="reference")
        except refc.ExecutionError:
            with pytest.raises(refc.ExecutionError):
                interpret(lowered, *arguments)
        else:
            assert_close(interpret(lowered, *arguments), expected)
            successes += 1
    assert successes >= 4
