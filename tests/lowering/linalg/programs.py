"""Programs of many small ops, for ops that JAX does not emit."""

import numpy as np

from refc.elements import DTYPES
from tests.support import after, assert_close, compiled, interpret, run


def on_xla_text(text, *arguments):
    """The results of `@main` on XLA's CPU backend, with JAX's own compile options."""
    import jax
    from jax.extend import backend

    client = backend.get_backend("cpu")
    options = backend.get_compile_options(num_replicas=1, num_partitions=1)
    with jax.enable_x64():
        executable = client.compile_and_load(text, client.devices()[:1], options)
        return list(map(np.asarray, executable.execute(list(map(jax.device_put, arguments)))))


def assert_lowering_gives(text, arguments, expected, tolerance=1e-5):
    """On the reference, and once lowered to nests. It compiles no kernel."""
    assert_close(run(text, *arguments, target="reference"), expected, tolerance)
    assert_close(interpret(after(text, "convert-to-linalg"), *arguments), expected, tolerance)


def assert_one_artifact_gives(*programs):
    """On both targets, for programs that differ only in their arguments."""
    [text] = {text for text, _, _ in programs}
    for target in "reference", "cpu":
        main = compiled(text, target)
        for _, arguments, expected in programs:
            assert_close(list(main.results(*arguments)), expected)


def spelled(array, dynamic=False):
    """The type of an array. `dynamic` hides all its sizes."""
    element = next(name for name, dtype in DTYPES.items() if dtype == array.dtype)
    return "tensor<" + "".join("?x" if dynamic else f"{n}x" for n in array.shape) + f"{element}>"


def program(cases, dynamic=False):
    """Each case is an op's text with `$` for its operands, its arguments, and its results.

    Gives the text of a `@main` that runs them all, its arguments, and its results.
    """
    parameters, lines, names, arguments, expected = [], [], [], [], []
    for op, inputs, outputs in cases:
        inputs, outputs = list(map(np.asarray, inputs)), list(map(np.asarray, outputs))
        operands = [f"%a{len(arguments) + n}" for n in range(len(inputs))]
        results = [f"%r{len(expected) + n}" for n in range(len(outputs))]
        takes, gives = ([spelled(x, dynamic) for x in xs] for xs in (inputs, outputs))
        signature = f"({', '.join(takes)}) -> ({', '.join(gives)})"
        lines.append(f"{', '.join(results)} = {op.replace('$', ', '.join(operands))} : {signature}")
        parameters += map("{}: {}".format, operands, takes)
        names += results
        arguments += inputs
        expected += outputs
    types = ", ".join(spelled(x, dynamic) for x in expected)
    head = f"func.func @main({', '.join(parameters)}) -> ({types}) {{"
    return (
        "\n".join([head, *lines, f"return {', '.join(names)} : {types}", "}"]),
        arguments,
        expected,
    )
