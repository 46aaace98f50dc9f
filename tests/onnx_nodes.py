"""Models of one ONNX node, whose sizes change from call to call, checked against ONNX Runtime."""

import zlib
from typing import Any, NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from tests.with_onnx import compiled, expected_of

SIZES = (2, 7), (3, 10), (1, 4)  # These are the batch and the length of each call.


class Fixed(NamedTuple):
    """Marks an input as an initializer."""

    elements: np.ndarray


def _generator(*shape):
    return np.random.default_rng(zlib.crc32(repr(shape).encode()))


def f(*shape, seed=0, dtype=np.float32):
    return _generator(*shape, seed).standard_normal(shape).astype(dtype)


def i(low, high, *shape, seed=0, dtype=np.int64):
    return _generator(*shape, seed).integers(low, high, shape).astype(dtype)


def u8(*shape, seed=0):
    return i(0, 256, *shape, seed=seed, dtype=np.uint8)


def s8(*shape, seed=0):
    """Stays below 64, since ONNX Runtime saturates sums of two products on some processors."""
    return i(-63, 64, *shape, seed=seed, dtype=np.int8)


def w(*shape, seed=1):
    return Fixed(f(*shape, seed=seed) / 2)


def c(values, dtype=None):
    """Makes a constant, of i64 or of f32 unless a type is given."""
    elements = np.asarray(values, dtype)
    return Fixed(elements.astype("f4") if elements.dtype == "f8" and not dtype else elements)


class Case(NamedTuple):
    op: str
    opset: int
    inputs: Any  # This takes a batch and a length, and gives arrays, `Fixed` arrays or None.
    outputs: Any
    tolerance: float
    attributes: dict

    def __str__(self):
        listed = (f"{name}={value}" for name, value in self.attributes.items())
        return " ".join([self.op, str(self.opset), *listed])

    def model(self, sizes):
        """A dimension is dynamic if it differs between the calls."""
        names, inputs, weights = [], [], []
        for n, versions in enumerate(zip(*(self.inputs(*each) for each in sizes), strict=True)):
            names.append("" if versions[0] is None else f"x{n}")
            if isinstance(versions[0], Fixed):
                weights.append(numpy_helper.from_array(versions[0].elements, names[-1]))
            elif versions[0] is not None:
                dimensions = zip(*map(np.shape, versions), strict=True)
                shape = [
                    d[0] if len(set(d)) == 1 else "_".join(map(str, ("n", *d))) for d in dimensions
                ]
                code = helper.np_dtype_to_tensor_dtype(versions[0].dtype)
                inputs.append(helper.make_tensor_value_info(names[-1], code, shape))
        wanted = range(self.outputs) if isinstance(self.outputs, int) else self.outputs
        results = [f"y{n}" if n in wanted else "" for n in range(max(wanted) + 1)]
        domain, _, op = self.op.rpartition(".")
        node = helper.make_node(op, names, results, domain=domain, **self.attributes)
        outputs = [helper.make_empty_tensor_value_info(name) for name in results if name]
        graph = helper.make_graph([node], "graph", inputs, outputs, weights)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def arguments(self, batch, length):
        given = self.inputs(batch, length)
        return [np.asarray(x) for x in given if x is not None and not isinstance(x, Fixed)]

    def check(self, target="reference", sizes=SIZES, oracle=expected_of):
        main = compiled(model := self.model(sizes), target)
        for arguments in (self.arguments(*each) for each in sizes):
            pairs = zip(main.results(*arguments), oracle(model, *arguments), strict=True)
            for result, wanted in pairs:
                rtol = 0 if wanted.dtype.kind in "biu" else self.tolerance
                np.testing.assert_allclose(result, wanted, rtol, self.tolerance, strict=True)


def case(op, opset, inputs, /, outputs=1, tolerance=2e-5, **attributes):
    return Case(op, opset, inputs, outputs, tolerance, attributes)
