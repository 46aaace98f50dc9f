"""Runs programs with dynamic shapes at two sizes, and compares each result with XLA's.

    python benchmarks/dynamic_against_xla.py FOLDER --target cpu --sample 20

The leading `tensor<i64>` arguments of `@main` are its dimension variables, as in StableHLO's
`testdata/dynamic`. refc compiles each program once. XLA gets it with its shapes refined, once for
each size.
"""

import argparse
import random
import re
import sys
from collections import Counter
from itertools import takewhile
from pathlib import Path

import jax
import numpy as np
from jax._src import compiler, xla_bridge
from jax._src.interpreters import mlir
from jaxlib import xla_client
from jaxlib.mlir import ir

import refc
from refc.dialects.core.types import I64, tensor_type
from refc.dialects.upstream.func import entry_points
from refc.elements import kind_of
from refc.lowering.text import parse

SIZES = (3, 8)
# A file does not say how its sizes follow from its variables, so these scales and offsets are
# tried.
RELATIONS = ((1, 0), (2, 0), (3, 0), (4, 0), (1, 1), (2, 1))
# These are shares of a result's largest finite magnitude, keyed by the bytes in a float.
TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-10}


def make_arguments(types, size, relation):
    """The variables are `size`, `size + 1` and so on. An argument's nth `?` follows the nth."""
    generator, (scale, offset) = np.random.default_rng(size), relation
    count = len(list(takewhile(tensor_type((), I64).__eq__, types)))
    arguments = [np.array(size + n, np.int64) for n in range(count)]
    for type in types[count:]:
        variables = (size + min(n, max(count - 1, 0)) for n in range(type.rank))
        shape = [scale * next(variables) + offset if n is None else n for n in type.shape]
        if type.element.kind in "biu":
            values = generator.integers(0, 2 if type.element.kind == "b" else 6, shape)
        else:
            real, imaginary = generator.standard_normal((2, *shape))
            values = real + 1j * imaginary if type.element.is_complex else real
        arguments.append(np.asarray(values).astype(type.element.dtype))
    return arguments, count


def refined(text, main, arguments, variable_count):
    """Returns the module with a `@main` that calls the old one at these static sizes."""
    parameters, lines = [], []
    for n, (type, x) in enumerate(zip(main.inputs, arguments, strict=True)):
        static = tensor_type(x.shape, type.element)
        if n < variable_count:
            lines.append(f"%x{n} = stablehlo.constant dense<{x}> : {static}")
        else:
            parameters.append(f"%arg{n}: {static}")
            lines.append(f"%x{n} = stablehlo.convert %arg{n} : ({static}) -> {type}")
    operands = ", ".join(f"%x{n}" for n in range(len(arguments)))
    results = ", ".join(f"%y{n}" for n in range(len(main.outputs)))
    inputs, outputs = (", ".join(map(str, types)) for types in (main.inputs, main.outputs))
    caller = f"""func.func public @main({", ".join(parameters)}) -> ({outputs}) {{
        {" ".join(lines)}
        {results} = func.call @polymorphic({operands}) : ({inputs}) -> ({outputs})
        return {results} : {outputs}
    }}
    func.func private @polymorphic("""
    module = ir.Module.parse(re.sub(r"func\.func (public )?@main\(", caller, text, count=1))
    return mlir.refine_polymorphic_shapes(module)


def on_xla(text, main, arguments, variable_count):
    backend = xla_bridge.get_backend("cpu")
    devices = xla_client.DeviceList(tuple(backend.devices()[:1]))
    # With default options, `minimum` drops NaN.
    options = compiler.get_compile_options(1, 1, backend=backend)
    with mlir.make_ir_context():
        module = refined(text, main, arguments, variable_count)
        executable = backend.compile_and_load(module, devices, options)
    results = executable.execute([jax.device_put(x) for x in arguments[variable_count:]])
    return [np.asarray(result) for result in results]


def reference_case(text, main, size):
    """Returns arguments that XLA accepts, with its results, or None if there are none."""
    for relation in RELATIONS:
        arguments, variable_count = make_arguments(main.inputs, size, relation)
        try:
            return arguments, on_xla(text, main, arguments, variable_count)
        except (ValueError, RuntimeError, ir.MLIRError):
            continue
    return None


def agree(result, expected):
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        return False
    if kind_of(expected.dtype) in "biu":
        return np.array_equal(result, expected)
    tolerance = TOLERANCES[expected.real.dtype.itemsize]
    result, expected = result.astype(np.complex128), expected.astype(np.complex128)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(result, expected, rtol=0, atol=tolerance * scale, equal_nan=True)


def compare(path, target):
    """Returns the outcome for one file, and what went wrong."""
    text = path.read_text()
    try:
        function = refc.load(refc.compile_str(text, [target])).main
    except refc.Error as error:
        return "do not compile", str(error)
    [main] = [function for function in entry_points(parse(text)) if function.sym_name == "main"]
    for size in SIZES:
        if (case := reference_case(text, main, size)) is None:
            return "have no result from XLA", f"at size {size}"
        arguments, expected = case
        try:
            results = function.results(*arguments)
        except refc.Error as error:
            return "differ", str(error)
        if not all(agree(*pair) for pair in zip(results, expected, strict=True)):
            return "differ", f"at size {size}"
    return "agree", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="a folder of .mlir files")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--sample", type=int, metavar="N", help="take N files, always the same")
    options = parser.parse_args()
    paths = sorted(options.folder.glob("*.mlir"))
    if not paths:
        parser.error(f"{options.folder} has no .mlir files")
    if options.sample is not None:
        paths = sorted(random.Random(0).sample(paths, min(options.sample, len(paths))))
    jax.config.update("jax_enable_x64", True)
    counts = Counter({"agree": 0, "differ": 0, "do not compile": 0, "have no result from XLA": 0})
    for path in paths:
        outcome, detail = compare(path, options.target)
        counts[outcome] += 1
        if outcome != "agree":
            print(f"{path.name}: {outcome}: {detail}", flush=True)
    print(f"Of {len(paths)} programs:", ", ".join(f"{n} {what}" for what, n in counts.items()))
    return 1 if counts["differ"] or counts["do not compile"] else 0


if __name__ == "__main__":
    sys.exit(main())
