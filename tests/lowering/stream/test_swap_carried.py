"""Loops whose steps write two storages by turns."""

import numpy as np
import pytest

from refc.dialects import stream
from refc.dialects.core.op import walk
from refc.dialects.upstream import scf
from refc.lowering.stream import swap_carried
from tests.gpus import compiled_for
from tests.lowering.stream import test_reuse_donated
from tests.support import (
    after,
    assert_close,
    assert_passes_keep_meaning,
    compiled,
    lowered,
    on_xla,
)

X = np.arange(300, dtype=np.int32)


def nested(x, y, steps):
    from jax import lax

    def outer(_, pair):
        u, v = pair
        return lax.fori_loop(0, steps, lambda _, w: w[::-1] + v, u), v[::-1] - u

    u, v = lax.fori_loop(0, steps, outer, (x, y))
    return u, v + 1


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_any_number_of_steps(target):
    text = lowered(nested, X, X, np.int32(0))
    main = compiled(text) if target == "cpu" else compiled_for(target, text)
    for steps in np.int32([3, 0, 1, 2]):
        assert_close(main(X, X * X, steps), on_xla(nested, X, X * X, steps))


def test_a_step_copies_nothing_large():
    def mirrored(x):
        from jax import lax

        return lax.fori_loop(0, 3, lambda _, u: u[::-1] + u * 2, x)

    text = lowered(mirrored, X)
    [loop] = (op for op in walk(after(text, "allocate")) if isinstance(op, scf.While))
    sizes = [op.size.owner.value.value for op in walk(loop) if isinstance(op, stream.CmdCopy)]
    assert max(sizes, default=0) <= 8
    assert_passes_keep_meaning(text, X)


@pytest.mark.parametrize("seed", range(10, 13))
def test_random_programs(seed, monkeypatch):
    monkeypatch.setattr(swap_carried, "FEWEST_BYTES", 0)
    test_reuse_donated.test_random_programs(seed)
