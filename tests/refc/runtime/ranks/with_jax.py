"""Pickles programs for several devices, with XLA's results, to the file that is its argument.

It is a process of its own, since JAX fixes its number of devices as it starts.
"""

import pickle
import sys
from pathlib import Path

import jax
import numpy as np
from jax import P, lax

import refc

X = np.random.default_rng(0).standard_normal((8, 8), np.float32)


def mesh_of(shape, names):
    return jax.sharding.Mesh(np.reshape(jax.devices()[: np.prod(shape)], shape), names)


def on_a_line(count):
    def body(x):
        return (
            lax.psum(x, "i"),
            lax.all_gather(x, "i", axis=1, tiled=True),
            lax.psum_scatter(x, "i", scatter_dimension=1, tiled=True),
            lax.all_to_all(x, "i", 1, 0, tiled=True),
            lax.ppermute(x, "i", [(n, n + 1) for n in range(count - 1)]) + lax.axis_index("i"),
        )

    specs = (P(), *[P("i")] * 4)
    return jax.shard_map(body, mesh=mesh_of([count], ["i"]), in_specs=P("i"), out_specs=specs)


def on_a_square():
    def body(x):
        return lax.fori_loop(0, 3, lambda _, y: x + lax.pmax(y, "a"), x)

    mesh = mesh_of([2, 2], ["a", "b"])
    return jax.shard_map(body, mesh=mesh, in_specs=P("b", "a"), out_specs=P(None, ("b", "a")))


def nested():
    inner = jax.shard_map(
        lambda x: lax.psum(x, "b"), in_specs=P(None, "b"), out_specs=P(), axis_names={"b"}
    )
    return jax.shard_map(
        lambda x: inner(x) + lax.axis_index("a"),
        mesh=mesh_of([2, 2], ["a", "b"]),
        in_specs=P("a"),
        out_specs=P("a"),
        axis_names={"a"},
    )


def pmapped():
    mapped = jax.pmap(lambda x: x - lax.pmean(x, "i"), "i")
    return lambda x: mapped(x.reshape(4, 16))


def main():
    jax.config.update("jax_num_cpu_devices", 4)
    functions = {
        "two": on_a_line(2),
        "four": on_a_line(4),
        "square": on_a_square(),
        "nested": nested(),
        "pmap": pmapped(),
    }
    cases = {}
    for name, function in functions.items():
        cases[name] = {
            "argument": X,
            "results": [np.asarray(x) for x in jax.tree.leaves(jax.jit(function)(X))],
            "shardy": jax.jit(function).lower(X).as_text(),
        }
    for name in ("square", "nested"):
        exported = jax.export.export(jax.jit(functions[name]))(X)
        cases[name]["bytecode"] = exported.mlir_module_serialized
    for name in ("square", "pmap"):
        cases[name]["through refc.jit"] = [refc.jit(functions[name], target="reference")(X)]
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2 * n, 8"), np.float32)
    cases["two"]["symbolic"] = jax.export.export(jax.jit(functions["two"]))(rows).mlir_module()
    jax.config.update("jax_use_shardy_partitioner", False)
    for name in ("square", "nested", "pmap"):
        cases[name]["older"] = jax.jit(functions[name]).lower(X).as_text()
    Path(sys.argv[1]).write_bytes(pickle.dumps(cases))


if __name__ == "__main__":
    main()
