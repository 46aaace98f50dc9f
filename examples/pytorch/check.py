"""Compares the four pretrained models under refc with PyTorch. It exits with 1 if one differs."""

import argparse
import sys
from functools import partial

import generation
import gpt2
import minilm
import resnet50
import smollm2
import torch
from transformers import AutoTokenizer

import refc

TOLERANCE = 1e-4  # This is a share of the result's norm.
TOKENS = 32


def close(what, result, expected):
    error = float((result - expected).norm() / expected.norm())
    return f"{what} within {error:.1e}", error <= TOLERANCE


def check_language_model(name, target):
    model, tokenizer = generation.load(name), AutoTokenizer.from_pretrained(name)
    prompt = torch.tensor(tokenizer.encode("The history of the compiler begins"))
    expected = model.generate(
        prompt[None],
        max_new_tokens=TOKENS,
        do_sample=False,
        eos_token_id=None,
        output_logits=True,
        return_dict_in_generate=True,
    )
    decoder, logits = generation.Decoder(model, len(prompt) + TOKENS), []
    step = generation.compiled(decoder, target)

    def recorded_step(*arguments):
        logits.append(step(*arguments))
        return logits[-1]

    tokens = list(generation.generate(recorded_step, prompt, TOKENS))
    yield repr(tokenizer.decode(tokens)), tokens == expected.sequences[0, len(prompt) :].tolist()
    yield close("logits", torch.stack(logits), torch.cat(expected.logits))
    for part in ("keys", "values"):
        ours = [getattr(cache, part)[:-1].transpose(0, 1) for cache in decoder.caches]
        theirs = [getattr(layer, part)[0] for layer in expected.cache.layers]
        yield close(f"cached {part}", torch.stack(ours), torch.stack(theirs))


def check_minilm(target):
    embedder, tokenizer = minilm.Embedder(), AutoTokenizer.from_pretrained(minilm.NAME)
    embed = minilm.compiled(embedder, target)
    for sentences in (
        minilm.SENTENCES,
        minilm.SENTENCES[::2],
        [" ".join(minilm.SENTENCES * 4), ""],
    ):
        tokens, mask = minilm.encoded(tokenizer, sentences)
        what = f"{len(tokens)} embeddings of {tokens.shape[1]} tokens"
        yield close(what, embed(tokens, mask), embedder(tokens, mask))


def check_resnet50(target):
    model, pixels = resnet50.load(), resnet50.pixels_of()
    logits = refc.jit(model, target=target, pack_weights=True)(pixels).logits
    label = model.config.id2label[int(logits.argmax())]
    yield close(f"logits ({label})", logits, model(pixels).logits)


CHECKS = {
    "gpt2": partial(check_language_model, gpt2.NAME),
    "smollm2": partial(check_language_model, smollm2.NAME),
    "minilm": check_minilm,
    "resnet50": check_resnet50,
}


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(CHECKS))
    parser.add_argument("--target", default="cpu")
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(CHECKS):
        parser.error(f"there is no model {unknown.pop()}")

    has_failed = False
    for name in flags.names or CHECKS:
        for finding, holds in CHECKS[name](flags.target):
            print(f"{'ok' if holds else 'FAILED':6} {name}: {finding}", flush=True)
            has_failed |= not holds
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
