import numpy as np
import scipy.stats

from tests.lowering.linalg.programs import (
    assert_lowering_gives,
    assert_one_artifact_gives,
    on_xla_text,
    program,
)
from tests.support import (
    assert_close,
    assert_gives,
    assert_passes_keep_meaning,
    run,
)

KINDS = [("THREE_FRY", 2), ("PHILOX", 2), ("PHILOX", 3), ("DEFAULT", 2), ("DEFAULT", 3)]
WIDTHS = [np.uint8, np.uint16, np.uint32, np.uint64]


def generator(algorithm):
    return f"stablehlo.rng_bit_generator $, algorithm = {algorithm}"


def with_xla_results(choices):
    """The counters start just short of a carry."""
    random, cases = np.random.default_rng(0), []
    for (algorithm, size), shape, dtype in choices:
        state = random.integers(0, 2**64, size, np.uint64)
        state[1] = 2**64 - 2
        cases.append((generator(algorithm), [state], [state, np.zeros(shape, dtype)]))
    text, arguments, _ = program(cases)
    return text, arguments, on_xla_text(text, *arguments)


def test_every_algorithm_state_and_width_gives_the_bits_of_xla():
    choices = [(kind, (3, 3), dtype) for kind in KINDS[:2] for dtype in WIDTHS]
    choices += [(kind, (5,), np.uint32) for kind in KINDS[2:]]
    assert_lowering_gives(*with_xla_results(choices))


def test_kernels_give_the_bits_of_xla():
    text, arguments, expected = with_xla_results([(KINDS[2], (5, 7), np.uint64)])
    assert_gives(text, arguments, expected)
    assert_passes_keep_meaning(text, *arguments)


def test_threefry_lays_out_every_shape_as_xla_does():
    shapes = [(3, 4, 2), (3, 5, 5), (1, 1, 1), (5, 0, 3), (7, 3, 1), (1, 37, 6)]
    choices = [(KINDS[0], shape, np.uint32) for shape in [*shapes, ()]]
    text, states, expected = with_xla_results(choices)
    assert_close(run(text, *states, target="reference"), expected)
    text = """
    func.func @main(%s: tensor<2xui64>, %n: tensor<3xi64>) -> (tensor<2xui64>, tensor<?x?x?xui32>) {
      %0:2 = stablehlo.custom_call @stablehlo.dynamic_rng_bit_generator(%s, %n)
        {rng_algorithm = #stablehlo<rng_algorithm THREE_FRY>}
        : (tensor<2xui64>, tensor<3xi64>) -> (tensor<2xui64>, tensor<?x?x?xui32>)
      return %0#0, %0#1 : tensor<2xui64>, tensor<?x?x?xui32>
    }"""
    assert_one_artifact_gives(
        *((text, [states[n], np.array(s)], expected[2 * n :][:2]) for n, s in enumerate(shapes))
    )


def test_other_types_and_a_state_of_dynamic_size_give_the_same_bits():
    text = """
    func.func @main(%s: tensor<?xi64>) -> (tensor<?xi64>, tensor<9xf32>) {
      %0:2 = stablehlo.rng_bit_generator %s, algorithm = PHILOX
        : (tensor<?xi64>) -> (tensor<?xi64>, tensor<9xf32>)
      return %0#0, %0#1 : tensor<?xi64>, tensor<9xf32>
    }"""
    for kind in KINDS[1:3]:
        _, [state], [following, bits] = with_xla_results([(kind, (9,), np.uint32)])
        expected = [following.view(np.int64), bits.view(np.float32)]
        assert_lowering_gives(text, [state.view(np.int64)], expected, tolerance=0)


def test_a_state_of_four_words_has_the_counter_high_half_first():
    _, [state], [following, bits] = with_xla_results([(KINDS[0], (9,), np.uint32)])
    before, after = (words.view(np.int32)[[0, 1, 3, 2]] for words in (state, following))
    assert_lowering_gives(*program([(generator("THREE_FRY"), [before], [after, bits])]))


def draws(distribution, a, b, agrees=assert_lowering_gives):
    """Four rows: of two ops, and of two iterations of a loop."""
    [element] = {"f32" if isinstance(x, float) else "i32" for x in (a, b)}
    row = f"tensor<?x{element}>"
    draw = f"""stablehlo.rng %a, %b, %shape, distribution = {distribution}
      : (tensor<{element}>, tensor<{element}>, tensor<1xi64>) -> {row}"""
    text = f"""
    func.func @main(%shape: tensor<1xi64>) -> ({row}, {row}, {row}, {row}) {{
      %a = stablehlo.constant dense<{a}> : tensor<{element}>
      %b = stablehlo.constant dense<{b}> : tensor<{element}>
      %true = stablehlo.constant dense<true> : tensor<i1>
      %false = stablehlo.constant dense<false> : tensor<i1>
      %0 = {draw}
      %1 = {draw}
      %2:4 = stablehlo.while(%now = %true, %next = %true, %older = %0, %newer = %0)
        : tensor<i1>, tensor<i1>, {row}, {row}
      cond {{ stablehlo.return %now : tensor<i1> }}
      do {{
        %3 = {draw}
        stablehlo.return %next, %false, %newer, %3 : tensor<i1>, tensor<i1>, {row}, {row}
      }}
      return %0, %1, %2#2, %2#3 : {row}, {row}, {row}, {row}
    }}"""
    results = run(text, np.array([5000]), target="reference")
    agrees(text, [np.array([5000])], results)
    assert np.abs(np.corrcoef(results) - np.eye(4)).max() < 0.05
    return np.concatenate(results)


def test_uniform_floats():
    x = draws("UNIFORM", -1.0, 3.0)
    assert x.min() >= -1 and x.max() < 3
    assert scipy.stats.kstest(x, "uniform", (-1, 4)).pvalue > 0.01


def test_uniform_integers():
    values, counts = np.unique(draws("UNIFORM", -2, 5), return_counts=True)
    assert values.tolist() == list(range(-2, 5))
    assert scipy.stats.chisquare(counts).pvalue > 0.01


def test_normal():
    assert scipy.stats.kstest(draws("NORMAL", 1.0, 2.0, assert_gives), "norm", (1, 2)).pvalue > 0.01
