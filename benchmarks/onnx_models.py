"""Compares refc with ONNX Runtime on published ONNX files, at three sizes from one artifact each.

An error is the 2-norm of the difference, over that of ONNX Runtime's result. Beside it is ONNX
Runtime's own error with its graph optimisations off, which shows how much rounding alone can move
the result. It exits with 1 if an error is more than a model's tolerance.
"""

import argparse
import os
import sys
import tempfile
import time
import timeit
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

import refc

sys.path.append(str(Path(__file__).parent.parent / "examples" / "onnx"))
import embed
import speak

SENTENCES = [["Hello."], embed.SENTENCES, [" ".join(embed.SENTENCES * 4), *embed.SENTENCES]]


def minilm(folder, file="onnx/model.onnx"):
    return hf_hub_download(embed.REPOSITORY, file), list(map(embed.tokens_of, SENTENCES))


def minilm_f16(folder):
    try:
        return minilm(folder, "onnx/model_fp16.onnx")
    except EntryNotFoundError:
        from onnxruntime.transformers.float16 import convert_float_to_float16

        print("model_fp16.onnx is not served, so ONNX Runtime converts model.onnx", file=sys.stderr)
        path, calls = minilm(folder)
        halved = convert_float_to_float16(onnx.load(path), keep_io_types=True)
        onnx.save(halved, converted := folder / "model_fp16.onnx")
        return converted, calls


def minilm_quantized(folder):
    return minilm(folder, "onnx/model_quantized.onnx")


def piper(folder):
    """Its noise scales are 0, so that it draws nothing."""
    settings, quiet = speak.settings_of(speak.VOICE), {"scales": np.float32([0, 1, 0])}
    texts = speak.PHONEMES[:2], speak.PHONEMES[:16], speak.PHONEMES
    calls = [speak.inputs_of(text, settings) | quiet for text in texts]
    return hf_hub_download(speak.REPOSITORY, speak.VOICE), calls


def kokoro(folder):
    """Its tokens and its voice are random."""
    random = np.random.default_rng(0)
    voice = {"style": random.normal(0, 0.1, (1, 256)).astype("f4"), "speed": np.float32([1])}
    tokens = ([0, *random.integers(43, 160, count), 0] for count in (3, 10, 25))
    calls = [{"input_ids": np.array([ids], np.int64), **voice} for ids in tokens]
    return hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), calls


def kokoro_without_phase(folder):
    """Kokoro feeds its decoder the phases of an STFT, in bins that hold only rounding errors.

    So no two engines give the same waveform. With magnitudes in their place, they must.
    """
    path, calls = kokoro(folder)
    model, prefix = onnx.load(path), "/decoder/decoder/generator/"
    [joins] = [node for node in model.graph.node if node.name == f"{prefix}Concat_3"]
    joins.input[1] = joins.input[0]
    onnx.save(model, edited := folder / "kokoro.onnx")
    return edited, calls


# Quantization and Kokoro's phases magnify rounding errors. Silence would have an error of 1.
TOLERANCES = {
    minilm: 1e-5,
    minilm_f16: 1e-2,
    minilm_quantized: 1e-1,
    piper: 1e-3,
    kokoro: 1,
    kokoro_without_phase: 1e-2,
}
MODELS = {model.__name__: model for model in TOLERANCES}


def session(path, optimises):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = os.cpu_count(), 3
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    run = onnxruntime.InferenceSession(path, options).run
    return lambda **inputs: run(None, inputs)[0]


def error_of(result, expected):
    if result.shape != expected.shape:
        return np.inf
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


def milliseconds(run, inputs):
    time.sleep(0.2)  # The other engine's threads stop spinning.
    return 1e3 * min(timeit.repeat(lambda: run(**inputs), number=1, repeat=3))


def compare(model, target, folder):
    """Prints a row for each size, and returns whether all are within the tolerance."""
    path, calls = model(folder)
    start = time.perf_counter()
    ours = refc.load(refc.compile_file(path, [target])).main
    seconds, errors = time.perf_counter() - start, []
    theirs, plain = session(path, optimises=True), session(path, optimises=False)
    for inputs in calls:
        expected = theirs(**inputs)
        errors.append(error_of(ours(**inputs), expected))
        size = "x".join(map(str, next(iter(inputs.values())).shape))
        own_error = error_of(plain(**inputs), expected)
        times = (f"{milliseconds(run, inputs):.3g}" for run in (ours, theirs))
        cells = model.__name__, size, f"{errors[-1]:.1e}", f"{own_error:.1e}", *times
        print("|", " | ".join(cells), f"| {seconds:.0f} |", flush=True)
    return all(error <= TOLERANCES[model] for error in errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MODELS)} (default: all)")
    parser.add_argument("--target", default="cpu")
    flags = parser.parse_args()
    print("| Model | Input | Error | Own error | refc, ms | ONNX Runtime, ms | Compile, s |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        agree = [compare(MODELS[x], flags.target, Path(folder)) for x in flags.names or MODELS]
    return int(not all(agree))


if __name__ == "__main__":
    sys.exit(main())
