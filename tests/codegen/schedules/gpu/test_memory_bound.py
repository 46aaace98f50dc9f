"""The GPU's schedules for maps, rows, reductions, scatters and sorts, at awkward sizes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import refc
from refc.codegen.machine import Gpu
from refc.codegen.opencl import emitter
from refc.profiling import count
from tests.codegen.schedules.forcing import artifact_with, compiled_with
from tests.codegen.schedules.gpu.test_oclgrind import CALL_PROGRAMS, under_oclgrind
from tests.gpus import GPU_TARGETS, compiled_for
from tests.support import assert_close, compiled, exported, lowered, random_array, run

F32, F64, F16, BF16, I8, I32 = np.float32, np.float64, np.float16, jnp.bfloat16, np.int8, np.int32


def narrow_maps(x, y, flat):
    chosen = jnp.where(x > 0, x, x[:, ::-1])
    return chosen, x > 1, jnp.pad(y, 8), jnp.repeat(y, 2, 1), flat + flat


def transposes(x, y, z):
    return jnp.maximum(x.T, y), x[::-1].T > 0, z.transpose(0, 2, 1)


def norm(x, scale):
    total = x + scale
    centred = total.astype(F32) - (mean := total.astype(F32).mean(-1, keepdims=True))
    scaled = centred * lax.rsqrt((centred**2).mean(-1, keepdims=True))
    return total, scaled.astype(x.dtype), mean


def rows_out_of_order(x):
    e = jnp.exp(x - x.max(-1, keepdims=True))
    return e[..., ::-1] * e.max(-1, keepdims=True) + e


def rows_under_other_loops(x):
    """The nests number their loops differently, since some have dimensions of size 1."""
    return x[None] - x.max(-1)[None, :, None]


def softmax_and_its_running_total(x):
    return jnp.cumsum(jax.nn.softmax(x), -1)


def one_row(x):
    return jax.nn.softmax(x), x[::-1] - x.mean()


def totals(x, y):
    return x.sum(0), x.min(), (x > 2).any(0), y.sum(1, dtype=I8), y.max(0)


def thin_products(x, w, wt):
    return jnp.tanh(x @ w / 16), x @ wt.T / 16


def four_bits(x, packed, scales):
    nibbles = jnp.stack([(packed * 29) & 15, (packed * 29) >> 4], -1).reshape(len(packed), -1, 32)
    return x @ ((nibbles.astype(F32) - 8) * scales[..., None]).reshape(len(packed), -1).T


def blocks_down_columns(x, w, scales):
    return x @ (w.astype(F32).reshape(len(scales), 16, -1) * scales[:, None]).reshape(w.shape)


def scatters(where, updates):
    at, table = (where * 20).astype(I32), jnp.zeros((37, *updates.shape[1:]), updates.dtype)
    return table.at[at].add(updates, mode="drop"), table.at[at].set(updates, mode="drop")


def integer_scatters(where, updates):
    at, table = (where * 20).astype(I32), jnp.zeros((37, 3), updates.dtype)
    return table.at[at].add(updates), table.at[at].max(updates), table.at[at].min(updates)


def sorts(x, y):
    return jnp.argsort(jnp.round(x * 9)), *lax.sort((y > 0, y, -y), 0, num_keys=2)


def case(function, *specs, tolerance=1e-5, **choices):
    return function, specs, tolerance, choices


CASES = {
    "narrow maps": case(
        narrow_maps, ((9, 24), F16), ((5, 16), I8), ((1003,), BF16), tolerance=0, run_length=8
    ),
    "batches": case(lambda x: x * x[0], ((70, 77), F32), batch_size=4, workgroup_size=100),
    "transposes": case(transposes, ((36, 67), F32), ((67, 36), F32), ((2, 40, 72), F16)),
    "large squares": case(jnp.transpose, ((67, 132), F64), square_side=32),
    "squares of bytes": case(jnp.transpose, ((80, 144), I8), square_side=64),
    "held rows": case(norm, ((7, 1000), BF16), ((1000,), BF16), tolerance=1e-2, team_size=64),
    "short rows": case(norm, ((67, 5), F64), ((5,), F64)),
    "split rows": case(jax.nn.log_softmax, ((3, 2051), F32), team_size=16, pieces=4),
    "rows in shared memory": case(rows_out_of_order, ((5, 3, 100), F32)),
    "rows in scratch": case(rows_out_of_order, ((3, 104), F16), tolerance=1e-2),
    "rows in rounds": case(softmax_and_its_running_total, ((2, 6151), F32), pieces=4),
    "rows under other loops": case(rows_under_other_loops, ((9, 40), F32)),
    "one row": case(one_row, ((577,), F32)),
    "totals": case(totals, ((1031, 12), F64), ((70, 72), I8), batch_size=1, pieces=2),
    "one column for all": case(
        lambda x: (x[:, :1] * jnp.arange(5.0, dtype=F32)).max(0), ((70, 3), F32)
    ),
    "one vector": case(thin_products, ((1, 260), F32), ((260, 68), F32), ((67, 260), F32)),
    "three vectors": case(
        thin_products,
        *(((3, 264), BF16), ((264, 40), BF16), ((36, 264), BF16)),
        tolerance=1e-2,
        bundled_rows=2,
        team_size=8,
        pieces=2,
    ),
    "four bits": case(
        four_bits, ((2, 96), F32), ((12, 48), np.uint8), ((12, 3), F32), run_length=32
    ),
    "blocks": case(
        blocks_down_columns, ((80,), F32), ((80, 48), I8), ((5, 48), F32), run_length=16
    ),
    "scatters of rows": case(scatters, ((301,), F32), ((301, 264), F32), tolerance=0, run_length=4),
    "scatters in rounds": case(
        scatters, ((1501,), F32), ((1501,), F32), tolerance=0, workgroup_size=32, block_size=64
    ),
    "atomics": case(integer_scatters, ((301,), F32), ((301, 3), I32), atomics=1),
    "sorts in rounds": case(sorts, ((2, 1031), F32), ((70, 3), F16), tolerance=0, block_size=32),
}


def prepared(name):
    function, specs, tolerance, choices = CASES[name]
    random = np.random.default_rng(0)
    arguments = [random_array(random, *spec) for spec in specs]
    text = lowered(function, *arguments)
    return text, arguments, run(text, *arguments, target="reference"), tolerance, choices


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_each_schedule(name, target):
    text, arguments, expected, tolerance, choices = prepared(name)
    assert_close(compiled_with(target, text, **choices).results(*arguments), expected, tolerance)


@pytest.mark.parametrize(("length", "threads"), [(16392, 512), (51203, 1024)])
def test_rows_for_the_largest_workgroups(length, threads):
    x = random_array(np.random.default_rng(0), (64, length), F32)
    text = lowered(jax.nn.log_softmax, x)
    assert_close(compiled_with("cuda", text, team_size=threads).results(x), run(text, x))


def test_oclgrind_finds_no_race_and_no_stray_access():
    cases = list(map(prepared, CASES))
    calls = [(artifact_with("opencl", x, **choices), given) for x, given, _, _, choices in cases]
    results, report = under_oclgrind(CALL_PROGRAMS, calls)
    assert report == ""
    for result, (_, _, expected, tolerance, _) in zip(results, cases, strict=True):
        assert_close(result, expected, tolerance)


@pytest.mark.parametrize(
    "name",
    ["transposes", "rows in scratch", "totals", "three vectors", "atomics", "sorts in rounds"],
)
def test_a_target_of_one_thread_and_no_features(name, monkeypatch):
    monkeypatch.setattr(emitter, "GPU", Gpu(threads=1, shared_bytes=32 << 10))
    text, arguments, expected, tolerance, _ = prepared(name)
    assert_close(compiled_with("opencl", text).results(*arguments), expected, tolerance)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_dynamic_sizes(target):
    def function(x):
        return x * x, x + x[:1], x.T, jax.nn.softmax(x), x.sum(0), x.argmax(1), jnp.sort(x)

    text, random = exported(function, "m, n"), np.random.default_rng(1)
    native, reference = compiled_with(target, text), compiled(text, "reference")
    for shape in [(1, 1), (70, 3), (33, 67), (2, 2051)]:
        x = random_array(random, shape)
        assert_close(native.results(x), reference.results(x))


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_dynamic_batch_may_be_empty(target):
    t, row = "tensor<?x40xf32>", "tensor<?xf32>"
    text = f"""func.func @main(%x: {t}) -> ({row}, tensor<40x?xf32>) {{
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %sums = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
        : ({t}, tensor<f32>) -> {row}
      %turned = stablehlo.transpose %x, dims = [1, 0] : ({t}) -> tensor<40x?xf32>
      return %sums, %turned : {row}, tensor<40x?xf32> }}"""
    main = compiled_with(target, text)
    for x in (np.ones((0, 40), F32), np.ones((3, 40), F32)):
        assert_close(main.results(x), [x.sum(1), x.T])


@pytest.mark.parametrize("dtype", [I8, np.uint8, jnp.int4, jnp.uint4, jnp.int2])
def test_every_narrow_weight_decodes_exactly(dtype):
    def products(x, w):
        wide = w.astype(F32)
        fields = [w >> 1, w & 1, w.astype(np.uint8), w.astype(np.int16) >> 3, w.astype(np.uint16)]
        return [x @ y.T for y in (wide, wide - 3, wide - 0.5, *(y.astype(F32) for y in fields))]

    # Each code comes at each place in a word, and each row has only one that counts.
    codes = (np.arange(256)[:, None] + np.zeros(64, int)).astype(np.uint8)
    w = (codes & 2 ** jnp.iinfo(dtype).bits - 1).view(dtype)
    x = np.zeros((4, 64), F32)
    x[range(4), [8, 17, 26, 35]] = 1
    text = lowered(products, x, w)
    assert_close(compiled_with("cuda", text).results(x, w), run(text, x, w, target="reference"), 0)


def test_a_row_too_long_to_sort_is_refused():
    text = lowered(jnp.sort, jax.ShapeDtypeStruct(((1 << 30) + 1,), I8))
    with pytest.raises(refc.CompileError, match=r":\d+:\d+.*1073741825 elements of a sort"):
        refc.compile_str(text, ["cuda"])


def counted(function, *specs):
    text = lowered(function, *(jax.ShapeDtypeStruct(*spec) for spec in specs))
    [dispatch] = count(refc.compile_str(text, ["cuda"])).dispatches
    return dispatch.counters


@pytest.mark.parametrize("dtype", [F32, F16, F64])
@pytest.mark.parametrize("function", [jnp.transpose, jax.nn.softmax])
def test_whole_sectors_and_no_bank_conflict(function, dtype):
    counters = counted(function, ((1024, 1024), dtype))
    assert (counters.load_efficiency, counters.store_efficiency) == (1, 1)
    assert counters.bank_conflicts == 0


@pytest.mark.parametrize(
    ("function", "specs", "loads"),
    [
        (jax.nn.softmax, [((1024, 4096), F16)], 2),
        (lambda x, y: x + y, [((1 << 18,), I8)] * 2, 2),
        (lambda x, w: x @ w.T, [((4, 1024), BF16), ((512, 1024), BF16)], 1 + 4),
    ],
)
def test_each_element_is_loaded_once_and_16_bytes_at_a_time(function, specs, loads, tmp_path):
    text = lowered(function, *(jax.ShapeDtypeStruct(*spec) for spec in specs))
    refc.compile_str(text, ["cuda"], extra_args=[f"--dump-kernels={tmp_path}"])
    [source] = (path.read_text() for path in tmp_path.rglob("*.cu"))
    assert source.count("reinterpret_cast<const ui32x4*>") == loads
    assert "source[" not in source and "source_1[" not in source


@pytest.mark.parametrize("target", ["opencl", "opencl-spirv"])
def test_a_loop_within_turns_that_the_threads_do_not_divide(target):
    """PoCL takes the inner loop for one that all threads run, if the first turn is certain."""

    def spread(x, scale):
        return (x + x) @ jnp.broadcast_to(scale, (2, 33))

    arguments = random_array(np.random.default_rng(0), (2, 1, 2), F64), np.array(1.5)
    text = lowered(spread, *arguments)
    results = compiled_for(target, text).results(*arguments)
    assert_close(results, run(text, *arguments, target="reference"))
