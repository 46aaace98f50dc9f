"""Times refc beside OpenVINO and ONNX Runtime on the models of models.py, as a Markdown table.

The peers get PyTorch's ONNX export, and compute in f32. refc gets the module, with default options
and with `pack_weights`. Results are checked against PyTorch's first.
"""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from turns import Race, summary

import refc
from refc.abi.processors import thread_count

# These keep both peers from sending telemetry.
os.environ["ORT_DISABLE_TELEMETRY"], sys.modules["openvino_telemetry"] = "1", None


def module_and_tensors(name):
    import models
    import torch

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model, inputs = getattr(models, name)()
    return models.FirstResult(model, list(inputs)).eval(), tuple(inputs.values())


def file_and_arrays(path):
    return path, list(np.load(path.with_suffix(".npz")).values())


def export(name, path):
    import torch

    module, tensors = module_and_tensors(name)
    torch.onnx.export(module, tensors, path, verbose=False, external_data=False)
    np.savez(path.with_suffix(".npz"), *tensors)


def on_pytorch(module, tensors):
    return partial(module, *tensors)


def on_refc(module, tensors, **options):
    return partial(refc.jit(module, **options), *tensors)


def on_onnx_runtime(path, arrays):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(path, options)
    names = [x.name for x in session.get_inputs()]
    return partial(session.run, None, dict(zip(names, arrays, strict=True)))


def on_openvino(path, arrays):
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": thread_count()}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0]


def measure(name, flags):
    ours = partial(on_refc, extra_args=flags)
    with tempfile.TemporaryDirectory() as folder, Race() as race:
        export(name, path := Path(folder, "model.onnx"))
        race.enter("PyTorch", on_pytorch, module_and_tensors, name)
        race.enter("ONNX Runtime", on_onnx_runtime, file_and_arrays, path)
        race.enter("OpenVINO", on_openvino, file_and_arrays, path)
        race.enter("refc", ours, module_and_tensors, name)
        race.enter("refc, packed", partial(ours, pack_weights=True), module_and_tensors, name)
        return race.seconds_a_call()


def main():
    import models

    known = [make.__name__ for make in (*models.COMMON, *models.WORKLOADS)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(known))
    parser.add_argument("--flag", action="append", default=[], help="for refc, as --flag=--name")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no model {unknown.pop()}")

    engines = "PyTorch, ms | ONNX Runtime, ms | OpenVINO, ms | refc, ms | refc, packed, ms"
    print(f"| Model | {engines} | Speed-up | Speed-up, packed |")
    print("| --- |" + " ---: |" * 7)
    speedups = []
    for name in options.names or known:
        *peers, default, packed = seconds = list(measure(name, options.flag).values())
        speedups.append((min(peers) / default, min(peers) / packed))
        cells = [*(f"{1e3 * x:.3g}" for x in seconds), *(f"{x:.2f}" for x in speedups[-1])]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    default, packed = zip(*speedups, strict=True)
    print(f"\nBy default: {summary(default)}. Packed: {summary(packed)}.")


if __name__ == "__main__":
    main()
