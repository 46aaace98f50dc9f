"""Times Transformers' `generate` under `refc.jit` beside eager PyTorch, both with default options.

The two take turns in one process. It exits with 1 if their tokens differ, or if refc is slower.
"""

import argparse
import statistics
import sys
import time
import timeit
from functools import partial

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import refc

TURNS, PAUSE = 7, 0.2  # During the pause, the last engine's threads fall asleep.


def take_turn(call):
    time.sleep(PAUSE)
    return timeit.timeit(call, number=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="distilbert/distilgpt2")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    flags = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(flags.model)
    tokenizer = AutoTokenizer.from_pretrained(flags.model)
    inputs = tokenizer("The history of the compiler begins", return_tensors="pt")
    settings = {"max_new_tokens": flags.tokens, "do_sample": False, "eos_token_id": None}
    calls = [partial(x.generate, **inputs, **settings) for x in (model, refc.jit(model))]
    first = timeit.timeit(calls[1], number=1)
    if not torch.equal(calls[0](), calls[1]()):
        sys.exit("the tokens differ")
    turns = [list(map(take_turn, calls)) for _ in range(TURNS)]
    eager, ours = (1e3 * statistics.median(x) / flags.tokens for x in zip(*turns, strict=True))
    print(f"ms a token: PyTorch {eager:.1f}, refc {ours:.1f}; {eager / ours:.2f} times as fast")
    print(f"refc's first result took {first:.0f} s")
    sys.exit(int(ours > eager))


if __name__ == "__main__":
    main()
