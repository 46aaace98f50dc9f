"""Runs a small Llama with random weights, whose layers are split over two devices.

    python examples/split_llama.py              # two queues of the CPU
    python examples/split_llama.py cpu opencl   # the second half on a GPU

It reads a prompt (prefill), then decodes token by token. Each layer's weights and key-value cache
stay on that layer's device. Only the activations, and the positions, pass between the two.
"""

import sys
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

import refc
from refc.options import targets_for

VOCABULARY, WIDTH, HIDDEN, CONTEXT = 256, 64, 160, 32
HEADS, KV_HEADS, HEAD = 4, 2, 16
HOMES = ["front", "front", "back", "back"]  # This is the logical device of each layer.


def random_weights(random):
    def matrix(rows, columns):
        return (random.standard_normal((rows, columns)) / rows**0.5).astype(np.float32)

    def scale():
        return random.uniform(0.5, 1.5, WIDTH).astype(np.float32)

    def layer():
        return {
            "attention_norm": scale(),
            "query": matrix(WIDTH, HEADS * HEAD),
            "key": matrix(WIDTH, KV_HEADS * HEAD),
            "value": matrix(WIDTH, KV_HEADS * HEAD),
            "out": matrix(HEADS * HEAD, WIDTH),
            "mlp_norm": scale(),
            "gate": matrix(WIDTH, HIDDEN),
            "up": matrix(WIDTH, HIDDEN),
            "down": matrix(HIDDEN, WIDTH),
        }

    return {
        "embedding": random.standard_normal((VOCABULARY, WIDTH), np.float32),
        "layers": [layer() for _ in HOMES],
        "head": {"norm": scale(), "logits": matrix(WIDTH, VOCABULARY)},
    }


def empty_cache():
    """Returns zeros for the keys and the values of each layer."""
    return [[np.zeros((CONTEXT, KV_HEADS, HEAD), np.float32) for _ in "kv"] for _ in HOMES]


def rms_norm(x, scale):
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-5) * scale


def rotated(x, positions):
    """Applies rotary embeddings to an x of [token, head, feature]."""
    frequencies = (10000.0 ** -np.linspace(0, 1, HEAD // 2, endpoint=False)).astype(np.float32)
    angles = positions.astype(np.float32)[:, None, None] * frequencies
    cos, sin, (low, high) = jnp.cos(angles), jnp.sin(angles), jnp.split(x, 2, -1)
    return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1)


def attention(w, cache, x, start):
    positions = start + jnp.arange(len(x), dtype=np.int32)
    query, key, value = ((x @ w[n]).reshape(len(x), -1, HEAD) for n in ("query", "key", "value"))
    keys, values = (
        jax.lax.dynamic_update_slice_in_dim(old, new, start, 0)
        for old, new in zip(cache, (rotated(key, positions), value), strict=True)
    )
    query = rotated(query, positions).reshape(len(x), KV_HEADS, -1, HEAD)
    scores = jnp.einsum("tgqd,sgd->gqts", query, keys) / HEAD**0.5
    is_visible = jnp.arange(CONTEXT, dtype=np.int32) <= positions[:, None]
    shares = jax.nn.softmax(jnp.where(is_visible, scores, -jnp.inf))
    mixed = jnp.einsum("gqts,sgd->tgqd", shares, values)
    return mixed.reshape(len(x), -1) @ w["out"], [keys, values]


def mlp(w, x):
    return (jax.nn.silu(x @ w["gate"]) * (x @ w["up"])) @ w["down"]


def forward(weights, cache, tokens, start, is_split=False):
    """Returns the logits after each token, and the new cache. refc adds the transfers."""

    def on(device):
        return set_xla_metadata(refc_device=device) if is_split else nullcontext()

    with on(HOMES[0]):
        x = weights["embedding"][tokens]
    new_cache = []
    for home, w, held in zip(HOMES, weights["layers"], cache, strict=True):
        with on(home):
            attended, held = attention(w, held, rms_norm(x, w["attention_norm"]), start)
            x += attended
            x += mlp(w, rms_norm(x, w["mlp_norm"]))
        new_cache.append(held)
    with on(HOMES[-1]):
        return rms_norm(x, weights["head"]["norm"]) @ weights["head"]["logits"], new_cache


class Llama:
    """`devices` maps "front" and "back" to devices. Without it, the model is whole, on the CPU."""

    def __init__(self, weights, devices=None):
        self.devices, self.position, self._compiled = devices, 0, {}
        self.weights = {
            "embedding": self._put(weights["embedding"], HOMES[0]),
            "layers": list(map(self._put, weights["layers"], HOMES)),
            "head": self._put(weights["head"], HOMES[-1]),
        }
        self.cache = list(map(self._put, empty_cache(), HOMES))

    def _put(self, tree, home):
        device = self.devices[home] if self.devices else "cpu"
        return jax.tree.map(lambda array: refc.asdevicearray(array, device), tree)

    def _compile(self, arguments):
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
        lowered = jax.jit(forward, static_argnums=4).lower(*shapes, bool(self.devices))
        artifact = refc.compile_str(lowered.as_text(), targets_for(None, self.devices))
        return refc.load(artifact, self.devices).main

    def feed(self, tokens):
        """Prefill takes many tokens, and decode one. Each count is compiled once."""
        if self.position + len(tokens) > CONTEXT:
            raise ValueError(f"the cache holds only {CONTEXT} tokens")
        tokens, start = np.array(tokens, np.int32), np.array(self.position, np.int32)
        arguments = (self.weights, self.cache, tokens, start)
        if len(tokens) not in self._compiled:
            self._compiled[len(tokens)] = self._compile(arguments)
        logits, *cache = self._compiled[len(tokens)](*jax.tree.leaves(arguments))
        self.cache = jax.tree.unflatten(jax.tree.structure(self.cache), cache)
        self.position += len(tokens)
        return logits.to_host()

    def generate(self, prompt, count):
        """Returns the most likely next tokens, and the logits of all that the model was fed."""
        logits, tokens = [self.feed(prompt)], []
        for _ in range(count):
            tokens.append(int(logits[-1][-1].argmax()))
            logits.append(self.feed(tokens[-1:]))
        return tokens, np.concatenate(logits)


def main(front="cpu", back="cpu"):
    weights, prompt = random_weights(np.random.default_rng(0)), list(b"Two devs")
    split, whole = Llama(weights, {"front": front, "back": back}), Llama(weights)
    (tokens, logits), (_, expected) = (model.generate(prompt, 16) for model in (split, whole))
    caches = zip(jax.tree.leaves(split.cache), jax.tree.leaves(whole.cache), strict=True)
    cache_error = max(np.abs(x.to_host() - y.to_host()).max() for x, y in caches)
    print(f"tokens on {front} and {back}:", *tokens)
    print(f"largest difference from the whole model: {np.abs(logits - expected).max():.1e}", end="")
    print(f" in the logits, {cache_error:.1e} in the cache")


if __name__ == "__main__":
    main(*sys.argv[1:3])
