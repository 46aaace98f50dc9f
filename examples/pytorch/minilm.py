"""Ranks sentences by their likeness to the first, with MiniLM. One program serves every length."""

import argparse

from torch import nn
from torch.export import Dim
from transformers import AutoModel, AutoTokenizer

import refc

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "How do I make my program run faster?",
    "A compiler can fuse loops, so that code takes less time.",
    "Bake the bread for forty minutes.",
    "Profile it first, and then optimise the part that is slow.",
]


class Embedder(nn.Module):
    """Embeds a sentence as the mean of its tokens' states, scaled to a unit vector."""

    def __init__(self, name=NAME, **settings):
        super().__init__()
        self.model = AutoModel.from_pretrained(name, **settings)

    def forward(self, tokens, mask):
        states = self.model(tokens, attention_mask=mask).last_hidden_state
        return nn.functional.normalize((states * mask[..., None]).sum(1))


def compiled(embedder, target="cpu", pack_weights=True):
    batch_and_length = {0: Dim.AUTO, 1: Dim.AUTO}
    return refc.jit(
        embedder, target=target, pack_weights=pack_weights, dynamic_shapes=[batch_and_length] * 2
    )


def encoded(tokenizer, sentences):
    batch = tokenizer(sentences, padding=True, truncation=True, return_tensors="pt")
    return batch["input_ids"], batch["attention_mask"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default=NAME, help="a name on Hugging Face, or a folder")
    parser.add_argument("--target", default="cpu")
    flags = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(flags.model)
    embed = compiled(Embedder(flags.model), flags.target)
    vectors = [embed(*encoded(tokenizer, [sentence]))[0] for sentence in flags.sentences]
    likeness = [float(vector @ vectors[0]) for vector in vectors]
    for score, sentence in sorted(zip(likeness, flags.sentences, strict=True), reverse=True):
        print(f"{score:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
