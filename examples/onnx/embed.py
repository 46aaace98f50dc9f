"""Embeds sentences with the ONNX file of all-MiniLM-L6-v2, and prints how alike they are.

pip install '.[onnx]' huggingface_hub tokenizers
python examples/onnx/embed.py "A cat sleeps." "A kitten naps." "Stocks fell."
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import refc

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["A cat sleeps on the mat.", "A kitten takes a nap on the rug.", "Stocks fell sharply."]


def tokens_of(sentences):
    """Returns the model's inputs by name, padded to the longest sentence."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    batch = tokenizer.encode_batch(sentences)
    return {
        "input_ids": np.array([x.ids for x in batch], np.int64),
        "attention_mask": np.array([x.attention_mask for x in batch], np.int64),
        "token_type_ids": np.array([x.type_ids for x in batch], np.int64),
    }


def embed(model, sentences):
    """Returns a unit vector for each sentence, in the direction of the mean of its tokens."""
    tokens = tokens_of(sentences)
    sums = (model.main(**tokens) * tokens["attention_mask"][..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--file", default="onnx/model.onnx", help="a file of the repository")
    parser.add_argument("--target", default="cpu")
    flags = parser.parse_args()

    model = refc.load(refc.compile_file(hf_hub_download(REPOSITORY, flags.file), [flags.target]))
    vectors = embed(model, flags.sentences)
    for sentence, cosines in zip(flags.sentences, vectors @ vectors.T, strict=True):
        print(*(f"{cosine:5.2f}" for cosine in cosines), sentence)


if __name__ == "__main__":
    main()
