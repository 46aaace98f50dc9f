"""Generates text greedily, over a key-value cache that is updated in place.

The cache is a module's buffers. A module that writes to its buffers is compiled like any other,
and refc writes straight into their memory.
"""

import argparse

import torch
from torch import nn
from torch.export import Dim
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer, Cache

import refc


class LayerCache(nn.Module):
    """Positions come first, so that a step writes one stretch of memory."""

    def __init__(self, capacity, heads, depth):
        super().__init__()
        self.keys = nn.Buffer(torch.zeros(capacity, heads, depth))
        self.values = nn.Buffer(torch.zeros(capacity, heads, depth))

    def forward(self, positions, keys, values):
        self.keys.index_copy_(0, positions, keys[0].transpose(0, 1))
        self.values.index_copy_(0, positions, values[0].transpose(0, 1))
        return self.keys.transpose(0, 1)[None], self.values.transpose(0, 1)[None]


class CacheAt(Cache):
    """Presents the caches as the model's layers see them in one step."""

    def __init__(self, caches, positions):
        super().__init__(layers=[])
        self.caches, self.positions = caches, positions

    def update(self, keys, values, layer, *args, **kwargs):
        return self.caches[layer](self.positions, keys, values)


class Decoder(nn.Module):
    """Takes tokens and their positions, and gives the logits of the token that follows."""

    def __init__(self, model, capacity):
        super().__init__()
        model.set_attn_implementation("grouped")
        config = model.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        depth = config.hidden_size // config.num_attention_heads
        self.model, self.capacity = model, capacity
        self.caches = nn.ModuleList(
            LayerCache(capacity, heads, depth) for _ in range(config.num_hidden_layers)
        )

    def forward(self, tokens, positions):
        is_visible = torch.arange(self.capacity) <= positions[:, None]
        states = self.model.base_model(
            tokens[None],
            attention_mask=is_visible[None, None],
            position_ids=positions[None],
            cache=CacheAt(self.caches, positions),
        ).last_hidden_state
        return self.model.lm_head(states[0, -1])


def grouped_attention(layer, query, keys, values, mask, scaling=None, **_):
    """Given a mask, the library's own attention copies the cache for each head that shares it."""
    result = nn.functional.scaled_dot_product_attention(
        query, keys, values, mask, scale=scaling, enable_gqa=True
    )
    return result.transpose(1, 2), None


AttentionInterface.register("grouped", grouped_attention)


def load(name, **settings):
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, **settings)


def compiled(decoder, target="cpu", pack_weights=True):
    """One program serves prompts of any length, and a second the steps of one token."""
    length = {0: Dim.AUTO}
    return refc.jit(
        decoder, target=target, pack_weights=pack_weights, dynamic_shapes=(length, length)
    )


def generate(step, prompt, count):
    """Yields each new token."""
    tokens, positions = prompt, torch.arange(len(prompt))
    for _ in range(count):
        tokens, positions = step(tokens, positions).argmax()[None], positions[-1:] + 1
        yield int(tokens)


def main(name, description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("prompt", nargs="?", default="The history of the compiler begins")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    parser.add_argument("--model", default=name, help="a name on Hugging Face, or a folder")
    parser.add_argument("--target", default="cpu")
    flags = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(flags.model)
    prompt = torch.tensor(tokenizer.encode(flags.prompt))
    step = compiled(Decoder(load(flags.model), len(prompt) + flags.tokens), flags.target)
    print(flags.prompt + tokenizer.decode(list(generate(step, prompt, flags.tokens))))
