"""ONNX models written as text, and ONNX Runtime as their oracle."""

import os

import numpy as np
import onnx

import refc

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def model_of(graph, opset=21, functions=""):
    """Parses `(inputs) => (outputs) { nodes }`. Local functions are in the domain `local`."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(f"{header} graph {graph} {functions}")


def compiled(model, target="reference"):
    return refc.load(refc.compile_str(model.SerializeToString(), [target])).main


def ir_of(model, level="input"):
    flags = [f"--compile-to={level}"]
    return refc.compile_str(model.SerializeToString(), extra_args=flags).decode()


def expected_of(model, *arguments):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [x.name for x in session.get_inputs()]
    return session.run(None, dict(zip(names, map(np.asarray, arguments), strict=True)))


def assert_agrees(model, calls, target="reference"):
    """Compiles the model once, and compares each call with ONNX Runtime's."""
    main = compiled(model, target)
    for arguments in calls:
        results, expected = main.results(*arguments), expected_of(model, *arguments)
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-6, strict=True)


def floats(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)
