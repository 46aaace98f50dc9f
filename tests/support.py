"""What tests share: making programs and arguments, running them, and comparing results."""

import numpy as np

import refc
from refc.codegen.machine import ANY_CPU
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import walk
from refc.dialects.core.verifier import verify
from refc.dialects.iree.globals import taken
from refc.dialects.upstream.func import entry_points
from refc.host.rng import RNG_COUNTER, RngCounter
from refc.lowering.pipeline import PASSES, PIPELINE, passes_for, run_passes
from refc.lowering.text import parse, to_text

_LAST_OF_PHASES = {step.phase: step for step in PIPELINE}.values()


def lowered(function, *arguments):
    """A JAX function's StableHLO, with 64-bit types kept."""
    import jax

    with jax.enable_x64():
        return jax.jit(function, keep_unused=True).lower(*arguments).as_text()


def exported(function, *shapes, dtype=np.float32):
    """The same, for symbolic shapes such as "batch, 3"."""
    import jax

    scope = jax.export.SymbolicScope()
    specs = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), dtype)
        for shape in shapes
    ]
    return jax.export.export(jax.jit(function, keep_unused=True))(*specs).mlir_module()


def on_xla(function, *arguments):
    import jax

    with jax.enable_x64():
        return [np.asarray(x) for x in jax.tree.leaves(jax.jit(function)(*arguments))]


def random_array(random, shape, dtype=np.float32):
    """Normal floats, small integers or fair booleans."""
    kind = np.dtype(dtype).kind
    if kind in "biu":
        return random.integers(-9 if kind == "i" else 0, 2 if kind == "b" else 10, shape, dtype)
    parts = random.standard_normal((2, *shape))
    return np.asarray(parts[0] + 1j * parts[1] if kind == "c" else parts[0]).astype(dtype)


def compiled(text, target="cpu", *flags):
    return refc.load(refc.compile_str(text, [target], extra_args=flags), seed=0).main


def run(text, *arguments, target="cpu"):
    """The results of `@main`, as a list."""
    return list(compiled(text, target).results(*arguments))


def after(text, last_pass, target=ANY_CPU, without=()):
    """The module once the pipeline has run through that pass."""
    module = parse(text)
    passes = [step for step in passes_for(target, module) if step.name not in without]
    list(run_passes(module, passes[: passes.index(PASSES[last_pass]) + 1]))
    return module


def op_names(root):
    return [op.name for op in walk(root)]


def dispatches_in(text):
    """How many, for the CPU."""
    return op_names(after(text, "deduplicate-executables")).count("flow.dispatch")


def interpret(module, *arguments):
    """It draws the numbers that `run` does."""
    [main] = [function for function in entry_points(module) if function.sym_name == "main"]
    count = np.array(RngCounter.seeded(0).first)
    counts = [count for variable in taken(main).values() if variable.sym_name == RNG_COUNTER]
    return Interpreter().run(main.body, [*arguments, *counts])


def assert_close(results, expected, tolerance=1e-5):
    """Integers match exactly, and floats within `tolerance` of the largest finite one."""
    assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in expected]
    for result, wanted in zip(results, expected, strict=True):
        if tolerance == 0 or wanted.dtype.kind in "biu":
            wide = np.float64 if wanted.dtype.kind == "V" else wanted.dtype
            np.testing.assert_array_equal(result.astype(wide), wanted.astype(wide))
            continue
        wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
        result, wanted = result.astype(wide), wanted.astype(wide)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * scale)


def assert_gives(text, arguments, expected, tolerance=1e-5):
    """On both targets."""
    for target in ("reference", "cpu"):
        assert_close(run(text, *arguments, target=target), expected, tolerance)


def assert_matches_xla(function, *arguments, tolerance=1e-5):
    assert_gives(lowered(function, *arguments), arguments, on_xla(function, *arguments), tolerance)


def assert_targets_agree(text, *arguments, tolerance=1e-5):
    assert_close(run(text, *arguments), run(text, *arguments, target="reference"), tolerance)


def assert_parses_back(module, syntaxes=("pretty", "generic")):
    """With its locations."""
    for syntax in syntaxes:
        again = parse(to_text(module, generic=syntax == "generic", locations=True))
        assert to_text(again) == to_text(module)
        assert [op.where for op in walk(again)] == [op.where for op in walk(module)]


def assert_passes_keep_meaning(text, *arguments, tolerance=1e-5):
    """After each pass the program verifies, parses back, has locations and gives the same."""
    module, expected = parse(text), run(text, *arguments, target="reference")
    assert_parses_back(module)
    before = to_text(module)
    for step in run_passes(module, passes_for(ANY_CPU, module)):
        if (now := to_text(module)).partition("\n")[2] == before.partition("\n")[2]:
            continue  # only the name of the last pass has changed
        before = now
        try:
            verify(module)
            # The generic syntax is the same code for every op, so it gets fewer turns.
            assert_parses_back(module, ["pretty"] + ["generic"] * (step in _LAST_OF_PHASES))
            assert all(op.where for op in walk(module))
            assert_close(interpret(module, *arguments), expected, tolerance)
        except (AssertionError, refc.Error) as error:
            error.add_note(f"after {step.name}")
            raise
