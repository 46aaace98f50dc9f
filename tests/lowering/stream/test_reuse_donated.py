"""Donated arguments: results take their storage where that is safe, and no other array changes."""

from itertools import count

import numpy as np
import pytest

import refc
from tests.gpus import GPU_TARGETS, device_for
from tests.lowering.stream.test_donate_globals import S, V, statements
from tests.support import assert_close, assert_passes_keep_meaning, compiled, run

T = "tensor<8xi32>"
UPDATE = f"""
func.func @main(%cache: {T} {{tf.aliasing_output = 1 : i32}}, %other: {T}, %at: {S})
    -> ({T}, {T}) {{
  %piece = stablehlo.slice %other [0:2] : ({T}) -> tensor<2xi32>
  %new = stablehlo.dynamic_update_slice %cache, %piece, %at : ({T}, tensor<2xi32>, {S}) -> {T}
  %sum = stablehlo.add %new, %other : {T}
  return %sum, %new : {T}, {T}
}}
"""
START = np.arange(8, dtype=np.int32)


def updated(cache, other, at):
    new = np.concatenate([cache[:at], other[:2], cache[at + 2 :]])
    return [new + other, new]


@pytest.mark.parametrize("target", ["cpu", *GPU_TARGETS])
def test_a_cache_is_updated_where_it_lies(target):
    device = "cpu" if target == "cpu" else device_for(target)
    main = refc.load(refc.compile_str(UPDATE, [target]), device).main
    cache, expected = refc.asdevicearray(START, device), START
    memory = cache.memory.array if target == "cpu" else cache.memory
    for at in (1, 4, 6):
        total, cache = main(cache, START * at + 9, at)
        wanted, expected = updated(expected, START * at + 9, at)
        assert_close([total.to_host(), cache.to_host()], [wanted, expected])
        assert (cache.memory.array if target == "cpu" else cache.memory) is memory
    twice = main(cache, cache, 3)
    assert_close(
        [x.to_host() for x in (*twice, cache)], [*updated(expected, expected, 3), expected]
    )


def test_only_an_array_that_is_writable_and_unshared_is_taken():
    main, whole = compiled(UPDATE), np.arange(16, dtype=np.int32)
    read_only = np.broadcast_to(whole[:8], 8)
    for cache, other in [
        (read_only, START),
        (whole[::2], START),
        (whole[:8], whole[:8]),
        (whole[:8], whole[7:15]),
        (whole[8:], whole[1:9]),
        (whole[:8], whole[::2]),
    ]:
        assert_close(main(cache, other, 3), updated(cache, other, 3))
        assert whole.tolist() == list(range(16))
    cache, other = whole[:8], whole[8:]
    expected = updated(cache, other, 3)
    assert main(cache, other, 3)[1] is cache
    assert_close([whole], [np.concatenate([expected[1], START + 8])])


def test_each_pass_keeps_the_meaning():
    assert_passes_keep_meaning(UPDATE, START, START + 9, np.int32(2))
    assert START.tolist() == list(range(8))


def test_positions_count_the_tensors_of_a_tuple():
    text = f"""func.func @main(%t: tuple<{T}, {T}>, %x: {T} {{jax.buffer_donor = true}}) -> {T} {{
      %first = stablehlo.get_tuple_element %t[0] : (tuple<{T}, {T}>) -> {T}
      return %first : {T}
    }}"""
    arrays = [START + n for n in range(3)]
    assert compiled(text)(*arrays) is arrays[2]
    assert_close(arrays, [START, START + 1, START])


def test_a_donor_of_another_dynamic_shape_is_left_alone():
    any_ = "tensor<?x?xi32>"
    text = f"""func.func @main(%x: {any_} {{jax.buffer_donor = true}}, %y: {any_}) -> {any_} {{
      return %y : {any_}
    }}"""
    main, y = compiled(text), START.reshape(2, 4)
    for shape in [(2, 4), (4, 2), (1, 4), (3, 4)]:
        x = np.zeros(shape, np.int32)
        assert_close([result := main(x, y)], [y])
        assert (result is x) == x.any() == (shape == y.shape)


def test_on_several_devices():
    pinned = "%other {stream.affinity = #hal.device.promise<@b>} :"
    text = UPDATE.replace("%other :", pinned).replace(
        "%at : (", "%at {stream.affinity = #hal.device.promise<@a>} : ("
    )
    cache = refc.asdevicearray(START)
    results = compiled(text)(cache, START + 9, 5)
    assert_close([x.to_host() for x in results], updated(START, START + 9, 5))
    assert results[1].memory.array is cache.memory.array


def test_jit_takes_donations_from_its_options_and_from_jax():
    import jax

    def step(at, caches, value):
        return {name: cache.at[at].set(value) for name, cache in caches.items()}

    for fast, is_donated in [
        (refc.jit(step, donate_argnums=1), True),
        (refc.jit(step, donate_argnames="caches"), True),
        (refc.jit(jax.jit(step, donate_argnums=1)), True),
        (refc.jit(lambda *xs: jax.jit(step, donate_argnums=1)(*xs)), False),
    ]:
        caches = {"keys": START.copy(), "values": START + 1}
        new = fast(2, caches, 7)
        assert new["values"].tolist() == [1, 2, 7, 4, 5, 6, 7, 8]
        assert [new[name] is caches[name] for name in caches] == [is_donated] * 2
        assert caches["keys"][2] == (7 if is_donated else 2)


def program(random):
    values, donor = ["%x", "%a", "%b"], "{jax.buffer_donor = true}"
    lines = [
        *(f"util.global mutable @g{n} = dense<[{n}, 1{n}, 2{n}]> : {V}" for n in range(3)),
        f"func.func @main(%x: {V}, %a: {V} {donor}, %b: {V} {donor}, %piece: tensor<1xi32>,",
        f"%n: {S}, %flag: tensor<i1>) -> ({V}, {V}, {V}) {{",
        f"%zero = arith.constant dense<0> : {S} %one = arith.constant dense<1> : {S}",
        *statements(random, values, count(), 0),
        f"return {', '.join(random.choice(values, 3))} : {V}, {V}, {V} }}",
    ]
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(4))
def test_random_programs(seed):
    """The interpreter lets a result overwrite its donor, as a driver does."""
    text = program(np.random.default_rng(seed))
    allocated = refc.compile_str(text, extra_args=["--compile-to=stream"]).decode()
    for n in range(3):
        arguments = [*np.arange(9, dtype=np.int32).reshape(3, 3), np.int32([100]), n, n == 1]
        found, expected = (run(x, *arguments, target="reference") for x in (allocated, text))
        assert_close(found, expected)
