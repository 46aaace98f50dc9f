"""Times the examples of language models beside PyTorch and ONNX Runtime, as a Markdown table.

The engines take turns in one process, with a pause in which the last one's threads fall asleep.
Results are checked against PyTorch's first. refc runs as it does by default, and with
`pack_weights`. It exits with 1 if the default is slower than PyTorch.
"""

import argparse
import copy
import os
import statistics
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import nn
from transformers import Cache

sys.path.append(str(Path(__file__).parent.parent / "examples" / "pytorch"))
import generation
import gpt2
import minilm
import smollm2

TURNS, SECONDS_A_TURN, PAUSE = 7, 0.4, 0.2
LENGTH, CAPACITY = 128, 160  # These are the lengths of the prompt and of refc's cache.
PACKINGS = False, True
THREADS = int(os.environ.get("REFC_THREADS") or torch.get_num_threads())


class GrowingCache(Cache):
    """Works like Transformers' default cache, but on plain tensors, which ONNX can take."""

    def __init__(self, past):
        super().__init__(layers=[])
        self.past, self.present = past, []

    def update(self, keys, values, layer, *args, **kwargs):
        pair = [keys, values]
        if self.past:
            pair = [torch.cat([self.past[2 * layer + n], x], 2) for n, x in enumerate(pair)]
        self.present += pair
        return pair


class PeerDecoder(nn.Module):
    """Runs a step as the peers do best: with no mask, and attention over just the tokens so far."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, positions, past):
        cache = GrowingCache(past)
        states = self.model.base_model(tokens[None], position_ids=positions[None], cache=cache)
        return self.model.lm_head(states.last_hidden_state[0, -1]), *cache.present


def calls_of(functions, *arguments):
    return [partial(function, *arguments) for function in functions]


def language_model(name, settings):
    model = generation.load(name, **settings)
    peer, decoder = PeerDecoder(model).eval(), generation.Decoder(copy.deepcopy(model), CAPACITY)
    steps = [generation.compiled(decoder, pack_weights=packs) for packs in PACKINGS]
    tokens, positions = torch.randint(1000, (LENGTH + 1,)), torch.arange(LENGTH + 1)
    prompt, last = (tokens[:-1], positions[:-1]), (tokens[-1:], positions[-1:])
    yield f"prefill of {LENGTH} tokens", calls_of(steps, *prompt), peer, (*prompt, [])
    yield "one more token", calls_of(steps, *last), peer, (*last, list(peer(*prompt, [])[1:]))


def embeddings(settings):
    embedder = minilm.Embedder(**settings).eval()
    embeds = [minilm.compiled(embedder, pack_weights=packs) for packs in PACKINGS]
    for length in (16, LENGTH):
        arguments = torch.randint(1000, (1, length)), torch.ones(1, length, dtype=torch.int64)
        yield f"{length} tokens, dynamic", calls_of(embeds, *arguments), embedder, arguments


MODELS = {
    "gpt2": partial(language_model, gpt2.NAME),
    "smollm2": partial(language_model, smollm2.NAME),
    "minilm": embeddings,
}


def on_onnx_runtime(module, arguments):
    """Exports the module for exactly these shapes, and runs it on ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(module, arguments, path, verbose=False, external_data=False)
        session = onnxruntime.InferenceSession(path, options)
    arrays = [tensor.numpy() for tensor in torch.utils._pytree.tree_leaves(arguments)]
    feed = {x.name: array for x, array in zip(session.get_inputs(), arrays, strict=True)}
    return partial(session.run, None, feed)


def first_of(results):
    return np.asarray(torch.utils._pytree.tree_leaves(results)[0])


def take_turn(call):
    time.sleep(PAUSE)
    count = max(3, int(SECONDS_A_TURN / timeit.timeit(call, number=1)))
    return statistics.median(timeit.repeat(call, number=1, repeat=count))


def measure(calls):
    """Returns the seconds a call for each engine, if all give what the first does."""
    expected, *others = (first_of(call()) for call in calls)
    for result in others:
        assert np.linalg.norm(result - expected) <= 1e-4 * np.linalg.norm(expected)
    return np.median([list(map(take_turn, calls)) for _ in range(TURNS)], 0)


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--layers", type=int, help="cut the transformers short, for a quick run")
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(MODELS):
        parser.error(f"there is no model {unknown.pop()}")
    torch.manual_seed(0)
    torch.set_num_threads(THREADS)
    settings = {"num_hidden_layers": flags.layers} if flags.layers else {}

    engines = "PyTorch, ms | ONNX Runtime, ms | refc, ms | refc, packed, ms"
    print(f"| Model | {engines} | refc over PyTorch | refc's first result, s |")
    print("| --- |" + " ---: |" * 6)
    speedups = []
    for name in flags.names or MODELS:
        for case, ours, module, arguments in MODELS[name](settings):
            first = timeit.timeit(ours[0], number=1)
            calls = [partial(module, *arguments), on_onnx_runtime(module, arguments), *ours]
            seconds = measure(calls)
            speedups.append(seconds[0] / seconds[2])
            times = " | ".join(f"{1e3 * x:.3g}" for x in seconds)
            print(f"| `{name}`, {case} | {times} | {speedups[-1]:.2f} | {first:.0f} |", flush=True)
    sys.exit(int(min(speedups) < 1))


if __name__ == "__main__":
    main()
