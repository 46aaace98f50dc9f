import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from refc.dialects import stream
from refc.dialects.core.op import walk
from refc.dialects.upstream import scf
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.func import functions
from tests.support import after, assert_close, compiled, lowered, on_xla

X = np.random.default_rng(0).integers(-9, 10, (40000, 4), np.int32)


def from_the_row_before(i, x):
    return x.at[i].set(2 * x[i - 1] + x[i])


def swap(i, x):
    return x.at[i].set(x[i + 7]).at[i + 7].set(x[i])


def read_afterwards(i, x):
    y = x.at[i].add(1)
    return y.at[0].add(x[i] * y[i])


def sum_afterwards(i, x):
    return x.at[i].add(1).at[0, 0].add(x[i].sum(dtype=np.int32))


def through_a_view(i, x):
    flat = x.reshape(-1)
    return flat.at[i].set(flat[i - 1] + x[i, 2]).reshape(x.shape)


def through_a_copy(i, x):
    return x.T.T.at[i].add(x[i - 1]).T.T


def in_an_inner_loop(i, x):
    return lax.fori_loop(0, 2, lambda j, y: y.at[i, j].add(y[i - 1, j]), x).at[1].add(x[i])


def in_a_branch(i, x):
    return lax.cond(x[i, 0] > 0, lambda: x.at[i].set(x[i - 1]), lambda: x)


def in_both_branches(i, x):
    return lax.cond(x[i, 0] > 0, lambda: swap(i, x), lambda: x.at[i].add(1)).at[0].add(x[i])


def by_sparse_sums(i, x):
    zeros, rows = jnp.zeros_like(x), jnp.stack([i, i + 1, i])
    return zeros.at[rows].add(x[rows]) + (x + (zeros.at[i].set(x[i - 1]) + zeros.at[i, 1].set(3)))


def by_selects(i, x):
    y = jnp.where(x[i, 0] > 0, x.at[i].set(x[i - 1]).at[i, 0].add(1), x)
    return jnp.where(x[0] > 0, y, y.at[i + 1].set(i))


STEPS = [
    by_selects,
    by_sparse_sums,
    from_the_row_before,
    swap,
    read_afterwards,
    sum_afterwards,
    through_a_view,
]
STEPS += [through_a_copy, in_an_inner_loop, in_a_branch, in_both_branches]


def repeated(step):
    return lambda x: lax.fori_loop(1, 30, step, x)


@pytest.mark.parametrize("step", [through_a_view, swap, in_an_inner_loop, in_both_branches])
def test_the_sequences_in_a_loop_of_the_host_update_in_place(step, tmp_path):
    function = repeated(lambda i, x: step(x.max() % 5 + i, x))
    text = lowered(function, X)
    assert_no_step_copies(after(text, "allocate"))
    main = compiled(text, "cpu", f"--dump-kernels={tmp_path}")
    assert not any(map(loops_over_everything, tmp_path.glob("sequence*")))
    assert_close(main.results(X), on_xla(function, X))


def loops_over_everything(kernel):
    return f"range(0, {X.size}," in kernel.read_text()


def whole_tensors_written(op):
    """Counts the writes of all of `X`, by a copy or by a dispatch that does not update."""
    if isinstance(op, stream.CmdCopy):
        return expression_of(op.size).known == X.nbytes
    if isinstance(op, stream.CmdDispatch) and not op.updates:
        return any(type.count == X.size for type in op.function.outputs)
    return False


def assert_no_step_copies(module):
    [main] = functions(module)
    [loop] = [op for op in main.body.ops if isinstance(op, scf.While)]
    assert not any(map(whole_tensors_written, walk(loop)))
    assert not any(isinstance(type, stream.ResourceType) for type in loop.result_types)


@pytest.mark.parametrize("step", STEPS)
def test_no_step_of_the_host_copies_the_array(step):
    text = lowered(repeated(step), X)
    assert_no_step_copies(after(text, "allocate", without=["fuse-loops"]))
    assert_close(
        compiled(text, "cpu", "--disable=fuse-loops").results(X), on_xla(repeated(step), X)
    )


@pytest.mark.parametrize("step", STEPS)
def test_a_fused_loop_needs_no_room_for_a_copy(step, tmp_path):
    text = lowered(repeated(step), X)
    main = compiled(text, "cpu", f"--dump-kernels={tmp_path}")
    [kernel] = tmp_path.iterdir()
    assert kernel.name.startswith("sequence") and not loops_over_everything(kernel)
    assert_close(main.results(X), on_xla(repeated(step), X))
