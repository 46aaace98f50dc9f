"""The parts that the GPU's schedules share keep their promises, on random sizes."""

import random
from itertools import product

import pytest

from refc.codegen.schedules.body import Element
from refc.codegen.schedules.gpu.access.distribution import even_unroll
from refc.codegen.schedules.gpu.access.vectorization import as_vectors
from refc.codegen.schedules.gpu.contraction.layouts import Layout, SwizzledLayout
from refc.dialects.core.types import ELEMENTS
from refc.dialects.scalar.expression import TRUE, constant, loop, terms_of


@pytest.mark.parametrize("seed", range(20))
def test_vectors_cover_each_element_once_and_are_aligned(seed):
    rng = random.Random(seed)
    type, factor = ELEMENTS[rng.choice(["i8", "f16", "f32", "f64"])], rng.choice([1, 2, 12, 16, 64])
    base, offsets = loop(0, constant(100)) * factor, sorted(rng.sample(range(-8, 40), 44))
    vectors = as_vectors(Element(type, (base + n, TRUE), None) for n in offsets)
    found = [[terms_of(element.address)[1] for element in vector] for vector in vectors]
    assert [n for vector in found for n in vector] == offsets
    for vector in found:
        width = len(vector)
        assert vector == list(range(vector[0], vector[0] + width))
        assert vector[0] % width == factor % width == 0 and width * type.bytes <= 16
    assert factor == 1 or len(vectors) < len(offsets)


@pytest.mark.parametrize("kind", [Layout, SwizzledLayout])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("element", ["i8", "f16", "f32"])
def test_a_tile_gives_each_element_a_slot_of_its_own(kind, axis, element):
    layout = kind(ELEMENTS[element], (16, 32), axis)
    index = list(product(*map(range, layout.extents)))
    slots = {layout.slot(constant(across), constant(k)).known for across, k in index}
    assert len(slots) == len(index) and 0 <= min(slots) <= max(slots) < layout.count


def test_an_unrolled_loop_wastes_less_than_an_iteration_for_each_trip():
    for iterations, most in product(range(1, 70), range(1, 17)):
        unroll = even_unroll(iterations, most)
        trips = -(-iterations // unroll)
        assert 1 <= unroll <= most and trips * unroll - iterations < trips
