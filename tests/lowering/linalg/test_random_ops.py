"""Ops with many forms: the reference against XLA, and the lowerings against the reference."""

import numpy as np
import pytest

from tests.lowering.linalg import random_ops
from tests.lowering.linalg.programs import assert_lowering_gives, on_xla_text, program
from tests.support import assert_close, assert_targets_agree, run

LIKE_XLA = ["pad", "dot_general", "reduce_window", "convolution", "gather", "scatter"]
NAMES = [*LIKE_XLA, "ordered_scatter"]


def cases(name, count):
    return [getattr(random_ops, name)(np.random.default_rng(seed)) for seed in range(count)]


@pytest.mark.parametrize("name", LIKE_XLA)
def test_the_reference_agrees_with_xla(name):
    text, arguments, _ = program(cases(name, 10))
    assert_close(run(text, *arguments, target="reference"), on_xla_text(text, *arguments), 0)


@pytest.mark.parametrize("name", NAMES)
def test_lowerings_agree_with_the_reference(name):
    for dynamic in False, True:
        text, arguments, _ = program(cases(name, 6), dynamic)
        assert_lowering_gives(text, arguments, run(text, *arguments, target="reference"), 0)


def test_kernels_agree_with_the_reference():
    text, arguments, _ = program([cases(name, 2)[1] for name in NAMES])
    assert_targets_agree(text, *arguments, tolerance=0)
